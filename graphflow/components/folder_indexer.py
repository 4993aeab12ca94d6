"""Bringing an index in line with a folder."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import anyio.to_thread

from graphflow.components.index import DocumentIndex
from graphflow.components.loader import FileLoader, LoadResult
from graphflow.components.splitter import TextSplitter
from graphflow.errors import DefinitionError
from graphflow.messages.document import Document, as_chunks, as_documents

_CHUNK_NUMBERS = re.compile(r"(#\d+)*\Z")


@dataclass(frozen=True)
class IndexReport:
    """What a `FolderIndexer` did, by the files' paths. The dicts are those of a `LoadResult`."""

    indexed: list[str]
    """The files whose present text is in the index."""
    removed: list[str]
    """The files that have lost all their chunks, as when they were deleted or emptied."""
    failed: dict[str, str]
    """The files that could not be read. They keep the chunks that they had."""
    incomplete: dict[str, str]
    skipped: dict[str, str]


class FolderIndexer:
    """Loads, splits and indexes a folder, and removes the chunks that it no longer has.

    What the index has from elsewhere stays, and a chunk that has not changed is not embedded again.
    """

    name = "index_folder"

    def __init__(
        self,
        index: DocumentIndex,
        *,
        loader: FileLoader | None = None,
        splitter: Callable[[list[Document]], Sequence[Document]] | None = None,
    ) -> None:
        """Choose the parts.

        Args:
            index: The index to fill.
            loader: The default is `FileLoader()`.
            splitter: Is given each document alone, in a list. The default is `TextSplitter()`.
        """
        if not isinstance(index, DocumentIndex):
            raise DefinitionError(
                f"A FolderIndexer takes a DocumentIndex itself, not a {type(index).__name__}."
            )
        self._index = index
        self._loader = loader or FileLoader()
        self._splitter = splitter or TextSplitter()

    async def __call__(self, path: str | Path) -> IndexReport:
        """Index a folder, or one file. If it is missing, raise LoadError and change nothing."""
        # First, so that a newer file that another process indexes meanwhile is not removed.
        stored = await self._index.ids()
        loaded = await anyio.to_thread.run_sync(self._loader.load, path)
        chunks = await anyio.to_thread.run_sync(self._split, loaded.documents)
        current = set(await self._index.add(chunks))
        suspects = await anyio.to_thread.run_sync(
            _from_folder, [id for id in stored if id not in current], Path(path), loaded
        )
        # An id alone may only look like a path.
        stale = [
            chunk.id
            for chunk in await self._index.get(list(suspects))
            if chunk.metadata.get("source") == suspects[chunk.id]
        ]
        if stale:
            await self._index.delete(stale)
        indexed = {chunk.metadata["source"] for chunk in chunks}
        removed = {suspects[id] for id in stale} - indexed
        return IndexReport(
            sorted(indexed), sorted(removed), loaded.failed, loaded.incomplete, loaded.skipped
        )

    def _split(self, documents: Sequence[Document]) -> list[Document]:
        return [
            chunk
            for document in documents
            for chunk in as_chunks(
                document, as_documents(self._splitter([document]), "splitter= must return")
            )
        ]


def _from_folder(ids: Sequence[str], folder: Path, loaded: LoadResult) -> dict[str, str]:
    """The path of each id that names a file in the folder, other than one that failed to load."""
    root = Path(os.path.realpath(folder)) if folder.is_dir() else _location(folder)
    failed = {_location(Path(source)) for source in loaded.failed}

    @cache
    def is_covered(source: str) -> bool:
        if "\0" in source or Path(source).as_posix() != source:  # Such as a URL.
            return False
        location = _location(Path(source))
        return location.is_relative_to(root) and location not in failed

    sources = {id: _CHUNK_NUMBERS.sub("", id) for id in ids}
    return {id: source for id, source in sources.items() if is_covered(source)}


def _location(file: Path) -> Path:
    """Where a file is or was, however its folder was spelled."""
    return Path(os.path.realpath(file.parent), file.name)
