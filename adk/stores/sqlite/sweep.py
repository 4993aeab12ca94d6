"""Wiping the copies of deleted rows from the file, while others go on writing.

`secure_delete` overwrites a row where it is. But SQLite moves rows between pages as a table grows
and shrinks, and leaves copies in the unused middle of the pages that it lays out anew. No statement
reaches those but `VACUUM`, which keeps out all writers until it has copied the whole file. So a
sweep writes zeros over the unused bytes itself, as https://sqlite.org/fileformat.html defines them,
one slice of the file at a time. It changes no byte that SQLite reads, so it may stop anywhere.

A slice is wiped under the write lock and with the log empty, when the file has every page's latest
state. Between slices, a writer may give a page that is still to be wiped a number that has been
passed. So the sweep holds a read meanwhile, which keeps all written pages in the log, and the next
slice wipes those too. Two sweeps would block each other with their reads, so they take turns.
"""

import os
import sqlite3
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from io import FileIO
from pathlib import Path

from adk.stores.sqlite.file import companion_path, primary_code

SLICE_BYTES = 4 * 2**20
REST_SECONDS = 0.025  # Longer than a waiting writer sleeps between its tries.
_HEADER_SIZES = {2: 12, 5: 12, 10: 8, 13: 8}  # By the first byte of each kind of b-tree page.
_LOCK_BYTE = 2**30  # Its page holds nothing, and Windows does not let it be read.
_LOG_HEADER, _FRAME_HEADER = 32, 24


class Sweeper:
    """Makes one store's sweeps. Other threads read only its counters."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.begun = self.finished = self.slices = 0
        """The numbers of the last sweep that began and that finished, and the slices so far."""
        self._db: sqlite3.Connection | None = None
        self._sweeping, self._reading = ExitStack(), ExitStack()  # What ends each of the two.
        self._next_page = 1
        self._written: set[int] = set()
        self._rests_until = 0.0

    @property
    def is_rested(self) -> bool:
        """Whether the writers have had their turn since the last slice."""
        return time.monotonic() >= self._rests_until

    def advance(
        self,
        file: FileIO,
        turn: Callable[[], AbstractContextManager[None]],
        reading: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Wipe the next slice, unless another sweep or a reader is in the way.

        The caller holds the stores' write lock. `turn` raises TimeoutError during another sweep.
        """
        started = time.monotonic()
        try:
            db = self._db or self._begin(turn)
            if self._next_page > 1:
                self._written.update(pages_in_log(self._path))
            self._reading.close()
            if self._wipe_slice(db, file):
                os.fsync(file.fileno())
                self.finished = self.begun
                self.stop()
            elif self._next_page > 1:
                self._reading.enter_context(reading())
                self._reading.callback(db.rollback)
                db.execute("BEGIN")
                db.execute("PRAGMA schema_version").fetchall()
        except Exception as error:
            self.stop()
            if primary_code(error) != sqlite3.SQLITE_BUSY:
                raise
        finally:
            now = time.monotonic()
            self._rests_until = now + max(REST_SECONDS, now - started)

    def stop(self) -> None:
        """End the sweep, if there is one. The next starts from the beginning."""
        self._db = None
        with self._sweeping:
            self._reading.close()

    def _begin(self, turn: Callable[[], AbstractContextManager[None]]) -> sqlite3.Connection:
        self._sweeping.enter_context(turn())
        uri = f"{self._path.as_uri()}?mode=rw"
        db = sqlite3.connect(
            uri, timeout=0.01, uri=True, isolation_level=None, check_same_thread=False
        )
        self._db = self._sweeping.enter_context(closing(db))
        db.execute("PRAGMA fullfsync = ON")  # Its checkpoints take over commits from the log.
        self._next_page, self._written = 1, set()
        self.begun += 1
        return db

    def _wipe_slice(self, db: sqlite3.Connection, file: FileIO) -> bool:
        """Return whether that was the last one."""
        if not _empty_log(db):
            return False
        [(size, count, has_maps)] = db.execute(
            "SELECT * FROM pragma_page_size, pragma_page_count, pragma_auto_vacuum"
        )
        if has_maps or count >> 24 >= min(_HEADER_SIZES):
            # Other pages may then begin like a b-tree's: pointer maps, or with a page's number.
            db.execute("VACUUM")
            return _empty_log(db)
        end = self._next_page + SLICE_BYTES // size
        with db:
            db.execute("BEGIN IMMEDIATE")  # For other programs, which know only SQLite's lock.
            if companion_path(self._path, "-wal").stat().st_size:
                return False
            for number in self._written.union(range(self._next_page, end)):
                if number <= count and (offset := (number - 1) * size) != _LOCK_BYTE:
                    _wipe_page(file, offset, size)
        # This makes every connection drop its cache, from which it would write the copies back.
        if not _empty_log(db):
            return False
        self._next_page, self._written = end, set()
        self.slices += 1
        return bool(end > count)


def _empty_log(db: sqlite3.Connection) -> bool:
    [(is_busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return not is_busy


def pages_in_log(path: Path) -> Iterator[int]:
    """Yield the number of each page that has been written since the log was emptied."""
    with companion_path(path, "-wal").open("rb") as log:
        size = int.from_bytes(log.read(_LOG_HEADER)[8:12])
        while frame := log.read(_FRAME_HEADER + size):
            if number := int.from_bytes(frame[:4]):
                yield number


def _wipe_page(file: FileIO, offset: int, size: int) -> None:
    file.seek(offset)
    page = file.read(size)
    for start, end in _unused_ranges(page):
        if page.count(0, start, end) < end - start:
            file.seek(offset + start)
            file.write(bytes(end - start))


def _unused_ranges(page: bytes) -> Iterator[tuple[int, int]]:
    """Yield the gap before a b-tree page's cells, and the free blocks among them."""
    if not page or page[0] not in _HEADER_SIZES:
        return
    block, cells, end = struct.unpack_from(">HHH", page, 1)
    if end <= len(page):
        yield _HEADER_SIZES[page[0]] + 2 * cells, end
    while end <= block <= len(page) - 4:
        following, length = struct.unpack_from(">HH", page, block)
        if not block + 4 <= (end := block + length) <= len(page):
            return
        yield block + 4, end
        block = following
