"""One SQLite connection's life, and how the jobs of a batch share a commit."""

import os
import sqlite3
import stat
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from adk.stores.sql.job import Job
from adk.stores.sql.session import Session
from adk.stores.sqlite import file
from adk.stores.sqlite.owners import Owners
from graphflow.errors import GraphflowError


class GroupCommits(Session):
    """Does a batch's writes in one transaction, and then its reads.

    A write raises its refusal (a `GraphflowError`) before it changes anything, so the rest of the
    batch goes on without savepoints.
    """

    db: sqlite3.Connection
    owners: Owners

    def __init__(self, path: Path, *, fsync: bool, timeout: float) -> None:
        self._path, self._fsync, self._timeout = path, fsync, timeout
        self._connected = False
        self._opened: os.stat_result | None = None  # of the file that `owners` belongs to
        self.in_use = threading.Lock()
        self.wants_empty_log = False
        with _sessions_lock:
            _sessions.add(self)

    def _run(self, batch: list[Job[Any]]) -> None:
        with self.in_use:
            try:
                self._connect()
            except Exception as error:
                self._fail(batch, error)
                self._release(batch)
                return
            if writes := [job for job in batch if job.writes]:
                self._commit(writes)
                self._release(writes)
            for job in batch:
                if not job.writes:
                    self._read(job)
            if self.wants_empty_log:
                self._empty_log()

    def close(self) -> None:
        with self.in_use:
            self._let_go()

    def disconnect(self) -> None:
        """Close the connection, but go on owning runs."""
        if self._connected:
            self._connected = False
            self.db.close()

    def _let_go(self) -> None:
        self.disconnect()
        if self._opened:
            self._opened = None
            self.owners.close()

    def _connect(self) -> None:
        if self._opened and not _is_still_at(self._path, self._opened):
            self._let_go()  # or we would go on writing to a file that was deleted
        if not self._connected:
            self.db = file.connect(self._path, fsync=self._fsync, timeout=self._timeout)
            self._connected = True
        if not self._opened:
            opened = self._path.stat()
            self.owners = Owners(file.beside(self._path, "-lock"), stat.S_IMODE(opened.st_mode))
            self._opened = opened

    def _commit(self, writes: list[Job[Any]]) -> None:
        refused: dict[Job[Any], Exception] = {}
        try:
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                for job in writes:
                    try:
                        job.result = job.work(self)
                    except GraphflowError as refusal:
                        refused[job] = refusal
        except Exception as error:
            if len(writes) == 1 or file.primary_code(error) == sqlite3.SQLITE_BUSY:
                self._fail(writes, error)
            else:  # the fault may be one job's alone, such as a record that the disk can't hold
                for job in writes:
                    self._commit([job])
        else:  # a refusal may rest on an earlier write of the batch, so it stands only now
            for job in refused:
                job.error = refused[job]

    def _read(self, job: Job[Any]) -> None:
        try:
            job.result = job.work(self)
        except Exception as error:
            self._fail([job], error)

    def _fail(self, jobs: list[Job[Any]], error: Exception) -> None:
        if isinstance(error, sqlite3.Error | OSError):
            error = file.explain(self._path, error)
        for job in jobs:
            job.error = error

    def _release(self, jobs: list[Job[Any]]) -> None:
        for job in jobs:
            if job.stakes and (job.ends or job.error) and self._opened:
                with suppress(OSError):  # the lock then lasts until the process ends
                    self.owners.release(job.stakes.token)

    def _empty_log(self) -> None:
        """Move the log into the database, unless someone else is using it."""
        self.wants_empty_log = False
        with suppress(sqlite3.Error):  # all is safe in the log
            (wait,) = self.db.execute("PRAGMA busy_timeout").fetchone()
            self.db.execute("PRAGMA busy_timeout = 0")
            try:
                self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self.db.execute(f"PRAGMA busy_timeout = {wait}")


def _is_still_at(path: Path, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), opened)
    except FileNotFoundError:
        return False


# A connection must not be open across a fork: SQLite in the child would count on locks that only
# the parent has, and lose its commits once the parent closes the file.
_sessions: "weakref.WeakSet[GroupCommits]" = weakref.WeakSet()
_sessions_lock = threading.Lock()
_paused: list[GroupCommits] = []


def _pause_all() -> None:
    _sessions_lock.acquire()
    for session in _sessions:
        session.in_use.acquire()
        _paused.append(session)
        session.disconnect()


def _resume_all() -> None:
    while _paused:
        _paused.pop().in_use.release()
    _sessions_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_all)
