"""`PostgresIndex`. This module imports no psycopg, which is an optional dependency."""

import re

from adk.stores.postgres.store import PostgresStore
from graphflow.base.embedder import Embedder
from graphflow.components.embeddings import Embeddings
from graphflow.components.index import DocumentIndex
from graphflow.errors import DefinitionError

# It is part of the tables' names, which PostgreSQL cuts off at 63 bytes.
_NAME = re.compile("[a-z0-9_]{1,40}")


class PostgresIndex(DocumentIndex):
    """A `DocumentIndex` that PostgreSQL keeps and searches, so that many machines can share it.

    Args:
        store: Gives the database, the schema and the timeout. The tables are made on first use.
        name: Tells the indexes of one store apart.
        embedder: Lets the index find documents by their meaning too. It needs pgvector.
    """

    def __init__(
        self, store: PostgresStore, name: str = "main", *, embedder: Embedder | None = None
    ) -> None:
        if not isinstance(store, PostgresStore):
            raise DefinitionError(
                f"A PostgresIndex takes a PostgresStore, not a {type(store).__name__}. Write "
                "PostgresIndex(PostgresStore(url))."
            )
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise DefinitionError(
                "An index's name must be 1 to 40 lowercase letters, digits or underscores."
            )
        from adk.stores.postgres.index.storage import PostgresStorage

        # In place of the base class's constructor, which would make a storage in memory.
        self._embeddings = Embeddings(embedder)
        self._storage = PostgresStorage(store.database, name, self._embeddings)
