"""Threads that own a store's connections, and run its jobs for callers on any event loop.

The threads are our own, not anyio's: users' sync tools can fill anyio's pool, and then no run
could commit. `psycopg_pool` does not fit either. It lends out connections, and leaves the threads
and the order of jobs to its user; and it connects in the background, so a caller with a wrong
password would get a timeout that names no cause.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import anyio
from anyio.lowlevel import EventLoopToken, current_token

from adk.stores.sql.job import Job
from adk.stores.sql.statements import Statements

T = TypeVar("T")

_MAX_BATCH = 1000
_WAKE_TOGETHER = 32
_EXIT_TIMEOUT = 2.0
_STOP = object()


class SQLConnection(Protocol):
    """A connection that opens on first use, and again after a fault. One thread uses it."""

    def run(self, batch: list[Job[Any, Any]]) -> None:
        """Give each job a result or an error, and raise nothing. Writes keep their order."""

    def close(self) -> None:
        """Close the connection for good."""


C = TypeVar("C", bound=SQLConnection)


class _QueuedJob(NamedTuple):
    """A job, with the event loop and the event of its caller, unless nobody waits for it."""

    job: Job[Any, Any]
    loop: EventLoopToken | None = None
    done: anyio.Event | None = None


class ConnectionPool(Generic[C]):
    """Runs jobs on up to `size` connections, which open as they are needed.

    A job that was submitted runs even if its caller is cancelled. The threads end when the pool
    is closed or garbage-collected.
    """

    def __init__(self, new_connection: Callable[[], C], size: int = 1) -> None:
        self._new_connection, self._size = new_connection, size
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        """Forget the threads without stopping them. A forked child has none of its parent's."""
        self._lock = threading.Lock()
        self._threads: _ConnectionThreads[C] | None = None

    async def run(self, job: Job[Any, T]) -> T:
        """Submit a job, and return its result or raise its error."""
        await self.start(job).wait()
        return job.outcome()

    def start(self, job: Job[Any, Any]) -> anyio.Event:
        """Submit a job, and return an event that is set once it has finished."""
        done = anyio.Event()
        self._put(_QueuedJob(job, current_token(), done))
        return done

    def submit(self, job: Job[Any, Any]) -> None:
        """Submit a job without waiting for it."""
        self._put(_QueuedJob(job))

    def connections(self) -> list[C]:
        """Return the connections that the threads have, busy or not."""
        threads = self._threads
        return [] if threads is None else threads.connections.copy()

    def close(self) -> None:
        """Wait for the submitted jobs, and close the connections. A later job opens new ones."""
        with self._lock:
            threads, self._threads = self._threads, None
            if threads is None:
                return
            self._finalizer.detach()
        threads.stop()
        threads.join()

    def _put(self, queued: _QueuedJob) -> None:
        with self._lock:
            if self._threads is None:
                self._threads = _ConnectionThreads(self._new_connection, self._size)
                self._finalizer = weakref.finalize(self, self._threads.stop)
                self._finalizer.atexit = False
            self._threads.put(queued)


class _ConnectionThreads(Generic[C]):
    """A pool's threads and their queue. They hold no reference to the pool, so it can be collected.

    Jobs wait in one list for each key. A free thread takes a key and runs that key's waiting jobs
    as a batch, and no other thread gets the key until it has finished. So one run's writes stay
    in order, while a slow job holds up only the jobs with its own key. With a single thread all
    jobs share one list, which makes the batches as large as they can be.
    """

    def __init__(self, new_connection: Callable[[], C], size: int) -> None:
        self._new_connection, self._size = new_connection, size
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self.connections: list[C] = []
        # A key is in `_waiting` for as long as it is either in `_ready` or with a thread.
        self._waiting: dict[Hashable, list[_QueuedJob]] = {}
        self._ready: SimpleQueue[Hashable] = SimpleQueue()
        self._finished: list[_QueuedJob] = []  # Their callers have yet to be woken.
        self._stopping = False
        _all_threads.add(self)

    def put(self, queued: _QueuedJob) -> None:
        key = self._key_of(queued.job)
        with self._lock:
            if key not in self._waiting:
                all_are_busy = len(self._waiting) >= len(self._threads)
                if all_are_busy and len(self._threads) < self._size:
                    self._start_thread()
                self._waiting[key] = []
                self._ready.put(key)
            self._waiting[key].append(queued)

    def stop(self) -> None:
        """Have the threads end once no job is left. It takes no lock, since finalizers call it."""
        self._stopping = True
        self._ready.put(_STOP)

    def join(self, deadline: float | None = None) -> None:
        for thread in self._threads:
            thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))

    def _key_of(self, job: Job[Any, Any]) -> Hashable:
        if self._size == 1:
            return None
        return job if job.key is None else job.key

    def _start_thread(self) -> None:
        connection = self._new_connection()
        thread = threading.Thread(
            target=self._serve, args=(connection,), name="graphflow store", daemon=True
        )
        thread.start()
        self._threads.append(thread)
        self.connections.append(connection)

    def _serve(self, connection: SQLConnection) -> None:
        try:
            while True:
                if (key := self._ready.get()) is not _STOP:
                    self._serve_batch(key, connection)
                elif not self._waiting:  # Otherwise the last batch sends `_STOP` again.
                    self._ready.put(_STOP)  # For the next thread.
                    return
        finally:
            connection.close()

    def _serve_batch(self, key: Hashable, connection: SQLConnection) -> None:
        with self._lock:
            waiting = self._waiting[key]
            batch = waiting[:_MAX_BATCH]
            del waiting[:_MAX_BATCH]
        _run_batch(connection, [queued.job for queued in batch])
        # The key is given back before the callers wake. Their next jobs would otherwise find this
        # thread busy, and open a connection that is not needed.
        with self._lock:
            if waiting:
                self._ready.put(key)  # At the back, so that a busy key starves no other.
            else:
                del self._waiting[key]
            if self._stopping and not self._waiting:
                self._ready.put(_STOP)
            self._finished += batch
            # Waking an event loop for each job is costly. While there is a backlog for every
            # thread, that is left to a job that finishes later on any of them.
            if len(self._waiting) > 2 * self._size and len(self._finished) < _WAKE_TOGETHER:
                return
            finished, self._finished = self._finished, []
        _wake_callers(finished)


def _run_batch(connection: SQLConnection, batch: list[Job[Any, Any]]) -> None:
    """Run the jobs, with one statement for all the renewals among them."""
    leases = [job.lease_to_renew for job in batch if job.lease_to_renew]
    if len(leases) < 2:
        connection.run(batch)
        return
    shared: Job[Statements, Any] = Job(lambda statements: statements.renew(leases))
    shared.result = None
    connection.run([*(job for job in batch if not job.lease_to_renew), shared])
    for job in batch:
        if job.lease_to_renew:
            job.result, job.error = shared.result, shared.error


def _wake_callers(finished: list[_QueuedJob]) -> None:
    """Set the callers' events, with one call to each event loop.

    `anyio.from_thread` would wait for the loop, so one blocked loop would stop the store for all.
    """
    events_by_loop: dict[EventLoopToken, list[anyio.Event]] = {}
    for _, loop, done in finished:
        if loop is not None and done is not None:
            events_by_loop.setdefault(loop, []).append(done)
    for loop, events in events_by_loop.items():
        with suppress(anyio.RunFinishedError):
            loop.try_run_sync_soon(_set_all, events)


def _set_all(events: list[anyio.Event]) -> None:
    for event in events:
        event.set()


_pools: "weakref.WeakSet[ConnectionPool[Any]]" = weakref.WeakSet()
# Threads outlive a collected pool while they close their connections, so they are listed apart.
_all_threads: "weakref.WeakSet[_ConnectionThreads[Any]]" = weakref.WeakSet()


@atexit.register
def _close_at_exit() -> None:
    """Close the connections, so that SQLite removes its log, but do not hang on a stuck one."""
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for threads in list(_all_threads):
        threads.stop()
        threads.join(deadline)
    _reset_pools()  # An exit handler that runs after this one may still use a store.


def _reset_pools() -> None:
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pools)
