"""Giving the store's statements their settings, on the primary server and on no other.

A connection straight to the server is a session of our own, which is set up once. Behind a pooler
such as PgBouncer, each transaction may get another session, which other clients use in between. So
there each job is one transaction that brings its own settings, and leaves nothing behind: no
setting, prepared statement or temporary view. Advisory locks always end with their transaction.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from psycopg import sql

from adk.stores.postgres.schema import ensure_schema
from adk.stores.postgres.settings import DriverConnection, PostgresSettings
from adk.stores.sql.migration import STAND_IN_VIEWS

_DROP_STAND_INS = "DROP VIEW pg_temp.runs, pg_temp.labels, pg_temp.conversations"


class Session:
    """The state that a connection's statements rely on."""

    def __init__(self, db: DriverConnection, settings: PostgresSettings) -> None:
        self._db, self._settings = db, settings
        self._is_shared = False
        self._stand_ins = b""
        """What makes the views through which a shared session reads format 1, if it has to."""
        self._configure_locally = self._configure(locally=True)

    def set_up(self, *, migrates: bool) -> None:
        """Refuse a standby, and make or check the store's tables."""
        # A pooler gives its clients a made-up process id, since they have no process of their own.
        pid = self._db.execute("SELECT pg_backend_pid()").fetchone()
        self._is_shared = pid != (self._db.info.backend_pid,)
        if self._is_shared:
            self._db.prepare_threshold = None
        else:
            self._apply(self._configure(locally=False))
        with self.job():
            is_current = ensure_schema(self._db, self._settings, migrates=migrates)
        if not is_current:
            schema = sql.Identifier(self._settings.schema).as_string()
            views = ";".join(STAND_IN_VIEWS).format(schema=schema).encode()
            if self._is_shared:
                self._stand_ins = views
            else:
                self._db.execute(views)

    @contextmanager
    def job(self, *, snapshot: bool = False) -> Iterator[None]:
        """Let the block's statements see the store's settings and, if asked, one snapshot."""
        if not (self._is_shared or snapshot):
            yield
            return
        try:
            level = b"REPEATABLE READ" if snapshot else b"READ COMMITTED"
            self._apply(b"BEGIN ISOLATION LEVEL %b; %b" % (level, self._configure_locally))
            if self._stand_ins:
                self._db.execute(self._stand_ins)
            yield
            if self._stand_ins:
                self._db.execute(_DROP_STAND_INS)
            self._db.commit()
        except BaseException:
            with suppress(psycopg.Error):  # The connection is lost, which rolls back too.
                self._db.rollback()
            raise

    def _configure(self, *, locally: bool) -> bytes:
        """The query that applies the settings, and first says whether the server is a standby."""
        # A name that is given on connecting would stick to the pooler's clients that have none.
        name = self._db.info.get_parameters().get("application_name", "graphflow")
        params = self._settings.session_params() | {"application_name": name}
        calls = sql.SQL(", ").join(
            sql.SQL("set_config({}, {}, {})").format(*param, locally) for param in params.items()
        )
        return sql.SQL("SELECT pg_is_in_recovery(), {}").format(calls).as_bytes(self._db)

    def _apply(self, configure: bytes) -> None:
        cursor = self._db.execute(configure)
        while cursor.nextset():
            pass
        [(is_standby, *_)] = cursor.fetchall()
        if is_standby:  # Even a read would be wrong there: it may miss a run, or its last steps.
            raise self._settings.error(
                "the server is a standby. If a failover is under way, try again; otherwise give "
                "the URL of the primary"
            )
