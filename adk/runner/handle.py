"""Following a run that goes on in the background, here or on another machine."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Generic, Protocol

from adk.runner.opener import RunOpener
from adk.runner.options import When
from adk.runner.result import Out_co, RunResult, has_settled
from graphflow.base.validate import Duration
from graphflow.runtime.observe.events import Event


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


class RunHandle(Generic[Out_co]):
    """A run as one worker sees it. Dropping the handle does not stop the run."""

    def __init__(self, checkpoint_id: str, opener: RunOpener, open_reader: OpenReader) -> None:
        self.checkpoint_id = checkpoint_id
        self._opener, self._open_reader = opener, open_reader
        self._cached: tuple[object, RunResult[Out_co]] | None = None
        """The state that the run was last seen in, and its result then. It saves many reads."""

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        """Yield the events whose `seq` is above `after`, until `result` would return.

        A Runner's worker has the events of the segments that it ran itself. A TemporalRunner's has
        those of the whole fleet, for an hour.
        """
        reader = self._open_reader(after)
        while not isinstance(news := await self._next(reader), RunResult | Exception):
            for event in news:
                yield event

    async def result(self) -> RunResult[Out_co]:
        """Wait until the run completes, is cancelled or needs an answer. A failure raises."""
        reader = self._open_reader(math.inf)
        while not isinstance(news := await self._next(reader), RunResult | Exception):
            pass
        if isinstance(news, Exception):
            raise news
        return news

    async def cancel(self, *, when: When = "now", timeout: Duration | None = None) -> bool:
        """The same as `Runner.cancel`."""
        return await self._opener.client.cancel(self.checkpoint_id, when=when, timeout=timeout)

    async def _next(self, reader: EventReader) -> Sequence[Event] | RunResult[Out_co] | Exception:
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
                if isinstance(outcome, Exception):
                    return outcome
                return reader.error_for(outcome) or outcome

    async def _outcome(self, reader: EventReader) -> RunResult[Out_co] | Exception | None:
        """The stored run's result if it has settled, or why it never will with these workers."""
        version = reader.version
        run = await self._opener.client.store.info(self.checkpoint_id)
        if reader.blocker is not None and run.status != "completed":
            return reader.blocker
        if run.status in ("queued", "running", "crashed"):
            return None
        state = run.status, run.updated_at, version
        if self._cached is None or self._cached[0] != state:
            self._cached = state, await self._opener.read(self.checkpoint_id)
        result = self._cached[1]
        return result if has_settled(result) else None
