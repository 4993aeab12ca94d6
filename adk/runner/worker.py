"""The worker: it runs segments in the background, and drains them when it shuts down."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, Generic, NamedTuple, Protocol, Unpack
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from adk.runner.erasure import watch_erasures
from adk.runner.handle import OpenReader, RunHandle
from adk.runner.opener import RunOpener
from adk.runner.options import ResumeOptions, RunOptions, StartOptions
from adk.runner.result import Out_co
from adk.runner.segment import Segment
from graphflow.base.concurrency import Notifier, task_group
from graphflow.base.validate import Duration, check_counts, checked_id, checked_seconds
from graphflow.errors import UsageError


class RunningSegments:
    """The segments that one worker is driving."""

    def __init__(self) -> None:
        self._segments: set[Segment] = set()
        self._shrunk = Notifier()
        self.is_closing = False
        """The worker is shutting down. Whoever adds a segment now has to stop it too."""

    def __len__(self) -> int:
        return len(self._segments)

    def __contains__(self, segment: Segment) -> bool:
        return segment in self._segments

    @property
    def awake(self) -> int:
        """How many are not in a short sleep, which ends in a pause if their place is needed."""
        return sum(not segment.is_asleep for segment in self._segments)

    def add(self, segment: Segment) -> None:
        """Count a segment from before it is driven."""
        self._segments.add(segment)

    def remove(self, segment: Segment) -> None:
        """Stop counting a segment that has released its run."""
        self._segments.remove(segment)
        self._shrunk.notify()

    async def drain(self, seconds: float) -> None:
        """Give the segments half of the time to end, and the other half to reach a safe point."""
        self.is_closing = True
        with anyio.move_on_after(seconds / 2):
            while self._segments:
                await self._shrunk.wait()
        for segment in self._segments:
            segment.keeper.stop("after_model", seconds / 2)
            segment.keeper.stop("after_tools")

    def stop_now(self) -> None:
        """Stop the segments where they stand."""
        self.is_closing = True
        for segment in self._segments:
            segment.keeper.stop()


class WorkerSetup(NamedTuple):
    """What a worker gives its dispatcher."""

    defaults: RunOptions
    """The `deps` and `callbacks` of the segments that it drives."""
    concurrency: int
    drain: float
    segments: RunningSegments
    tasks: TaskGroup
    """The worker's block does not end before these have."""

    def has_room(self) -> bool:
        """Whether the worker would take up another run."""
        return len(self.segments) < self.concurrency and not self.segments.is_closing


class Dispatcher(Protocol):
    """The part of a worker that depends on its executor: how runs get to it, and events from it."""

    async def start(self, value: Any, options: StartOptions) -> str:
        """Store a new run and set it going. Return its id."""

    async def resume(
        self, checkpoint_id: str, answers: Mapping[str, Any] | None, options: ResumeOptions
    ) -> None:
        """Set a stored run going, and return once the answers are stored."""

    def events_of(self, checkpoint_id: str) -> OpenReader:
        """Access to a run's events. While someone holds it, no events are dropped as unwanted."""

    def keep_events(self, runs: int) -> None:
        """Keep the events of this many stopped runs, though nobody holds on to them."""

    async def forget_deleted(self) -> None:
        """Drop the events that it keeps of runs which have been deleted."""

    async def find_work(self) -> None:
        """Until cancelled, see to it that runs which are due, queued or crashed go on."""

    def close(self) -> None:
        """Take no further runs. It may be called twice."""


class Worker(Generic[Out_co]):
    """Made by `Runner.worker()`. Any number of workers can share a store."""

    def __init__(
        self, opener: RunOpener, dispatcher: Dispatcher, segments: RunningSegments
    ) -> None:
        self._opener, self._dispatcher, self._segments = opener, dispatcher, segments
        self._handles: WeakValueDictionary[str, RunHandle[Out_co]] = WeakValueDictionary()

    @property
    def running(self) -> int:
        """How many runs it is driving, apart from those in a short sleep."""
        return self._segments.awake

    async def start(self, value: Any = None, **options: Unpack[StartOptions]) -> RunHandle[Out_co]:
        """Store a new run, and return while it goes on."""
        self._refuse_if_closing()
        checkpoint_id = await self._dispatcher.start(value, options)
        self._handles.pop(checkpoint_id, None)  # A deleted run may have had this id.
        return self.handle(checkpoint_id)

    async def resume(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> RunHandle[Out_co]:
        """Set a run going, unless it is, and return once the answers are stored."""
        self._refuse_if_closing()
        handle = self.handle(checkpoint_id)
        await self._dispatcher.resume(checkpoint_id, answers, options)
        return handle

    def handle(self, checkpoint_id: str) -> RunHandle[Out_co]:
        """The handle of any stored run."""
        if (handle := self._handles.get(checked_id(checkpoint_id))) is None:
            events = self._dispatcher.events_of(checkpoint_id)
            handle = self._handles[checkpoint_id] = RunHandle(checkpoint_id, self._opener, events)
        return handle

    def keep_events(self, runs: int) -> None:
        """Keep the events of this many stopped runs whose handles nobody holds. 100 by default."""
        check_counts(0, runs=runs)
        self._dispatcher.keep_events(runs)

    def _refuse_if_closing(self) -> None:
        if self._segments.is_closing:
            raise UsageError("This worker has shut down. Use it inside its `async with` block.")


@asynccontextmanager
async def working(
    opener: RunOpener,
    open_dispatcher: Callable[[WorkerSetup], Awaitable[Dispatcher]],
    defaults: RunOptions,
    concurrency: int,
    drain: Duration,
) -> AsyncIterator[Worker[Any]]:
    """Keep a worker going for as long as the block lasts. If the block fails, nothing drains."""
    check_counts(concurrency=concurrency)
    opener.target.check_node_paths(defaults)
    drain, segments = checked_seconds(drain, "drain="), RunningSegments()
    async with task_group() as tasks:
        setup = WorkerSetup(defaults, concurrency, drain, segments, tasks)
        dispatcher = await open_dispatcher(setup)
        try:
            async with task_group() as finding:
                finding.start_soon(dispatcher.find_work)
                store, clock = opener.client.store, opener.client.clock
                finding.start_soon(watch_erasures, store, clock, dispatcher.forget_deleted)
                yield Worker(opener, dispatcher, segments)
                finding.cancel_scope.cancel()
            dispatcher.close()
            await segments.drain(drain)
        except BaseException:
            dispatcher.close()
            segments.stop_now()
            raise
