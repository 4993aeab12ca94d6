"""The `IndexStorage` of a `PostgresIndex`, which runs each call as a job of the store's."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import TypeVar

import anyio

from adk.stores.postgres.database import PostgresDatabase
from adk.stores.postgres.index import reading, writing
from adk.stores.postgres.index.tables import Tables, key_of
from adk.stores.postgres.statements import PostgresStatements
from adk.stores.sql.job import Job
from graphflow.base.backoff import backoff
from graphflow.components.embeddings import Embeddings
from graphflow.components.index_storage import IndexRow, Query, Selection
from graphflow.errors import StoreError

T = TypeVar("T")


class PostgresStorage:
    """Holds no documents itself. An index has one writer at a time, for whom no reader waits."""

    def __init__(self, database: PostgresDatabase, name: str, embeddings: Embeddings) -> None:
        self._database, self._name, self._embeddings = database, name, embeddings
        self._has_tables = False

    async def read(self, ids: Sequence[str]) -> dict[str, IndexRow]:
        def work(tables: Tables) -> dict[str, IndexRow]:
            tables.info()  # It refuses another format or embedder.
            return {row.id: row for row in reading.read(tables, map(key_of, ids)).values()}

        return await self._run(work, reads_snapshot=True)

    async def ids(self) -> list[str]:
        return await self._run(reading.ids, reads_snapshot=True)

    async def write(
        self, rows: Sequence[IndexRow], unwanted: Selection, versions: Mapping[str, str]
    ) -> None:
        entries = await anyio.to_thread.run_sync(lambda: [*map(writing.Entry, rows)])
        if entries:  # The analysis is slow and cached, so it is done before the lock is taken.
            changed = await self._run(partial(writing.changed_among, entries=entries))
            await anyio.to_thread.run_sync(lambda: [entry.analysis for entry in changed])
        # A writer waits here and not in the server, where it would keep a connection from readers.
        # The server ends the transaction of a writer that has frozen, so the wait ends too.
        attempts = count(1)
        while not await self._run(
            lambda tables: writing.write(tables, entries, unwanted, versions)
        ):
            await anyio.sleep(backoff(next(attempts), 0.005, 0.5))

    async def search(self, query: Query) -> list[tuple[IndexRow, float]]:
        return await self._run(partial(reading.search, query=query), reads_snapshot=True)

    async def _run(self, work: Callable[[Tables], T], *, reads_snapshot: bool = False) -> T:
        try:
            if not self._has_tables:
                await self._transaction(Tables.create, reads_snapshot=False)
                self._has_tables = True
            return await self._transaction(work, reads_snapshot=reads_snapshot)
        except StoreError:
            self._has_tables = False  # Someone may have dropped them, to build the index anew.
            raise

    async def _transaction(self, work: Callable[[Tables], T], *, reads_snapshot: bool) -> T:
        def run(statements: PostgresStatements) -> T:
            db = statements.connection
            tables = Tables(db, self._database, self._name, self._embeddings, job.restart_timeout)
            with db.transaction():
                tables.configure()
                return work(tables)

        job: Job[PostgresStatements, T] = Job(run, for_index=True, reads_snapshot=reads_snapshot)
        return await self._database.run(job)
