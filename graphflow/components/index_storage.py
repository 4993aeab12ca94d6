"""What a `DocumentIndex` needs of the place that keeps and ranks its documents."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

from graphflow.messages.document import Document
from graphflow.values.codec import codec_for


class IndexRow(NamedTuple):
    """A document as JSON, or None if it is deleted, and its vector as 32-bit floats."""

    id: str
    document: str | None = None
    vector: bytes = b""

    @classmethod
    def of(cls, document: Document) -> Self:
        """The row of a document, as yet without a vector."""
        metadata = codec_for(Any).dump(dict(document.metadata), f"the metadata of {document.id!r}")
        return cls(document.id, json.dumps([document.text, metadata]))

    @property
    def text(self) -> str:
        """The document's text."""
        return str(json.loads(self.document or "")[0])

    def load(self, score: float | None = None) -> Document:
        """A fresh copy of the document, so that no caller can change what is stored."""
        text, metadata = json.loads(self.document or "")
        return Document(text, id=self.id, metadata=codec_for(Any).load(metadata), score=score)


class Selection(NamedTuple):
    """The documents that have all the `tags` and, unless `ids` is None, one of those ids."""

    ids: Sequence[str] | None = None
    tags: Sequence[str] = ()


EVERYTHING = Selection()
NOTHING = Selection(ids=())


class Query(NamedTuple):
    """A search among the documents that have all the `tags`. `vector` may be empty."""

    text: str
    vector: Sequence[float]
    limit: int
    tags: Sequence[str]
    min_similarity: float


class IndexStorage(Protocol):
    """Keeps rows. Each call is atomic, and sees all that any process has written before it."""

    async def read(self, ids: Sequence[str]) -> dict[str, IndexRow]:
        """The rows with these ids, leaving out those that are not here."""

    async def ids(self) -> list[str]:
        """The ids of all the rows, in any order."""

    async def write(
        self, rows: Sequence[IndexRow], unwanted: Selection, versions: Mapping[str, str]
    ) -> None:
        """Store the rows, and delete any other document that is unwanted or outdated.

        A document is outdated if it has a tag that is a key of `versions`, and lacks that key's
        value as a tag.
        """

    async def search(self, query: Query) -> list[tuple[IndexRow, float]]:
        """The best matches with their scores, best first."""
