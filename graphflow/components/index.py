"""An indexer and retriever. This is its interface, whichever storage keeps the documents."""

import sys
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

import anyio.to_thread

from graphflow.base.embedder import Embedder
from graphflow.base.validate import check_counts
from graphflow.components.embeddings import Embeddings
from graphflow.components.file_notes import EMPTY, UNREAD, take_note
from graphflow.components.index_file import IndexFile
from graphflow.components.index_storage import (
    EVERYTHING,
    NOTHING,
    IndexRow,
    IndexStorage,
    Query,
    Selection,
)
from graphflow.components.local_storage import LocalStorage
from graphflow.components.search import TextIndex
from graphflow.components.tags import metadata_tags, version_tags
from graphflow.errors import DefinitionError, InvalidValueError, UsageError
from graphflow.messages.document import Document, as_documents
from graphflow.runtime.core.volatile import VolatileWrites
from graphflow.runtime.signals import Abort

_LOST = (
    "The step {!r} wrote to a DocumentIndex in memory, and this one lacks what it wrote, since a "
    "resume does not repeat a finished step. Give the index a path, as in "
    "DocumentIndex('index.db'), use a PostgresIndex, or fill it before the run. To go on with this "
    "run, add the same documents again before you resume it."
)


class DocumentIndex:
    """Finds documents by their words and, given an embedder, by their meaning too.

    Each method can be a node. With a `path` the documents and their vectors are kept in that
    SQLite file, where a run that resumes in another process finds them again.
    """

    _volatile: VolatileWrites | None = None
    """Only an index in memory has this, since only it can lose its writes before a resume."""

    def __init__(self, path: str | Path | None = None, *, embedder: Embedder | None = None) -> None:
        if isinstance(path, str) and path.startswith(("postgres://", "postgresql://")):
            raise DefinitionError(  # As a path, it would make a folder named for its password.
                "A DocumentIndex takes the path of a file. For PostgreSQL, write "
                "PostgresIndex(PostgresStore(url)), with both from adk.stores."
            )
        self._embeddings = Embeddings(embedder)
        file = None if path is None else IndexFile(Path(path), self._embeddings.label)
        self._storage: IndexStorage = LocalStorage(TextIndex(embedder), file)
        if path is None:
            self._volatile = VolatileWrites("DocumentIndex", sys._getframe(1))  # noqa: SLF001

    async def add(self, documents: Sequence[Document]) -> list[str]:
        """Store documents, each in place of any with its id, and return their ids.

        The chunks of a document also replace all the chunks of its other versions.
        """
        return await self._store(documents, NOTHING)

    async def replace_all(self, documents: Sequence[Document]) -> list[str]:
        """Like `add`, and delete all other documents in the same transaction.

        The files that a `FileLoader` could not read beside these documents keep their chunks.
        """
        return await self._store(documents, EVERYTHING)

    async def delete(
        self, ids: Sequence[str] | None = None, *, where: Mapping[str, object] | None = None
    ) -> None:
        """Delete the documents with these ids, or whose metadata has all the values in `where`.

        Given both, it deletes only the documents that meet both.
        """
        tags = _filter_tags(where)
        if ids is None and not tags:
            raise InvalidValueError(
                "Say what to delete: a list of ids, or a filter such as where={'source': 'a.md'}. "
                "To delete everything, call replace_all([])."
            )
        wanted = None if ids is None else _as_ids(ids)
        await self._storage.write([], Selection(wanted, tags), {})
        if self._volatile is not None:
            self._volatile.note((wanted, where))

    async def get(self, ids: Sequence[str]) -> list[Document]:
        """The documents with these ids, in this order, leaving out those that are not here."""
        wanted = _as_ids(ids)
        self._check_no_lost_writes()
        rows = await self._storage.read(wanted)
        return await anyio.to_thread.run_sync(
            lambda: [rows[id].load() for id in wanted if id in rows]
        )

    async def ids(self) -> list[str]:
        """The ids of all the documents, sorted."""
        # Code may call this to learn whether it has to fill the index.
        self._check_no_lost_writes(may_be_empty=True)
        return sorted(await self._storage.ids())

    async def search(
        self,
        query: str,
        *,
        top_k: int = 5,
        where: Mapping[str, object] | None = None,
        min_similarity: float = 0.0,
    ) -> list[Document]:
        """Return the best matches, best first.

        Args:
            query: Any text.
            top_k: The most documents to return.
            where: Only documents whose metadata has all these values are considered.
            min_similarity: To be found by meaning alone, a document needs a cosine above this.
        """
        if not isinstance(query, str):
            raise InvalidValueError(f"A query is text, not a {type(query).__name__}.")
        check_counts(top_k=top_k)
        tags = _filter_tags(where)
        self._check_no_lost_writes()
        (vector,) = await self._embeddings.embed([query])
        hits = await self._storage.search(Query(query, vector, top_k, tags, min_similarity))
        return [row.load(score) for row, score in hits]

    def _check_no_lost_writes(self, *, may_be_empty: bool = False) -> None:
        if (writes := self._volatile) is None:
            return
        if address := writes.lost_step() or (not may_be_empty and writes.suspected_step()):
            raise Abort(UsageError(_LOST.format(address)))

    async def _store(self, documents: Sequence[Document], unwanted: Selection) -> list[str]:
        """Store documents, and delete the other `unwanted` ones in the same transaction."""
        documents, unread = take_note(as_documents(documents, "A DocumentIndex takes"), UNREAD)
        documents, empty = take_note(documents, EMPTY)
        known = await self._storage.read([document.id for document in documents])
        rows = await anyio.to_thread.run_sync(_as_rows, documents, known)
        new = {document.id: document.text for document in documents if not rows[document.id].vector}
        for id, vector in zip(new, await self._embeddings.embed([*new.values()]), strict=True):
            rows[id] = rows[id]._replace(vector=vector.tobytes())
        versions = await anyio.to_thread.run_sync(version_tags, documents, empty)
        if unread and unwanted == EVERYTHING:
            others = [id for id in await self._storage.ids() if id not in rows]
            stored = await self._storage.read(others)
            rows |= await anyio.to_thread.run_sync(_from_files, stored, unread)
        await self._storage.write([*rows.values()], unwanted, versions)
        ids = [document.id for document in documents]
        if self._volatile is not None and ids:
            self._volatile.note([(id, rows[id].document) for id in ids])
        return ids


def _as_rows(documents: Sequence[Document], known: Mapping[str, IndexRow]) -> dict[str, IndexRow]:
    """The documents' rows by id. A text that is already stored under its id keeps its vector."""
    rows: dict[str, IndexRow] = {}
    for document in documents:
        row, stored = IndexRow.of(document), known.get(document.id)
        if stored is not None and stored.text == document.text:
            row = row._replace(vector=stored.vector)
        if rows.setdefault(row.id, row) != row:
            raise InvalidValueError(
                f"Two different documents have the id {row.id!r}. Give each its own."
            )
    return rows


def _from_files(rows: Mapping[str, IndexRow], paths: Set[str]) -> dict[str, IndexRow]:
    return {id: row for id, row in rows.items() if str(row.load().metadata.get("source")) in paths}


def _filter_tags(where: Mapping[str, object] | None) -> list[str]:
    if not isinstance(where, Mapping | None):
        raise InvalidValueError(f"where= takes a dict of metadata, not a {type(where).__name__}.")
    return metadata_tags(where or {})


def _as_ids(ids: Sequence[str]) -> list[str]:
    if isinstance(ids, Mapping):
        raise InvalidValueError("Pass a list of ids, or give a filter by name, as where={...}.")
    if isinstance(ids, str):
        raise InvalidValueError(f"Pass a list of ids, such as [{ids!r:.80}].")
    wanted = list(ids)
    if others := [id for id in wanted if not isinstance(id, str)]:
        raise InvalidValueError(f"An id is text, not a {type(others[0]).__name__}.")
    return wanted
