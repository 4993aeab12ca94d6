"""An index's documents in this process's memory and, given a file, in that file too."""

import threading
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TypeVar

import anyio.to_thread

from graphflow.components.index_file import IndexFile
from graphflow.components.index_storage import IndexRow, Query, Selection
from graphflow.components.search import TextIndex
from graphflow.components.tags import tags_of

T = TypeVar("T")


class LocalStorage:
    """An `IndexStorage` that ranks in memory. Each call first catches up with the file, if any."""

    def __init__(self, texts: TextIndex, file: IndexFile | None) -> None:
        self._texts, self._file = texts, file
        self._rows: dict[str, IndexRow] = {}
        self._tagged: dict[str, set[str]] = {}
        """The ids of the documents that have each tag."""
        self._lock = threading.Lock()

    async def read(self, ids: Sequence[str]) -> dict[str, IndexRow]:
        return await self._locked(lambda: {id: self._rows[id] for id in ids if id in self._rows})

    async def ids(self) -> list[str]:
        return await self._locked(lambda: list(self._rows))

    async def write(
        self, rows: Sequence[IndexRow], unwanted: Selection, versions: Mapping[str, str]
    ) -> None:
        await self._locked(lambda: self._write(rows, unwanted, versions))

    async def search(self, query: Query) -> list[tuple[IndexRow, float]]:
        def rank() -> list[tuple[IndexRow, float]]:
            best = self._texts.rank(
                query.text,
                query.vector,
                query.limit,
                among=self._select(Selection(tags=query.tags)) if query.tags else None,
                min_similarity=query.min_similarity,
            )
            return [(self._rows[id], score) for id, score in best.items()]

        return await self._locked(rank)

    async def _locked(self, job: Callable[[], T]) -> T:
        """Run a job in a thread, under the lock, after reading other processes' writes."""

        def run() -> T:
            with self._lock:
                if self._file is not None:
                    self._apply(self._file.read_new())
                return job()

        return await anyio.to_thread.run_sync(run)

    def _write(
        self, rows: Sequence[IndexRow], unwanted: Selection, versions: Mapping[str, str]
    ) -> None:
        kept, is_stored = {row.id for row in rows}, False
        while not is_stored:  # Another process's write may change what is to be deleted.
            deleted = self._select(unwanted) | self._outdated(versions)
            changed = [IndexRow(id) for id in deleted - kept]
            changed += [row for row in rows if self._rows.get(row.id) != row]
            if not changed or self._file is None:
                self._apply(changed)
                return
            is_stored = self._file.write(changed)
            self._apply(self._file.read_new())

    def _select(self, selection: Selection) -> set[str]:
        groups: list[Set[str]] = [self._rows.keys(), *map(self._having, selection.tags)]
        if selection.ids is not None:
            groups.append(set(selection.ids))
        smallest, *others = sorted(groups, key=len)
        found = set(smallest)
        for group in others:
            found = {id for id in found if id in group}
        return found

    def _outdated(self, versions: Mapping[str, str]) -> set[str]:
        outdated: set[str] = set()
        for origin, version in versions.items():
            chunks, current = self._having(origin), self._having(version)
            if len(current) < len(chunks):
                outdated |= chunks - current
        return outdated

    def _having(self, tag: str) -> Set[str]:
        return self._tagged.get(tag, frozenset())

    def _apply(self, rows: Iterable[IndexRow]) -> None:
        for row in rows:
            if row.id in self._rows:
                self._remove(row.id)
            if row.document is not None:
                document = row.load()
                self._rows[row.id] = row
                self._texts.put(row.id, document.text, array("f", row.vector))
                for tag in tags_of(document):
                    self._tagged.setdefault(tag, set()).add(row.id)

    def _remove(self, id: str) -> None:
        for tag in tags_of(self._rows.pop(id).load()):
            self._tagged[tag].remove(id)
            if not self._tagged[tag]:
                del self._tagged[tag]
        self._texts.remove(id)
