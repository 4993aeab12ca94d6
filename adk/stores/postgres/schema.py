"""The PostgreSQL store's tables: making them on first use, and refusing another version."""

from psycopg import errors, sql

from adk.stores.postgres.settings import DriverConnection, PostgresSettings
from adk.stores.sql.statements import STATUS_COLUMN, WAKE_COLUMN

VERSION = 1

_TABLES = f"""
CREATE TABLE graphflow_format (version integer NOT NULL);
INSERT INTO graphflow_format VALUES ({VERSION});
CREATE TABLE runs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    checkpoint_id text COLLATE "C" NOT NULL UNIQUE,
    target text COLLATE "C" NOT NULL,
    conversation_id text COLLATE "C",
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    token text,
    expires_at timestamptz,
    left_as text,
    timer timestamptz,
    records integer NOT NULL,
    letters integer NOT NULL DEFAULT 0,
    inbox_seen integer,
    status text GENERATED ALWAYS AS ({STATUS_COLUMN}) STORED,
    wake_at timestamptz GENERATED ALWAYS AS ({WAKE_COLUMN}) STORED
);
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_by_target ON runs (target, id);
CREATE INDEX runs_by_wake ON runs (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX runs_by_conversation ON runs (conversation_id, id) WHERE conversation_id IS NOT NULL;
CREATE TABLE records (
    run bigint REFERENCES runs ON DELETE CASCADE,
    position integer,
    data bytea NOT NULL,
    PRIMARY KEY (run, position)
);
CREATE TABLE letters (
    run bigint REFERENCES runs ON DELETE CASCADE,
    position integer,
    data bytea NOT NULL,
    PRIMARY KEY (run, position)
);
CREATE TABLE entries (
    conversation_id text COLLATE "C",
    id bigint GENERATED ALWAYS AS IDENTITY,
    data bytea NOT NULL,
    PRIMARY KEY (conversation_id, id)
);
"""


def ensure_schema(db: DriverConnection, settings: PostgresSettings) -> None:
    """Make the store's tables if they are missing, and refuse those of another format version."""
    # Look without the lock first, since the tables nearly always exist.
    if not _has_table(db, settings.schema, "graphflow_format"):
        try:
            ensure_tables(db, settings.schema, "graphflow_format", _TABLES)
        except errors.DuplicateTable as error:
            raise settings.error(
                f"schema {settings.schema!r} holds another application's tables "
                f"({error.diag.message_primary}). It was left as it is; choose another schema"
            ) from error
    versions = db.execute("SELECT version FROM graphflow_format", binary=True).fetchall()
    if versions != [(VERSION,)]:
        found = ", ".join(str(version) for (version,) in versions) or "none"
        raise settings.error(
            f"schema {settings.schema!r} has format version {found}, and this Graphflow reads "
            f"version {VERSION}. It was left as it is; upgrade Graphflow"
        )


def ensure_tables(db: DriverConnection, schema: str, table: str, ddl: str) -> None:
    """Run `ddl` unless `table` exists, under a lock that lets one process at a time do so."""
    with db.transaction():
        advisory_lock(db, f"schema {schema}")
        if _has_table(db, schema, table):
            return
        # IF NOT EXISTS would need the right to create schemas, even when this one exists.
        if not db.execute("SELECT FROM pg_namespace WHERE nspname = %s", (schema,)).rowcount:
            db.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
        db.execute(ddl.encode())


def advisory_lock(db: DriverConnection, name: str) -> None:
    """Wait for the advisory lock of this name, and hold it until the transaction ends."""
    db.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (f"graphflow {name}",))


def _has_table(db: DriverConnection, schema: str, table: str) -> bool:
    query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = %s"
    return db.execute(query, (schema, table)).rowcount > 0
