"""One PostgreSQL connection's life: opening it, noticing that it is gone, and cutting it."""

import socket
from contextlib import suppress
from typing import Any

import psycopg

from adk.stores.postgres.server import Connection, Server
from adk.stores.sql.job import Job
from adk.stores.sql.session import Session
from adk.stores.store import Lease

_MARK_CRASHED = """
    UPDATE runs SET token = NULL, left_as = 'crashed', timer = NULL
    WHERE id IN (
        SELECT id FROM runs WHERE checkpoint_id = ANY(%s) AND token = ANY(%s) ORDER BY id FOR UPDATE
    )
"""


class Link(Session):
    """Does each job in a transaction of its own; the server shares flushes between them."""

    db: Connection

    def __init__(self, server: Server, given_up: set[Lease]) -> None:
        self.server = server
        # Leases whose last write failed. The first of the store's connections to get through
        # says so, and nobody has to wait for them to run out.
        self._given_up = given_up
        self._socket: socket.socket | None = None  # our own handle on the connection's socket

    def _run(self, batch: list[Job[Any]]) -> None:
        for index, job in enumerate(batch):
            try:
                self._connect()
            except Exception as error:
                self._fail(batch[index:], error)  # rather than have each wait in turn
                return
            try:
                self._report_given_up()
                job.result = job.work(self)
            except Exception as error:
                self._fail([job], error)

    def interrupt(self) -> None:
        if handle := self._socket:
            with suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if handle := self._socket:
            self._socket = None
            self.db.close()
            handle.close()

    def _connect(self) -> None:
        if self._socket and (self.db.closed or _has_hung_up(self._socket)):
            self.close()
        if self._socket is None:
            self.db = self.server.connect()
            handle = socket.socket(fileno=socket.dup(self.db.fileno()))
            handle.setblocking(False)
            self._socket = handle

    def _report_given_up(self) -> None:
        if leases := list(self._given_up):
            ids = [lease.checkpoint_id for lease in leases]
            self.db.execute(_MARK_CRASHED, (ids, [lease.token for lease in leases]))
            self._given_up.difference_update(leases)

    def _fail(self, jobs: list[Job[Any]], error: Exception) -> None:
        if isinstance(error, psycopg.Error | OSError):
            error = self.server.explain(error)
        for job in jobs:
            job.error = error
            if job.stakes:
                self._given_up.add(job.stakes)


def _has_hung_up(handle: socket.socket) -> bool:
    """Between jobs a server speaks only to say goodbye, so this needs no round trip."""
    try:
        handle.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
