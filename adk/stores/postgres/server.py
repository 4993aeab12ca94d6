"""Reaching the server: its address, a ready connection, and faults in words without secrets."""

import math
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict

from adk.stores.sql.session import STATUS_COLUMN, WAKE_COLUMN
from graphflow.errors import DefinitionError, StoreError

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

_MAX_NAME_BYTES = 63
_CONNECT_SECONDS = 5

Connection = psycopg.Connection[tuple[Any, ...]]


class Server:
    """Where the store is, and the settings that all its connections share."""

    def __init__(self, url: str, *, schema: str, lease: float, timeout: float) -> None:
        if not 0 < len(schema.encode()) <= _MAX_NAME_BYTES or "\0" in schema:
            raise DefinitionError(
                f"schema must be a name of 1 to {_MAX_NAME_BYTES} bytes, not {schema!r}."
            )
        self.schema, self.lease, self.timeout = schema, lease, timeout
        self._address = _parse(url)
        self.name = " ".join(
            f"{key}={self._address[key]}"
            for key in ("host", "port", "dbname", "user", "service")
            if key in self._address
        )

    def connect(self) -> Connection:
        """Return a connection whose search path leads to tables of our version."""
        defaults: dict[str, Any] = {
            "connect_timeout": min(_CONNECT_SECONDS, math.ceil(self.timeout)),
            "fallback_application_name": "graphflow",
            "keepalives_idle": 30,  # so that no firewall forgets an idle connection
        }
        address: dict[str, Any] = defaults | self._address | {"client_encoding": "utf8"}
        connection = psycopg.connect(autocommit=True, **address)
        try:
            self._configure(connection)
            self._check_version(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def fault(self, advice: str) -> StoreError:
        """Return an error that names the store."""
        return StoreError(f"Cannot use the PostgreSQL store ({self.name}): {advice}.")

    def explain(self, error: Exception) -> StoreError:
        """Turn an error of the driver into one of ours."""
        if isinstance(error, errors.InsufficientPrivilege):
            fix = f"Let this user create and use the schema {self.schema!r}"
        elif isinstance(error, errors.DiskFull):
            fix = "Free some space on the server and try again; what was committed is safe"
        else:
            fix = "Check the server and the URL, and try again; what was committed is safe"
        # Later lines may quote a row.
        reason = str(error).partition("\n")[0].rstrip(".")
        fault = self.fault(f"{reason}. {fix}")
        fault.__cause__ = error
        return fault

    def _configure(self, connection: Connection) -> None:
        settings = {
            "search_path": sql.Identifier(self.schema).as_string(connection),
            "TimeZone": "UTC",
            "default_transaction_isolation": "read committed",
            "statement_timeout": _milliseconds(self.timeout),
            # The server ends a client that froze in a transaction, and so frees its locks.
            "idle_in_transaction_session_timeout": _milliseconds(min(self.lease, self.timeout / 2)),
        }
        connection.execute(
            "SELECT set_config(name, value, false) "
            "FROM unnest(%s::text[], %s::text[]) AS setting (name, value)",
            (list(settings), list(settings.values())),
        )

    def _check_version(self, connection: Connection) -> None:
        if not self._has_tables(connection):
            self._make_tables(connection)
        versions = connection.execute(
            "SELECT version FROM graphflow_format", binary=True
        ).fetchall()
        if versions != [(VERSION,)]:
            found = ", ".join(str(version) for (version,) in versions) or "none"
            raise self.fault(
                f"schema {self.schema!r} has format version {found}, and this Graphflow reads "
                f"version {VERSION}. It was left as it is; upgrade Graphflow"
            )

    def _has_tables(self, connection: Connection) -> bool:
        query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'graphflow_format'"
        return connection.execute(query, (self.schema,)).rowcount > 0

    def _make_tables(self, connection: Connection) -> None:
        with connection.transaction():
            take_turn(connection, f"schema {self.schema}")
            if self._has_tables(connection):
                return
            # IF NOT EXISTS would need the right to create schemas, even when this one exists.
            query = "SELECT FROM pg_namespace WHERE nspname = %s"
            if not connection.execute(query, (self.schema,)).rowcount:
                connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(self.schema)))
            try:
                connection.execute(_TABLES.encode())
            except errors.DuplicateTable as error:
                raise self.fault(
                    f"schema {self.schema!r} holds another application's tables "
                    f"({error.diag.message_primary}). It was left as it is; choose another schema"
                ) from error


def take_turn(connection: Connection, name: str) -> None:
    """Wait until no other transaction has this name, and keep it until ours ends."""
    connection.execute(
        "SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", (f"graphflow {name}",)
    )


def _milliseconds(seconds: float) -> str:
    return str(min(math.ceil(seconds * 1000), 2**31 - 1))


def _parse(url: str) -> dict[str, Any]:
    """Read a connection string. The driver's complaints quote it, so none is passed on."""
    with suppress(psycopg.Error, ValueError):
        address = conninfo_to_dict(url)
        host, port, name = (str(address.get(key, "")) for key in ("host", "port", "dbname"))
        # An unescaped @ or / spills the password into these three, which errors do show.
        raw_path = "".join(url.split("/", 3)[3:])
        spilled = "://" in url and ("@" in host or ("@" in name and "@" in raw_path))
        if url.strip() and not spilled and not port.strip("0123456789,"):
            return address
    raise DefinitionError(
        "PostgresStore needs a URL like 'postgresql://user:password@host:5432/database'. "
        "Percent-encode any @, / or % in the password, as %40, %2F and %25."
    )
