"""Following a run that goes on in the background, here or on another machine."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Generic, Protocol

from adk.runner.opener import RunOpener
from adk.runner.options import When
from adk.runner.replay import result_of
from adk.runner.result import Out_co, RunResult, has_settled
from adk.stores.store import RunInfo
from graphflow.base.validate import Duration
from graphflow.journal.log import RunLog
from graphflow.runtime.observe.events import Event
from graphflow.values.delta import Data


class EventReader(Protocol):
    """One reader's place in a run's events, and what workers have told besides."""

    @property
    def expects_more(self) -> bool:
        """Whether a segment has begun whose last event has yet to be read."""

    @property
    def version(self) -> int:
        """Changes with each segment. A stored run's status and time may stay the same."""

    @property
    def blocker(self) -> Exception | None:
        """Why a worker cannot go on with the run. It has left the stored run as it was."""

    async def read(self, *, wait: bool) -> Sequence[Event] | None:
        """The next events, or None if there is no news of any kind.

        With `wait`, wait for news, but not for ever: the run may be changed by a process that
        tells nobody.
        """

    def error_for(self, result: RunResult[object]) -> Exception | None:
        """What to raise in place of this result. A worker knows more than the journal holds."""


OpenReader = Callable[[float], EventReader]
"""Makes a reader of the events whose `seq` is above the given number."""


@dataclass(frozen=True, slots=True)
class Outcome(Generic[Out_co]):
    """The run as it was stored when a handle stopped following it. It may have gone on since."""

    info: RunInfo
    shown_input: Data
    result: RunResult[Out_co]
    """It has settled, unless `error` says why no worker can go on with the run."""
    error: Exception | None = None
    """What `RunHandle.result` raises."""


class RunHandle(Generic[Out_co]):
    """A run as one worker sees it. Dropping the handle does not stop the run."""

    def __init__(self, checkpoint_id: str, opener: RunOpener, open_reader: OpenReader) -> None:
        self.checkpoint_id = checkpoint_id
        self._opener, self.open_reader = opener, open_reader
        self._cached: tuple[object, Outcome[Out_co]] | None = None
        """The state that the run was last seen in, and what was stored then. It saves reads."""

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        """Yield the events whose `seq` is above `after`, until `result` would return.

        A Runner's worker has the events of the segments that it ran itself. A TemporalRunner's has
        those of the whole fleet, for an hour.
        """
        async with aclosing(self.follow(after=after)) as items:
            async for item in items:
                if not isinstance(item, Outcome):
                    yield item

    async def follow(self, *, after: int = 0) -> AsyncGenerator[Event | Outcome[Out_co], None]:
        """Yield what `events` does, and then the outcome that those events led to."""
        reader = self.open_reader(after)
        while not isinstance(news := await self._next(reader), Outcome):
            for event in news:
                yield event
        yield news

    async def result(self) -> RunResult[Out_co]:
        """Wait until the run completes, is cancelled or needs an answer. A failure raises."""
        reader = self.open_reader(math.inf)
        while not isinstance(news := await self._next(reader), Outcome):
            pass
        if news.error is not None:
            raise news.error
        return news.result

    async def read(self) -> RunResult[Out_co]:
        """Where the run stands now, with its open interrupts, even while it is running."""
        return await self._opener.read(self.checkpoint_id)

    async def cancel(self, *, when: When = "now", timeout: Duration | None = None) -> bool:
        """The same as `Runner.cancel`."""
        return await self._opener.client.cancel(self.checkpoint_id, when=when, timeout=timeout)

    async def _next(self, reader: EventReader) -> Sequence[Event] | Outcome[Out_co]:
        """The next events or, once the run has settled and all are read, its outcome.

        The order matters. A segment makes itself known to readers before it can release the run,
        and its last events may come after that. So the store is asked first and the reader second,
        and an outcome stands only if the reader then has nothing, and expects nothing.
        """
        while True:
            outcome = None if reader.expects_more else await self._outcome(reader)
            if (events := await reader.read(wait=outcome is None)) is not None:
                return events
            if outcome is not None and not reader.expects_more:
                return replace(outcome, error=outcome.error or reader.error_for(outcome.result))

    async def _outcome(self, reader: EventReader) -> Outcome[Out_co] | None:
        """The stored run, if it has settled or never will with these workers."""
        version, store = reader.version, self._opener.client.store
        info = await store.info(self.checkpoint_id)
        blocker = None if info.status == "completed" else reader.blocker
        if blocker is None and info.status in ("queued", "running", "crashed"):
            return None
        state = info.status, info.updated_at, version
        if self._cached is None or self._cached[0] != state:
            log = await RunLog.read(store, self.checkpoint_id)
            result = await result_of(store, self._opener.target, log, info.status)
            self._cached = state, Outcome(info, log.shown_input, result)
        outcome = self._cached[1]
        if blocker is not None:
            return replace(outcome, error=blocker)
        return outcome if has_settled(outcome.result) else None
