"""The tables of one index: making them, checking that they fit, and running statements on them.

A term's *holders* are the documents that have it, and their number is its document frequency.

Statements name a table as `{documents}`. None is prepared, since a plan that was made for a small
table would stay in use after a large write.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg.errors import UndefinedFile

from adk.stores.postgres.database import PostgresDatabase
from adk.stores.postgres.schema import advisory_lock, ensure_tables
from adk.stores.postgres.settings import DriverConnection
from graphflow.components.embeddings import Embeddings
from graphflow.errors import StoreError

T = TypeVar("T")

FORMAT = 1
"""It covers the tables, and also how a document is turned into terms and tags."""

_MAX_DIMENSIONS = 16_000
_MAX_KEY = 500
_BATCH_ITEMS = 500
_BATCH_BYTES = 2_000_000

# Ids and documents may hold NUL and lone surrogates, so an id is bytes, and a document is JSON text
# in ASCII. `toast_tuple_target` keeps a row in one piece, which a search reads much faster.
_TABLES = """
CREATE TABLE {info} (
    format integer PRIMARY KEY,
    embedder bytea NOT NULL,
    dimensions integer NOT NULL,
    documents bigint NOT NULL,
    total_length bigint NOT NULL
);
CREATE TABLE {documents} (
    key bytea PRIMARY KEY,
    id bytea NOT NULL,
    digest bytea NOT NULL,
    tags text[] COLLATE "C" NOT NULL,
    document text NOT NULL
);
CREATE INDEX ON {documents} USING gin (tags) WITH (fastupdate = off);
CREATE TABLE {terms} (
    key bytea,
    part integer,
    length integer NOT NULL,
    terms tsvector NOT NULL,
    PRIMARY KEY (key, part)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {terms} USING gin (terms);
CREATE TABLE {holders} (term text COLLATE "C" PRIMARY KEY, holders bigint NOT NULL);
"""
_VECTORS = """
CREATE TABLE {vectors} (key bytea PRIMARY KEY, vector vector NOT NULL)
WITH (toast_tuple_target = 8160)
"""

# pgvector may be in any schema. Compiling a query to machine code takes longer than it saves here,
# and the planner underrates what it costs to match a `tsvector` without its index.
_CONFIGURE = """
SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true), (
    SELECT set_config(
        'search_path', current_setting('search_path') || ', ' || extnamespace::regnamespace, true
    ) FROM pg_extension WHERE extname = 'vector'
)
"""


class Info(NamedTuple):
    """What is known of a whole index. `total_length` counts the terms of all its documents."""

    dimensions: int = 0
    documents: int = 0
    total_length: int = 0


class Tables:
    """One index's tables, for the length of one job. `progress` is called after each statement."""

    def __init__(
        self,
        db: DriverConnection,
        database: PostgresDatabase,
        name: str,
        embeddings: Embeddings,
        progress: Callable[[], None],
    ) -> None:
        self._db, self._database, self._name, self._progress = db, database, name, progress
        self._embedder, self.has_vectors = embeddings.label, embeddings.has_embedder
        kinds = ("info", "documents", "terms", "holders", "vectors")
        self._names = {kind: f"index_{kind}_{name}" for kind in kinds}

    def configure(self) -> bool:
        """Apply the settings for the present transaction, and say whether pgvector is there."""
        return self.execute(_CONFIGURE)[0][-1] is not None

    def create(self) -> None:
        """Make what is missing. One process does, if several try."""
        self._ensure("info", _TABLES)
        self.info()  # The wrong embedder is the better error, and then nothing is installed.
        if self.has_vectors:
            self._ensure_pgvector()
            self._ensure("vectors", _VECTORS)

    def info(self) -> Info:
        """Read the index's statistics, and refuse another format or embedder."""
        if not (rows := self.execute("SELECT * FROM {info}")):
            return Info()
        version, embedder, *statistics = rows[0]
        if version != FORMAT:
            raise self._error(f"has format version {version}. Upgrade Graphflow")
        if embedder.decode() != self._embedder:
            raise self._error(
                f"was built with {embedder.decode()}, but is opened with {self._embedder}. Give "
                "this index a name of its own"
            )
        return Info(*statistics)

    def save_info(self, info: Info) -> None:
        """Store the index's statistics. The first call also fixes the embedder."""
        self.execute(
            "INSERT INTO {info} VALUES (%s, %s, %s, %s, %s) ON CONFLICT (format) DO UPDATE SET "
            "(dimensions, documents, total_length) = "
            "(excluded.dimensions, excluded.documents, excluded.total_length)",
            FORMAT,
            self._embedder.encode(),
            *info,
        )

    def check_dimensions(self, info: Info, dimensions: int) -> None:
        """Refuse vectors of a length that this index cannot hold."""
        if info.dimensions not in (0, dimensions):
            raise self._error(
                f"holds vectors of {info.dimensions} numbers, but this embedder gives "
                f"{dimensions}. Give this index a name of its own"
            )
        if dimensions > _MAX_DIMENSIONS:
            raise self._error(
                f"cannot hold vectors of {dimensions:,} numbers, since pgvector takes at most "
                f"{_MAX_DIMENSIONS:,}. Ask the embedder for shorter ones"
            )

    def try_lock(self) -> bool:
        """Become the index's only writer until the transaction ends, unless it has another."""
        name = f"graphflow {self._database.schema} index {self._name}"
        [(is_ours,)] = self.execute(
            "SELECT pg_try_advisory_xact_lock(hashtextextended(%s, 0))", name
        )
        return bool(is_ours)

    def execute(self, statement: str, *values: object) -> list[Any]:
        """Run a statement, and return its rows, if it has any."""
        query = statement.format_map(self._names).encode()
        cursor = self._db.execute(query, values, binary=True, prepare=False)
        self._progress()
        return [] if cursor.description is None else cursor.fetchall()

    def copy(self, table: str, types: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add rows to a table. A value that is sent as "bytea" is its column's binary form."""
        statement = f"COPY {self._names[table]} FROM STDIN (FORMAT binary)".encode()
        with self._db.cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)
        self._progress()

    def _ensure(self, table: str, ddl: str) -> None:
        schema = self._database.schema
        ensure_tables(self._db, schema, self._names[table], ddl.format_map(self._names))

    def _ensure_pgvector(self) -> None:
        if self.configure():
            return
        advisory_lock(self._db, "pgvector")
        try:
            # Not in the store's schema: to drop that would then drop others' vectors too.
            self.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
        except (psycopg.NotSupportedError, psycopg.ProgrammingError, UndefinedFile) as error:
            raise self._error(
                f"has an embedder, so it needs pgvector, but: {error.diag.message_primary}. Have "
                "an administrator install pgvector and run CREATE EXTENSION vector in this "
                "database, or leave out the embedder to search by keywords alone"
            ) from error
        self.configure()

    def _error(self, reason: str) -> StoreError:
        return self._database.error(f"the index {self._name!r} {reason}")


def encode_id(id: str) -> bytes:
    """An id as bytes, which sort as the ids do."""
    return id.encode(errors="surrogatepass")


def decode_id(id: bytes) -> str:
    """The id that was given to `encode_id`."""
    return id.decode(errors="surrogatepass")


def key_of(id: str) -> bytes:
    """An id's bytes, with the end of a long one as a digest, since a B-tree takes short keys."""
    key = encode_id(id)
    return key if len(key) <= _MAX_KEY else key[:_MAX_KEY] + hashlib.sha256(key).digest()


def batches(items: Iterable[T], size: Callable[[T], int] = lambda _: 0) -> Iterator[list[T]]:
    """The items in lists that are short enough for one statement. `size` gives an item's bytes."""
    batch: list[T] = []
    total = 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) == _BATCH_ITEMS or total >= _BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
