"""An indexer and retriever that needs no server."""

import json
import threading
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import anyio.to_thread

from graphflow.base.validate import check_counts
from graphflow.components.document import Document, as_documents
from graphflow.components.index_file import IndexFile, IndexRow
from graphflow.components.search.text_index import TextIndex
from graphflow.errors import InvalidValueError
from graphflow.models.embedder import Embedder
from graphflow.values.codec import codec_for

T = TypeVar("T")
_ABSENT = object()


class DocumentIndex:
    """Finds documents by their words and, given an embedder, by their meaning too.

    Each method can be a node. With a `path` the documents and their vectors are kept in that
    SQLite file, where a run that resumes in another process finds them again.
    """

    def __init__(self, path: str | Path | None = None, *, embedder: Embedder | None = None) -> None:
        self._texts = TextIndex(embedder)
        name = None if embedder is None else str(getattr(embedder, "name", "unnamed"))
        self._file = None if path is None else IndexFile(Path(path), name)
        self._rows: dict[str, IndexRow] = {}
        self._metadata: dict[str, Mapping[str, Any]] = {}
        self._lock = threading.Lock()

    async def add(self, documents: Sequence[Document]) -> list[str]:
        """Store documents, each in place of any with its id, and return their ids."""
        rows = await self._rows_for(documents)
        await self._locked(lambda: self._write(rows))
        return [row.id for row in rows]

    async def replace_all(self, documents: Sequence[Document]) -> list[str]:
        """Like `add`, and delete all other documents in the same transaction."""
        rows = await self._rows_for(documents)
        kept = {row.id for row in rows}
        # A row that has only an id deletes that document.
        await self._locked(lambda: self._write([*map(IndexRow, self._rows.keys() - kept), *rows]))
        return [row.id for row in rows]

    async def delete(self, ids: Sequence[str]) -> None:
        """Delete the documents with these ids, if they are here."""
        wanted = _as_ids(ids)
        await self._locked(lambda: self._write([IndexRow(id) for id in wanted if id in self._rows]))

    async def get(self, ids: Sequence[str]) -> list[Document]:
        """The documents with these ids, in this order, leaving out those that are not here."""
        wanted = _as_ids(ids)
        return await self._locked(lambda: [self._load(id) for id in wanted if id in self._rows])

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
        (vector,) = await self._texts.embed([query])

        def rank() -> list[Document]:
            among = self._matching(where) if where else None
            best = self._texts.rank(
                query, vector, top_k, among=among, min_similarity=min_similarity
            )
            return [self._load(id, score) for id, score in best.items()]

        return await self._locked(rank)

    async def _locked(self, job: Callable[[], T]) -> T:
        """Run a job in a thread, under the lock, after reading other processes' writes."""

        def run() -> T:
            with self._lock:
                if self._file is not None:
                    self._apply(self._file.read_new())
                return job()

        return await anyio.to_thread.run_sync(run)

    async def _rows_for(self, given: Sequence[Document]) -> list[IndexRow]:
        """The documents as rows. A text already stored under its id is not embedded again."""
        documents = as_documents(given, "A DocumentIndex takes")
        rows = await self._locked(lambda: self._serialized(documents))
        new = [index for index, row in enumerate(rows) if not row.vector]
        vectors = await self._texts.embed([documents[index].text for index in new])
        for index, vector in zip(new, vectors, strict=True):
            rows[index] = rows[index]._replace(vector=vector.tobytes())
        return rows

    def _serialized(self, documents: Sequence[Document]) -> list[IndexRow]:
        rows: list[IndexRow] = []
        seen: dict[str, str] = {}
        for document in documents:
            metadata = codec_for(Any).dump(
                dict(document.metadata), f"the metadata of {document.id!r}"
            )
            data = json.dumps([document.text, metadata])
            if seen.setdefault(document.id, data) != data:
                raise InvalidValueError(
                    f"Two different documents have the id {document.id!r}. Give each its own."
                )
            known = document.id in self._rows and self._load(document.id).text == document.text
            rows.append(
                IndexRow(document.id, data, self._rows[document.id].vector if known else b"")
            )
        return rows

    def _write(self, rows: Sequence[IndexRow]) -> None:
        changed = [row for row in rows if self._rows.get(row.id) != row]
        if changed and self._file is not None:
            self._file.write(changed)
            changed = self._file.read_new()  # Ours and other processes', in the file's order.
        self._apply(changed)

    def _apply(self, rows: Iterable[IndexRow]) -> None:
        for row in rows:
            if row.document is None:
                self._rows.pop(row.id, None)
                self._metadata.pop(row.id, None)
                self._texts.remove(row.id)
            else:
                self._rows[row.id] = row
                document = self._load(row.id)
                self._metadata[row.id] = document.metadata
                self._texts.put(row.id, document.text, array("f", row.vector))

    def _load(self, id: str, score: float | None = None) -> Document:
        """A fresh copy, so that no caller can change what is stored."""
        text, metadata = json.loads(self._rows[id].document or "")
        return Document(text, id=id, metadata=codec_for(Any).load(metadata), score=score)

    def _matching(self, where: Mapping[str, object]) -> set[str]:
        return {
            id
            for id, metadata in self._metadata.items()
            if all(metadata.get(key, _ABSENT) == value for key, value in where.items())
        }


def _as_ids(ids: Sequence[str]) -> list[str]:
    if isinstance(ids, str):
        raise InvalidValueError(f"Pass a list of ids, such as [{ids!r:.80}].")
    return list(ids)
