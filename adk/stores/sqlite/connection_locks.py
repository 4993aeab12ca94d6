"""Copies of the two locks by which SQLite shows that a process has a database open.

SQLite's own are lost when any code in the process, such as a tool that copies the folder, opens and
closes the files. Another process would then delete the log or reset its index, and later commits
would vanish. The copies belong to a descriptor, and survive that.
"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from adk.stores.sqlite.byte_locks import lock, unlock
from adk.stores.sqlite.file import companion_path
from graphflow.base.databases import holding

# SQLite's file format fixes both: the first byte of the database's shared range, and the byte of
# the log's index that each of its users locks.
_LOCKED_BYTES = {"": 2**30 + 2, "-shm": 128}


@contextmanager
def connection_locks(db: sqlite3.Connection, path: Path) -> Iterator[None]:
    """Hold the copies. Leave before `db` closes, or it cannot remove its log."""
    with ExitStack() as held:
        if sys.platform == "linux":  # Elsewhere, unlocking a copy would unlock SQLite's own.
            db.execute("PRAGMA schema_version").fetchall()  # The first read opens the log's index.
            for suffix, byte in _LOCKED_BYTES.items():
                acquire, release = partial(lock, byte=byte, shared=True), partial(unlock, byte=byte)
                held.enter_context(holding(companion_path(path, suffix), acquire, release))
        yield
