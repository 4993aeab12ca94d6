"""The part of a local worker that drives its runs, and finds more by polling the store."""

import logging
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Unpack
from weakref import WeakValueDictionary

import anyio

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.client import MAX_PAGE
from adk.runner.cut_off import discard_cut_off
from adk.runner.erasure import deleted_among
from adk.runner.event_log import EventLog, EventLogReader, KeptLogs
from adk.runner.handle import OpenReader
from adk.runner.keeper import POLL_SECONDS
from adk.runner.opener import RunOpener
from adk.runner.options import ResumeOptions, StartOptions
from adk.runner.segment import Host, Segment
from adk.runner.worker import WorkerSetup
from adk.stores.store import Order, RunFilter
from graphflow.base.backoff import backoff
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError, StoreError

logger = logging.getLogger("graphflow")

_LONGEST_BACKOFF = 300  # seconds


class _Backoff(NamedTuple):
    """When to try again at a run that failed on this worker, and that the store lists as due."""

    failures: int
    until: float


class LocalDispatcher:
    """The `Dispatcher` of a worker that drives every run that it starts or resumes itself."""

    def __init__(self, opener: RunOpener, setup: WorkerSetup) -> None:
        self._opener, self._setup, self._segments = opener, setup, setup.segments
        self._logs: WeakValueDictionary[str, EventLog] = WeakValueDictionary()
        """The events of each run, for as long as its segment, a handle or `_kept_logs` has them."""
        self._kept_logs = KeptLogs()
        self._backoffs: dict[str, _Backoff] = {}

    async def start(self, value: Any, options: StartOptions) -> str:
        log = EventLog()
        host = self._host(log)
        segment = await self._opener.start(value, {**self._setup.defaults, **options}, host)
        self._logs[segment.checkpoint_id] = log
        await self._launch(segment, log)
        return segment.checkpoint_id

    async def resume(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None,
        options: ResumeOptions,
        *,
        automatic: bool = False,
    ) -> None:
        """`automatic` says that polling has found the run, and that no caller has asked for it."""
        log, options = self._log_of(checkpoint_id), {**self._setup.defaults, **options}
        reopen = partial(self._opener.reopen, automatic=True) if automatic else self._opener.resume
        opened = await reopen(checkpoint_id, answers, options, self._host(log))
        if not isinstance(opened, Segment):
            return
        log.feed.skip_to(opened.first_seq())
        if opened.claim.before.status != "interrupted":  # A pause discards its own attempts.
            discard_cut_off(log.feed, log.after(0), opened.claim.log)
        await self._launch(opened, log)
        while not opened.answers.are_stored and opened in self._segments:
            await opened.answers.stored.wait()
        if not opened.answers.are_stored and log.failure is not None:
            raise log.failure

    def events_of(self, checkpoint_id: str) -> OpenReader:
        return partial(EventLogReader, self._log_of(checkpoint_id))

    def keep_events(self, runs: int) -> None:
        self._kept_logs.max_count = runs
        self._kept_logs.trim()

    async def forget_deleted(self) -> None:
        for checkpoint_id in await deleted_among(self._opener.client.store, self._logs):
            if (log := self._logs.pop(checkpoint_id, None)) is not None:
                log.clear()

    async def find_work(self) -> None:
        while True:
            try:
                await self._take_up_all("oldest", statuses=["queued", "crashed"])
                now = self._opener.client.clock()
                await self._take_up_all("due", statuses=["interrupted"], wake_by=now)
            except StoreError as error:
                logger.warning("A worker cannot read its store, and will try again: %s", error)
                await anyio.sleep(10 * POLL_SECONDS)
            await anyio.sleep(POLL_SECONDS)

    def close(self) -> None:
        """Do nothing: runs come only through `find_work`, which has been cancelled by now."""

    def _host(self, log: EventLog) -> Host:
        return Host(log.feed, is_worker=True, has_room=self._setup.has_room)

    def _log_of(self, checkpoint_id: str) -> EventLog:
        return self._logs.setdefault(checkpoint_id, EventLog())

    async def _launch(self, segment: Segment, log: EventLog) -> None:
        log.begin(segment)
        self._segments.add(segment)
        if not self._segments.is_closing:
            self._setup.tasks.start_soon(self._drive, segment, log)
            return
        # The worker shut down while the run was being claimed. Answers have to be stored anyway.
        segment.keeper.stop("now" if segment.answers.are_stored else "after_model")
        await self._drive(segment, log)

    async def _drive(self, segment: Segment, log: EventLog) -> None:
        try:
            await segment.drive()
            self._backoffs.pop(segment.checkpoint_id, None)
        except InvalidAnswerError as error:
            log.fail(error)  # It is the caller's mistake, and `resume` raises it.
        except Exception as error:
            self._note_failure(segment.checkpoint_id, log, error, isinstance(error, StoreError))
        finally:
            self._segments.remove(segment)
            self._kept_logs.keep(log)
            log.end(segment)
            segment.answers.stored.notify()

    async def _take_up_all(self, order: Order, **filters: Unpack[RunFilter]) -> None:
        """Resume the matching runs for as long as there is room.

        A page is only as long as the room, plus the runs that may have to be skipped. So a poll
        costs the same however many runs are due.
        """
        filters["target"], cursor = self._opener.target.name, None
        while self._setup.has_room():
            room = self._setup.concurrency - len(self._segments)
            limit = min(room + len(self._backoffs), MAX_PAGE)
            page = await self._opener.client.store.find(
                order=order, cursor=cursor, limit=limit, **filters
            )
            for run in page:
                if self._setup.has_room() and not self._is_backing_off(run.checkpoint_id):
                    await self._take_up(run.checkpoint_id)
            if len(page) < limit:
                return
            cursor = page[-1].cursor

    def _is_backing_off(self, id: str) -> bool:
        return id in self._backoffs and self._backoffs[id].until > anyio.current_time()

    async def _take_up(self, checkpoint_id: str) -> None:
        try:
            await self.resume(checkpoint_id, None, {}, automatic=True)
        except (RunConflictError, CheckpointNotFoundError):
            pass  # Another worker was quicker.
        except Exception as error:  # Loading its input runs users' validators.
            self._note_failure(checkpoint_id, self._log_of(checkpoint_id), error, stays_due=True)

    def _note_failure(self, id: str, log: EventLog, error: Exception, stays_due: bool) -> None:
        """Report a failure. `stays_due` says that the next poll would find the run again."""
        log.fail(error)
        logger.error("Run %r failed", id, exc_info=error)
        failures = self._backoffs[id].failures + 1 if id in self._backoffs else 1
        if isinstance(error, CheckpointMismatchError):  # It is left to a worker whose code fits.
            self._backoffs[id] = _Backoff(failures, math.inf)
        elif stays_due:  # Each try may pay for a step whose result cannot be stored.
            delay = backoff(failures, POLL_SECONDS, _LONGEST_BACKOFF)
            self._backoffs[id] = _Backoff(failures, anyio.current_time() + delay)
