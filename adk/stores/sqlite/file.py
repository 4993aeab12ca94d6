"""Opening the database file: making a new one, refusing a wrong one, and naming faults."""

import errno
import os
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

from adk.stores.sql.session import STATUS_COLUMN, WAKE_COLUMN
from graphflow.errors import StoreError

APPLICATION_ID = int.from_bytes(b"Gflw")
VERSION = 1

# Records of about a kilobyte spill into overflow pages of this size with almost no waste. With
# 4,096-byte pages a typical journal takes 40% more room.
_PAGE_SIZE = 1024
# A short log is soon written over in place, and syncing that takes a third less CPU than syncing a
# file that grows.
_LOG_PAGES = 128
_LOG_LIMIT = 2**20  # bytes that the log keeps after a large commit
_SMALLEST_DATABASE = 512
_CHECK_WHOLE_UP_TO = 8 * 2**20

_SCHEMA = (
    f"""CREATE TABLE runs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  checkpoint_id TEXT NOT NULL UNIQUE,
  target TEXT NOT NULL,
  conversation_id TEXT,
  created_at INTEGER NOT NULL,
  updated_at INTEGER NOT NULL,
  token TEXT,
  left_as TEXT,
  timer INTEGER,
  letters INTEGER NOT NULL DEFAULT 0,
  inbox_seen INTEGER,
  status TEXT AS ({STATUS_COLUMN}) STORED,
  wake_at INTEGER AS ({WAKE_COLUMN}) STORED)""",
    "CREATE INDEX runs_by_status ON runs (status)",
    "CREATE INDEX runs_by_target ON runs (target)",
    "CREATE INDEX runs_by_wake ON runs (wake_at) WHERE wake_at NOT NULL",
    "CREATE INDEX runs_by_conversation ON runs (conversation_id) WHERE conversation_id NOT NULL",
    "CREATE TABLE records (key INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE letters (key INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    """CREATE TRIGGER deleting AFTER DELETE ON runs BEGIN
  DELETE FROM records WHERE key BETWEEN old.id << 32 AND (old.id << 32) + 0xFFFFFFFF;
  DELETE FROM letters WHERE key BETWEEN old.id << 32 AND (old.id << 32) + 0xFFFFFFFF; END""",
    "CREATE TABLE entries (id INTEGER PRIMARY KEY, conversation_id TEXT NOT NULL, "
    "data BLOB NOT NULL)",
    "CREATE INDEX entries_by_conversation ON entries (conversation_id)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)

_FOREIGN = "it is not a Graphflow store. It was left as it is; give the store another path"
_DAMAGED = "it is damaged. Restore it from a backup, or give the store another path"
_READ_ONLY = "it or its folder is read-only for this user. Allow writing, or choose another path"
_FULL = "the disk is full. Free some space and try again; what was committed is safe"

_ADVICE = {
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: "the disk is full or failing. Free some space or check the disk, and "
    "try again; what was committed is safe",
    sqlite3.SQLITE_BUSY: "another process has kept it locked for too long. Let that process go "
    "on or end it, or raise the store's timeout",
}

# Closing any descriptor of a file drops the locks that SQLite has on it in this process.
_creating = threading.Lock()


def connect(path: Path, *, fsync: bool, timeout: float) -> sqlite3.Connection:
    """Open the store at `path`, and make it if there is none."""
    _make_if_missing(path)
    # The last writable connection to close folds a leftover log into the file, whoever's it is.
    # Without a log, a read-only connection would make one and leave it behind.
    mode = "ro" if beside(path, "-wal").exists() else "rw"
    with closing(_open(path, mode, timeout)) as visitor:
        is_blank = _is_blank(visitor, path)
        if path.stat().st_size <= _CHECK_WHOLE_UP_TO:
            _check_whole(visitor, path)
    connection = _open(path, "rw", timeout)
    try:
        _use_log(connection, timeout)
        connection.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
        connection.execute(f"PRAGMA fullfsync = {int(fsync)}")  # macOS's fsync skips the drive
        connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_LIMIT}")
        if is_blank:
            _make_tables(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def beside(path: Path, suffix: str) -> Path:
    """Return the path of a companion file, which lies where a link to the database leads."""
    return Path(f"{path.resolve()}{suffix}")


def explain(path: Path, error: sqlite3.Error | OSError) -> StoreError:
    """Turn a fault into an error that names the file and the fix."""
    if isinstance(error, sqlite3.Error):
        advice = _ADVICE.get(primary_code(error))
    elif isinstance(error, FileNotFoundError | NotADirectoryError):
        advice = f"there is no folder {path.parent}. Create it, or choose another path"
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        advice = _READ_ONLY
    else:
        advice = _FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
    fault = _refusal(path, advice or str(error))
    fault.__cause__ = error
    return fault


def primary_code(error: Exception) -> int:
    """Return SQLite's result code without its detail, or 0 if the error is not SQLite's own."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _refusal(path: Path, advice: str) -> StoreError:
    return StoreError(f"Cannot use the store at {path}: {advice}.")


def _make_if_missing(path: Path) -> None:
    real = Path(os.path.realpath(path))
    if real.is_dir():
        raise _refusal(path, f"it is a folder. Name a file, such as {path / 'runs.db'}")
    with _creating, suppress(FileExistsError):
        os.close(os.open(real, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    # SQLite would take a file of one byte for an empty one, and write over it.
    if 0 < real.stat().st_size < _SMALLEST_DATABASE or not real.is_file():
        raise _refusal(path, _FOREIGN)
    # It would also open a read-only file, and leave read-only companions that outlast the fix.
    if not (os.access(real, os.R_OK | os.W_OK) and os.access(real.parent, os.W_OK)):
        raise _refusal(path, _READ_ONLY)


def _open(path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=min(timeout, 2_000_000),  # its milliseconds must fit 32 bits
        isolation_level=None,
        check_same_thread=False,  # a thread that forks closes it
    )


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Tell a blank database from one of ours, and refuse any other."""
    application, version, objects = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or objects):
        return True
    if application != APPLICATION_ID:
        raise _refusal(path, _FOREIGN)
    if version > VERSION:
        raise _refusal(
            path,
            f"a newer Graphflow wrote it, in format version {version}, and this one reads "
            f"version {VERSION}. It was left as it is; upgrade Graphflow",
        )
    if version != VERSION:
        raise _refusal(path, _DAMAGED)
    return False


def _check_whole(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise _refusal(path, _DAMAGED)


def _use_log(connection: sqlite3.Connection, timeout: float) -> None:
    """Turn write-ahead logging on. SQLite does not wait for others who do so at the same time."""
    connection.execute(f"PRAGMA page_size = {_PAGE_SIZE}")
    deadline = time.monotonic() + timeout
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.005)


def _make_tables(connection: sqlite3.Connection, path: Path) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _is_blank(connection, path):  # unless another process was first
            for statement in _SCHEMA:
                connection.execute(statement)
