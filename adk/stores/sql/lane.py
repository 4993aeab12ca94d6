"""A thread that owns one database connection, and does jobs for any event loop."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken, current_token

from adk.stores.sql.job import Job
from adk.stores.sql.session import Session
from graphflow.errors import StoreError

T = TypeVar("T")

_MAX_BATCH = 1000
_EXIT_SECONDS = 2.0

_Queue = SimpleQueue[Job[Any] | None]
"""`None` tells the thread to close its session and end."""

_lanes: "weakref.WeakSet[Lane]" = weakref.WeakSet()
# A thread outlives its collected lane by the time it takes to close the database.
_threads: "weakref.WeakKeyDictionary[threading.Thread, _Queue]" = weakref.WeakKeyDictionary()


class Lane:
    """Does jobs in batches: all that arrive during one batch make up the next.

    The thread is our own, because users' sync tools may fill anyio's pool, and then nothing
    could be committed. It starts on first use and ends when the lane is closed or collected.
    A job that was submitted is always done, even if its caller has left.
    """

    def __init__(self, new_session: Callable[[], Session]) -> None:
        self._new_session = new_session
        self.reset()
        _lanes.add(self)

    def reset(self) -> None:
        """Start with no thread, as is also the case after a fork."""
        self._lock = threading.Lock()
        self._jobs: _Queue = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._session: Session | None = None

    def submit(self, job: Job[Any]) -> None:
        """Queue a job without waiting for it."""
        with self._lock:
            if self._thread is None:
                self._session = self._new_session()
                thread = threading.Thread(
                    target=_serve,
                    args=(self._jobs, self._session),
                    name="graphflow store",
                    daemon=True,
                )
                thread.start()
                self._thread = thread
                _threads[thread] = self._jobs
                self._stop = weakref.finalize(self, self._jobs.put, None)
                self._stop.atexit = False
            self._jobs.put(job)

    async def do(self, job: Job[T]) -> T:
        """Queue a job and return its result."""
        done = anyio.Event()
        job.waiter = (current_token(), done)
        self.submit(job)
        await done.wait()
        if isinstance(job.error, StoreError):
            # A whole batch may share the fault, and each caller adds its own notes to it.
            raise StoreError(*job.error.args) from job.error.__cause__
        if job.error:
            raise job.error
        return job.result

    def interrupt(self) -> None:
        """Make the job in hand fail, if it is stuck waiting for a server."""
        if self._session:
            self._session.interrupt()

    def close(self) -> None:
        """Wait for the queued jobs, and close the connection. A later job opens a new one."""
        with self._lock:
            thread, self._thread = self._thread, None
            if thread is None:
                return
            self._stop.detach()
            self._jobs.put(None)
            self._jobs = SimpleQueue()
        thread.join()


def _serve(jobs: _Queue, session: Session) -> None:
    try:
        while _serve_batch(jobs, session):
            pass
    finally:
        session.close()


def _serve_batch(jobs: _Queue, session: Session) -> bool:
    """Do the jobs that are waiting, and say whether to go on."""
    taken = [jobs.get()]
    while len(taken) < _MAX_BATCH and not jobs.empty():
        taken.append(jobs.get())
    if batch := [job for job in taken if job]:
        session.serve(batch)
        _wake(batch)
    return len(batch) == len(taken)


def _wake(batch: list[Job[Any]]) -> None:
    """Wake the callers without waiting for their loops, or one stuck loop would stop all."""
    events: dict[EventLoopToken, list[anyio.Event]] = {}
    for job in batch:
        if job.waiter:
            loop, event = job.waiter
            events.setdefault(loop, []).append(event)
    for loop, waiting in events.items():
        with suppress(anyio.RunFinishedError):
            loop.backend_class.run_sync_soon(_set_all, (waiting,), loop.native_token)


def _set_all(events: list[anyio.Event]) -> None:
    for event in events:
        event.set()


@atexit.register
def _close_all() -> None:
    """Leave files tidy, but never keep the process from ending."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread, jobs in list(_threads.items()):
        jobs.put(None)
        thread.join(max(deadline - time.monotonic(), 0))
    _reset_all()  # for an exit handler that runs after this one and uses a store


def _reset_all() -> None:
    for lane in _lanes:
        lane.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
