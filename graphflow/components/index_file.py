"""The SQLite file of a `DocumentIndex`."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from graphflow.base.databases import create_private, using
from graphflow.components.index_storage import IndexRow
from graphflow.errors import StoreError

_APPLICATION_ID = 0x47466978
_VERSION = 1
_SCHEMA = (
    # Each write gets a higher `seq`, so a reader catches up by reading what follows its last.
    """CREATE TABLE documents (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        document TEXT,
        vector BLOB NOT NULL
    )""",
    "CREATE TABLE embedder (name TEXT NOT NULL, dimensions INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)


class IndexFile:
    """One index file, which many processes may share. `embedder` is an `Embeddings.label`."""

    def __init__(self, path: Path, embedder: str) -> None:
        self._path, self._embedder = path.absolute(), embedder
        self._last_seq = 0

    def write(self, rows: Sequence[IndexRow]) -> bool:
        """Store all the rows. If another process has written since `read_new`, return False."""
        with self._transaction("IMMEDIATE") as database:
            if not self._has_schema(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            if database.execute(
                "SELECT 1 FROM documents WHERE seq > ?", [self._last_seq]
            ).fetchone():
                return False
            sizes = {len(row.vector) // 4 for row in rows if row.vector}
            if database.execute("SELECT 1 FROM embedder").fetchone() is None:
                database.execute("INSERT INTO embedder VALUES (?, 0)", [self._embedder])
            self._check_embedder(database)
            for size in sizes:  # The first vector that is written fixes the length.
                claim = "UPDATE embedder SET dimensions = ? WHERE dimensions IN (0, ?)"
                if not database.execute(claim, [size, size]).rowcount:
                    raise self._wrong_file(
                        f"was built with an embedder whose vectors do not have {size} numbers"
                    )
            database.executemany(
                "REPLACE INTO documents VALUES (NULL, ?, ?, ?)",
                ((_dump_id(id), document, vector) for id, document, vector in rows),
            )
        return True

    def read_new(self) -> list[IndexRow]:
        """What any process has written since the last call."""
        if not self._path.exists():
            return []
        with self._transaction("DEFERRED") as database:
            if not self._has_schema(database):
                return []
            self._check_embedder(database)
            query = "SELECT * FROM documents WHERE seq > ? ORDER BY seq"
            found = database.execute(query, [self._last_seq]).fetchall()
        self._last_seq = found[-1][0] if found else self._last_seq
        return [IndexRow(_load_id(id), document, vector) for _, id, document, vector in found]

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        # A connection for each call leaves nothing to close, and costs a fraction of a millisecond.
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            create_private(self._path)
            with (
                using(self._path),
                closing(sqlite3.connect(self._path, timeout=30)) as database,
                database,
            ):
                database.execute(f"BEGIN {mode}")
                yield database
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise StoreError(f"Cannot use the index {str(self._path)!r}: {error}.") from error

    def _has_schema(self, database: sqlite3.Connection) -> bool:
        """False for an empty file. Raises StoreError for a file that is not a document index."""
        query = "SELECT * FROM pragma_application_id, pragma_user_version, pragma_schema_version"
        application, version, changes = database.execute(query).fetchone()
        if changes and (application, version) != (_APPLICATION_ID, _VERSION):
            raise self._wrong_file("is not a document index of this version of Graphflow")
        return bool(changes)

    def _check_embedder(self, database: sqlite3.Connection) -> None:
        (label,) = database.execute("SELECT name FROM embedder").fetchone()
        if label != self._embedder:
            raise self._wrong_file(f"was built with {label}, but is opened with {self._embedder}")

    def _wrong_file(self, reason: str) -> StoreError:
        return StoreError(f"{str(self._path)!r} {reason}. Give this index a file of its own.")


def _dump_id(id: str) -> str | bytes:
    """SQLite's text takes no lone surrogate, which the name of a file may have."""
    return id.encode(errors="surrogatepass") if re.search("[\ud800-\udfff]", id) else id


def _load_id(stored: str | bytes) -> str:
    return stored if isinstance(stored, str) else stored.decode(errors="surrogatepass")
