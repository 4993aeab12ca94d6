"""The worker: it owns runs in the background, and takes up those that are due or orphaned."""

import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Generic, Unpack
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.control import POLL_SECONDS
from adk.runner.handle import RunHandle
from adk.runner.options import ResumeOptions, RunOptions, StartOptions
from adk.runner.result import Out_co
from adk.runner.segment import Segment
from adk.stores.store import RunInfo
from graphflow.base.concurrency import Notifier, task_group
from graphflow.base.validate import Duration, check_counts, checked_id, checked_seconds
from graphflow.errors import (
    CheckpointMismatchError,
    DefinitionError,
    InvalidAnswerError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from adk.runner.runner import Runner

logger = logging.getLogger("graphflow")

_RECENT = 100
"""For how many stopped runs the events are kept, though nobody holds their handles."""
_LONGEST_DELAY = 300  # seconds


class Worker(Generic[Out_co]):
    """Made by `Runner.worker()`. Any number of workers can share a store."""

    def __init__(self, runner: "Runner[Out_co]", group: TaskGroup, defaults: RunOptions) -> None:
        self._runner, self._group, self._defaults = runner, group, defaults
        self._handles: WeakValueDictionary[str, RunHandle[Out_co]] = WeakValueDictionary()
        self._recent: deque[RunHandle[Out_co]] = deque(maxlen=_RECENT)
        self._segments: set[Segment] = set()
        self._shelved: dict[str, tuple[float, float]] = {}
        """For the runs that stay due though they failed here: when to try again, and the delay."""
        self._idle = Notifier()
        self._closing = False

    @property
    def running(self) -> int:
        """How many runs it is at."""
        return len(self._segments)

    async def start(self, value: Any = None, **options: Unpack[StartOptions]) -> RunHandle[Out_co]:
        """Store a new run, and return while it goes on."""
        self._refuse_if_closing()
        handle = RunHandle(self._runner, "")
        segment = await self._runner._start(value, {**self._defaults, **options}, handle._feed)
        handle.checkpoint_id = segment.checkpoint_id
        self._handles[handle.checkpoint_id] = handle
        await self._launch(handle, segment)
        return handle

    async def resume(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> RunHandle[Out_co]:
        """Claim a run, and return once the answers are stored, while it goes on."""
        self._refuse_if_closing()
        return await self._take_up(checkpoint_id, answers, options, by_itself=False)

    def handle(self, checkpoint_id: str) -> RunHandle[Out_co]:
        """The handle of any stored run."""
        new = RunHandle(self._runner, checked_id(checkpoint_id))
        return self._handles.setdefault(checkpoint_id, new)

    def keep_events(self, runs: int) -> None:
        """Keep the events of this many stopped runs whose handles nobody holds. 100 by default."""
        check_counts(0, runs=runs)
        self._recent = deque(self._recent, maxlen=runs)

    async def _take_up(
        self, id: str, answers: Mapping[str, Any] | None, options: ResumeOptions, *, by_itself: bool
    ) -> RunHandle[Out_co]:
        handle = self.handle(id)
        opened = await self._runner._reopen(
            id, answers, {**self._defaults, **options}, handle._feed, by_itself=by_itself
        )
        if isinstance(opened, Segment):
            handle._feed.skip_to(opened.first_seq())
            await self._launch(handle, opened)
            while not opened.answers.are_stored and opened in self._segments:
                await opened.answers.stored.wait()
            if not opened.answers.are_stored and handle._failure is not None:
                raise handle._failure
        return handle

    async def _launch(self, handle: RunHandle[Out_co], segment: Segment) -> None:
        handle._segment, handle._failure, handle._last = segment, None, None
        self._segments.add(segment)
        if not self._closing:
            self._group.start_soon(self._drive, handle, segment)
            return
        # It shut down while the run was being claimed. Answers have to be stored all the same.
        segment.control.stop("now" if segment.answers.are_stored else "after_model")
        await self._drive(handle, segment)

    async def _drive(self, handle: RunHandle[Out_co], segment: Segment) -> None:
        segment.hands_over = True
        try:
            await self._runner._drive(segment)
            self._shelved.pop(handle.checkpoint_id, None)
        except InvalidAnswerError as error:
            handle._failure = error  # For `resume` to raise.
        except Exception as error:
            self._note_failure(handle, error, stays_due=isinstance(error, StoreError))
        finally:
            if handle._segment is segment:
                handle._segment = None
            self._segments.discard(segment)
            self._recent.append(handle)
            handle._log.news.notify()
            segment.answers.stored.notify()
            self._idle.notify()

    async def _adopt(self, concurrency: int) -> None:
        while True:
            try:
                for run in await self._waiting_runs():
                    if self.running < concurrency:
                        await self._try(run.checkpoint_id)
            except StoreError as error:
                logger.warning("A worker cannot read its store, and will try again: %s", error)
                await anyio.sleep(10 * POLL_SECONDS)
            await anyio.sleep(POLL_SECONDS)

    async def _waiting_runs(self) -> list[RunInfo]:
        store, limit = self._runner.store, 1000 + len(self._shelved)
        target, now = self._runner.target.name, self._runner._clock()
        due = await store.find(statuses=["interrupted"], target=target, wake_by=now, limit=limit)
        crashed = await store.find(statuses=["queued", "crashed"], target=target, limit=limit)
        later = {id for id, (until, _) in self._shelved.items() if until > anyio.current_time()}
        return [run for run in reversed(due + crashed) if run.checkpoint_id not in later]

    async def _try(self, id: str) -> None:
        try:
            await self._take_up(id, None, {}, by_itself=True)
        except (RunConflictError, CheckpointNotFoundError):
            pass  # Another worker was quicker.
        except Exception as error:  # Loading its input runs users' validators.
            self._note_failure(self.handle(id), error, stays_due=True)

    def _note_failure(
        self, handle: RunHandle[Out_co], error: Exception, *, stays_due: bool
    ) -> None:
        handle._failure, id = error, handle.checkpoint_id
        logger.error("Run %r failed", id, exc_info=error)
        if isinstance(error, CheckpointMismatchError):
            self._shelved[id] = math.inf, math.inf  # It is for a worker whose code fits it.
        elif stays_due:  # Each try may pay for a step that cannot be stored.
            delay = min(2 * self._shelved.get(id, (0, POLL_SECONDS / 2))[1], _LONGEST_DELAY)
            self._shelved[id] = anyio.current_time() + delay, delay

    async def _drain(self, patience: float) -> None:
        """Let the runs finish, then stop them at a safe point, and at last where they stand."""
        self._closing = True
        with anyio.move_on_after(patience / 2):
            while self._segments:
                await self._idle.wait()
        for segment in self._segments:
            segment.control.stop("after_model", patience / 2)
            segment.control.stop("after_tools")

    def _refuse_if_closing(self) -> None:
        if self._closing:
            raise UsageError("This worker has shut down. Use it inside its `async with` block.")


def checked_settings(
    runner: "Runner[Any]", defaults: RunOptions, concurrency: int, drain: Duration
) -> float:
    """Refuse a worker's bad options, and return `drain` in seconds."""
    if concurrency < 1:
        raise DefinitionError("concurrency= must be at least 1.")
    runner.target.check_aimed(defaults)
    return checked_seconds(drain, "drain=")


@asynccontextmanager
async def working(
    runner: "Runner[Any]", defaults: RunOptions, concurrency: int, drain: Duration
) -> AsyncIterator[Worker[Any]]:
    """Keep a worker going for as long as the block lasts."""
    patience = checked_settings(runner, defaults, concurrency, drain)
    async with task_group() as runs:
        worker = Worker(runner, runs, defaults)
        try:
            async with task_group() as adopting:
                adopting.start_soon(worker._adopt, concurrency)
                yield worker
                adopting.cancel_scope.cancel()
            await worker._drain(patience)
        finally:
            worker._closing = True
