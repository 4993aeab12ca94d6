"""The events that a worker keeps in memory of the runs that it drives."""

from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import Any
from weakref import ref

import anyio

from adk.runner.keeper import POLL_SECONDS
from adk.runner.result import RunResult
from adk.runner.segment import Segment
from graphflow.base.concurrency import Notifier
from graphflow.errors import CheckpointMismatchError
from graphflow.messages.message import Message
from graphflow.runtime.observe.events import Event
from graphflow.runtime.observe.feed import EventFeed
from graphflow.values.parts import size_of

MAX_EVENTS = 100_000
"""How many of a run's latest events a worker keeps, at least, unless they pass the next limit."""
MAX_EVENT_BYTES = 64 * 1024 * 1024
"""The limit for the events of one run, and for those of all the runs that have stopped."""
_EVENT_BYTES = 250  # Without the values in it.
_KEPT_RUNS = 100
_KEPT_TRACEBACKS = 5
"""A traceback holds all the variables of a run's code, whose size cannot be told."""


class _LatestEvents:
    """Drops the older half of its events whenever they reach twice a limit."""

    def __init__(self, changed: Notifier) -> None:
        self.events: list[Event] = []
        self.size = 0
        self._sizes: list[int] = []
        self._changed = changed

    def append(self, event: Event) -> None:
        self.events.append(event)
        self._sizes.append(size := _size_of(event))
        self.size += size
        if len(self.events) >= 2 * MAX_EVENTS or self.size >= 2 * MAX_EVENT_BYTES:
            totals = accumulate(self._sizes[: -MAX_EVENTS - 1 : -1])
            self.keep_last(max(1, sum(total <= MAX_EVENT_BYTES for total in totals)))
        self._changed.notify()

    def keep_last(self, count: int) -> None:
        dropped = len(self.events) - count
        del self.events[:dropped], self._sizes[:dropped]
        self.size = sum(self._sizes)


class EventLog:
    """What one worker knows of one run. It serves any number of readers, and never holds it up."""

    def __init__(self) -> None:
        self.changed = Notifier()
        self._latest = _LatestEvents(self.changed)
        self.segment: Segment | None = None
        """The one that is running here."""
        self.segments_begun = 0
        self.failure: Exception | None = None
        """What the last try at the run raised."""
        # The feed does not hold this log, so that a log is freed as soon as it is dropped.
        self.feed = EventFeed(self._latest.append)

    @property
    def size(self) -> int:
        """Roughly how many bytes its events take."""
        return self._latest.size

    def after(self, seq: float) -> list[Event]:
        """The events that follow the one with this number."""
        events = self._latest.events
        return events[bisect_right(events, seq, key=lambda event: event.seq) :]

    def begin(self, segment: Segment) -> None:
        """Note that a segment is about to run."""
        self.segment, self.failure = segment, None
        self.segments_begun += 1

    def fail(self, error: Exception) -> None:
        """Note what a segment, or the try to open one, has raised."""
        self.failure = error

    def clear(self) -> None:
        """Drop all that the run has said, since it has been deleted."""
        self._latest.keep_last(0)
        self.failure = None

    def end(self, segment: Segment) -> None:
        """Note that a segment is over. It released its run earlier, so the next may have begun."""
        if self.segment is segment:
            self.segment = None
        self.changed.notify()


class KeptLogs:
    """The logs of the runs that stopped last, within a limit of count and of size."""

    def __init__(self) -> None:
        self.max_count = _KEPT_RUNS
        self._sizes: dict[EventLog, int] = {}
        self._size = 0
        self._failed: deque[ref[EventLog]] = deque()

    def keep(self, log: EventLog) -> None:
        """Hold on to a log. The very last one is kept however large it is."""
        self._size += log.size - self._sizes.pop(log, 0)
        self._sizes[log] = log.size
        if log.failure is not None and ref(log) not in self._failed:
            self._failed.append(ref(log))
            if len(self._failed) > _KEPT_TRACEBACKS and (oldest := self._failed.popleft()()):
                _drop_tracebacks(oldest.failure)
        self.trim()

    def trim(self) -> None:
        """Let go of the oldest logs, until the rest are within the limits."""
        sizes = self._sizes
        while len(sizes) > self.max_count or (len(sizes) > 1 and self._size > MAX_EVENT_BYTES):
            self._size -= sizes.pop(next(iter(sizes)))


def _drop_tracebacks(failure: BaseException | None) -> None:
    """Let go of the frames of an exception and its causes. The worker has logged them."""
    pending = [failure]
    while pending:
        if (error := pending.pop()) is not None and error.__traceback__ is not None:
            error.__traceback__ = None
            pending += error.__cause__, error.__context__
            pending += error.exceptions if isinstance(error, BaseExceptionGroup) else ()


def _size_of(event: Event) -> int:
    if event.kind == "step_started":
        return _EVENT_BYTES
    if event.kind == "text_delta" or event.kind == "reasoning_delta":
        return _EVENT_BYTES + len(event.text)
    if event.kind == "step_finished":
        return _EVENT_BYTES + _size_of_value(event.output)
    if event.kind == "reply" or event.kind == "tool_result":
        return _EVENT_BYTES + _size_of_value(event.message)
    if event.kind == "tool_call":
        return _EVENT_BYTES + size_of(event.call.arguments)
    return _EVENT_BYTES + size_of(event)


def _size_of_value(value: Any) -> int:
    if type(value) is not Message:  # Every turn of an agent has several, with mostly empty fields.
        return size_of(value)
    arguments = (call.arguments for call in value.tool_calls)
    rest = value.attachments, value.hosted_results, value.metadata, value.provider_data, *arguments
    return len(value.text) + len(value.reasoning) + sum(map(size_of, filter(None, rest)))


class EventLogReader:
    """The `EventReader` of a run that this worker may be driving."""

    def __init__(self, log: EventLog, after: float) -> None:
        self._log, self._seq = log, after

    @property
    def expects_more(self) -> bool:
        return self._log.segment is not None

    @property
    def version(self) -> int:
        return self._log.segments_begun

    @property
    def blocker(self) -> Exception | None:
        failure = self._log.failure
        return failure if isinstance(failure, CheckpointMismatchError) else None

    async def read(self, *, wait: bool) -> list[Event] | None:
        if events := self._log.after(self._seq):
            self._seq = events[-1].seq
            return events
        if wait:  # While the run is not running here, another process may be driving it.
            with anyio.move_on_after(None if self.expects_more else POLL_SECONDS):
                await self._log.changed.wait()
        return None

    def error_for(self, result: RunResult[object]) -> Exception | None:
        failure = self._log.failure  # An exception may be falsy, as one with a length is.
        return result.error if result.error is None or failure is None else failure
