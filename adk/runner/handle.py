"""Following a run that goes on in the background."""

from bisect import bisect_right
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Generic

import anyio

from adk.runner.control import POLL_SECONDS
from adk.runner.options import When
from adk.runner.result import Out_co, RunResult
from adk.runner.segment import Segment
from graphflow.base.concurrency import Notifier
from graphflow.base.validate import Duration
from graphflow.errors import CheckpointMismatchError
from graphflow.runtime.observe.events import Event
from graphflow.runtime.observe.feed import EventFeed

if TYPE_CHECKING:
    from adk.runner.runner import Runner

MAX_EVENTS = 100_000
"""How many of a run's latest events a worker keeps, at least."""


class EventLog:
    """Keeps a run's events for any number of readers, and never holds the run up."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.news = Notifier()

    def put(self, event: Event) -> None:
        """Add an event."""
        self.events.append(event)
        if len(self.events) >= 2 * MAX_EVENTS:
            del self.events[:MAX_EVENTS]
        self.news.notify()

    def after(self, seq: int) -> list[Event]:
        """The events that follow the one with this number."""
        return self.events[bisect_right(self.events, seq, key=lambda event: event.seq) :]


class RunHandle(Generic[Out_co]):
    """A run as one worker sees it. Dropping the handle does not stop the run."""

    def __init__(self, runner: "Runner[Out_co]", checkpoint_id: str) -> None:
        self.checkpoint_id = checkpoint_id
        self._runner = runner
        self._log = EventLog()
        self._feed = EventFeed(self._log.put)
        self._segment: Segment | None = None
        self._failure: Exception | None = None
        self._last: tuple[Any, RunResult[Out_co]] | None = None
        """The last result, and the version of the stored run that it is good for."""

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        """Yield the events whose `seq` is above `after`, until `result` would return.

        Only the stretches that this worker ran have events.
        """
        while True:
            settled = self._segment is None and await self._settled() is not None
            while fresh := self._log.after(after):
                for event in fresh:
                    yield event
                after = fresh[-1].seq
            if settled and self._segment is None:
                return
            await self._news()

    async def result(self) -> RunResult[Out_co]:
        """Wait until the run completes, is cancelled or needs an answer. A failure raises."""
        while self._segment is not None or (result := await self._settled()) is None:
            await self._news()
        if isinstance(result, Exception):
            raise result
        return result

    async def cancel(self, *, when: When = "now", timeout: Duration | None = None) -> bool:
        """The same as `Runner.cancel`."""
        return await self._runner.cancel(self.checkpoint_id, when=when, timeout=timeout)

    async def _news(self) -> None:
        # While it is not running here, another process may be at it.
        with anyio.move_on_after(POLL_SECONDS if self._segment is None else None):
            await self._log.news.wait()

    async def _settled(self) -> RunResult[Out_co] | Exception | None:
        info = await self._runner.store.info(self.checkpoint_id)
        if isinstance(self._failure, CheckpointMismatchError) and info.status != "completed":
            return self._failure  # It leaves the stored run as it was.
        if info.status in ("queued", "running", "crashed"):
            return None
        if self._last is None or self._last[0] != (info.status, info.updated_at):
            self._last = (info.status, info.updated_at), await self._runner.read(self.checkpoint_id)
        result = self._last[1]
        if result.error is not None:
            return self._failure or result.error
        waits = result.status in ("queued", "running", "crashed") or (
            result.status == "interrupted" and not result.needs_an_answer
        )
        return None if waits else result
