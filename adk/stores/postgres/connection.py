"""One PostgreSQL connection: opening it, replacing it when it is lost, and aborting a stuck job."""

import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import psycopg

from adk.stores.postgres.session import Session
from adk.stores.postgres.settings import PostgresSettings
from adk.stores.postgres.statements import PostgresStatements
from adk.stores.sql.job import Job
from adk.stores.store import Lease

T = TypeVar("T")


class PostgresConnection:
    """Runs each job as a transaction of its own. The server shares disk flushes between them.

    Args:
        abandoned: Leases whose owners' last write failed, shared by all of a store's connections.
            The first connection that reaches the server releases them, so that their runs can be
            resumed without waiting for the leases to expire.
    """

    def __init__(
        self, settings: PostgresSettings, abandoned: set[Lease], *, migrates: bool
    ) -> None:
        self._settings, self._abandoned, self._migrates = settings, abandoned, migrates
        self._open: _OpenConnection | None = None
        self._connect_error: Exception | None = None
        self._connect_started_at = 0.0
        self._current_job: Job[Any, Any] | None = None
        self._abort_lock = threading.Lock()  # So that an abort hits no later job or connection.

    def run(self, batch: list[Job[Any, Any]]) -> None:
        """Give each job a result or an error."""
        for job in batch:
            try:
                self._run_job(job)
            except Exception as error:
                if job.lease_to_release:
                    self._abandoned.add(job.lease_to_release)
                job.error = self._translate(error)

    def abort_if_overdue(self, timed_out: Job[Any, Any]) -> None:
        """Fail the job in progress, if it is no younger than one that timed out. For any thread.

        All jobs have the same timeout, so such a job is overdue too. It may be the one that timed
        out, or a stuck one in front of it whose caller was cancelled.
        """
        with self._abort_lock:
            job = self._current_job
            if self._open and job and job.timed_from <= timed_out.timed_from:
                self._open.shut_down()

    def close(self) -> None:
        """Close the connection, if it is open."""
        with self._abort_lock:
            opened, self._open = self._open, None
        if opened:
            opened.close()

    def _run_job(self, job: Job[Any, Any]) -> None:
        self._current_job = job
        try:
            while True:
                earlier = self._open
                opened = self._connect_for(job)
                if leases := list(self._abandoned):
                    with suppress(psycopg.errors.ReadOnlySqlTransaction):  # The job may only read.
                        opened.run(partial(PostgresStatements.mark_crashed, leases=leases))
                        self._abandoned.difference_update(leases)
                try:
                    job.result = opened.run(job.work, snapshot=job.reads_snapshot)
                    return
                except psycopg.errors.ReadOnlySqlTransaction:
                    # Nothing was written, and after a failover a new connection may fare better.
                    self.close()
                    if opened is not earlier:
                        raise
        finally:
            with self._abort_lock:
                self._current_job = None

    def _connect_for(self, job: Job[Any, Any]) -> "_OpenConnection":
        if self._open and not self._open.is_lost():
            return self._open
        self.close()
        # The jobs that were already waiting when an attempt began share its failure. Otherwise
        # each would wait for an unreachable server in turn.
        if self._connect_error and job.timed_from < self._connect_started_at:
            raise self._connect_error.with_traceback(None)
        self._connect_error, self._connect_started_at = None, time.monotonic()
        try:
            self._open = _OpenConnection(self._settings)
            self._open.session.set_up(migrates=self._migrates)
        except Exception as error:
            self._connect_error = error
            self.close()
            raise
        return self._open

    def _translate(self, error: Exception) -> Exception:
        is_the_drivers = isinstance(error, psycopg.Error | OSError)
        return self._settings.explain(error) if is_the_drivers else error


class _OpenConnection:
    """A psycopg connection, and a handle on its socket that another thread may use."""

    def __init__(self, settings: PostgresSettings) -> None:
        self._db = psycopg.connect(autocommit=True, **settings.connect_params())
        self.session = Session(self._db, settings)
        self._statements = PostgresStatements(self._db, settings)
        # A duplicate, since libpq may close its descriptor at any time and the number be reused.
        self._socket = socket.socket(fileno=socket.dup(self._db.fileno()))
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def run(self, work: Callable[[PostgresStatements], T], *, snapshot: bool = False) -> T:
        """Do a job's work."""
        while True:
            # Two writes may lock shared blobs in different orders. The server then undoes one of
            # them whole and lets the other finish, so it is safe to run again.
            with suppress(psycopg.errors.DeadlockDetected), self.session.job(snapshot=snapshot):
                return work(self._statements)

    def is_lost(self) -> bool:
        """Say whether the connection broke or the server ended it, without a round trip.

        A server sends an idle client nothing but its reason for closing, so anything to read
        means that. Finding out by running the job would be too late: a write that fails on the
        way may have been committed, and cannot simply be repeated.
        """
        return self._db.closed or bool(self._selector.select(timeout=0))

    def shut_down(self) -> None:
        """Make a blocked call fail at once. A cancel request would need a server that responds."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._db.close()
        self._selector.close()
        self._socket.close()
