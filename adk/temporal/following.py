"""Following a run that a worker drives, by reading its feed."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from adk.errors import RunConflictError
from adk.runner.client import RunClient
from adk.runner.lease import withdraw_resume
from adk.runner.replay import result_of
from adk.runner.result import RunResult
from adk.runner.segment import Segment
from adk.runner.target import Target
from adk.temporal.database.feed import MESSAGES_CODEC, ErrorDetails, FeedEntry, StopEntry
from adk.temporal.database.packing import unpack
from adk.temporal.fleet import Fleet
from graphflow.base.concurrency import notes_of
from graphflow.errors import InvalidAnswerError, StepError, StoreError
from graphflow.journal.failures.copies import remote_copy
from graphflow.journal.failures.describing import as_step_error
from graphflow.journal.log import RunLog
from graphflow.journal.records import Failure
from graphflow.runtime.observe.events import Event, RunInterrupted
from graphflow.runtime.observe.feed import EventFeed


class FeedReader:
    """The `EventReader` of a run that any worker of the fleet may be driving."""

    def __init__(self, fleet: Fleet, checkpoint_id: str, after: float = 0) -> None:
        self._fleet, self.checkpoint_id, self._seq = fleet, checkpoint_id, after
        self.version = 0
        """The position of the last entry that has been taken in."""
        self.stop: StopEntry | None = None
        """The last entry, if it says that the run has stopped."""
        self.blocker: Exception | None = None
        """Why no worker can go on with the run, if the last entry says so."""
        self._fetched: deque[tuple[int, FeedEntry]] = deque()
        self._has_caught_up = self._is_mid_segment = self._skips_events = False

    @property
    def expects_more(self) -> bool:
        return self._is_mid_segment or bool(self._fetched) or not self._has_caught_up

    async def read(self, *, wait: bool) -> list[Event] | None:
        """Take in the entries so far and, on later calls, one entry at a time."""
        if not self._has_caught_up:
            return await self.catch_up()
        if not self._fetched:
            feed = self._fleet.feed
            fetch = partial(feed.wait, patience=self._fleet.takeover) if wait else feed.read
            self._fetched.extend(await fetch(self.checkpoint_id, self.version))
        return self._take_in(*self._fetched.popleft()) if self._fetched else None

    async def catch_up(self) -> list[Event]:
        """Take in the entries so far."""
        self._fetched.clear()
        entries = await self._fleet.feed.read(self.checkpoint_id, self.version)
        events = [event for entry in entries for event in self._take_in(*entry)]
        self._has_caught_up = True
        self.blocker = None  # It is old: the code that fits may have been deployed again since.
        return events

    async def skip_to_next_segment(self) -> None:
        """Pass over the entries so far, and any events that the last segment has yet to write."""
        self.version = await self._fleet.feed.last(self.checkpoint_id)
        self._has_caught_up = self._skips_events = True

    def begin_new_run(self) -> None:
        """Spare the first read, for a run that can have no entries yet."""
        self._has_caught_up = True

    def error_for(self, result: RunResult[object]) -> Exception | None:
        if result.error is not None:
            return _raisable(result.error, self.stop.get("error", {}) if self.stop else {})
        if self.stop and "refusal" in self.stop:
            return InvalidAnswerError(self.stop["refusal"])
        return None

    def _take_in(self, position: int, entry: FeedEntry) -> list[Event]:
        earlier_stop = self.stop
        self.version, self.stop, self.blocker = position, None, None
        self._is_mid_segment = "stop" not in entry and "unfit" not in entry
        if "open" in entry:
            self._skips_events = False
        elif "unfit" in entry:
            failure: Failure = {"error": entry["unfit"]}
            if "exception" in entry["error"]:
                failure["exception"] = entry["error"]["exception"]
            self.blocker = _raisable(as_step_error(failure), entry["error"])
        elif "stop" in entry:
            # A worker that is woken for a stopped run posts the same stop again, without details.
            is_repeat = earlier_stop is not None and earlier_stop["stop"] == entry["stop"]
            self.stop = earlier_stop | entry if earlier_stop and is_repeat else entry
        elif not self._skips_events:
            # A batch whose write had an unknown outcome may be there twice.
            new = [unpack(packed) for packed in entry.get("events", ()) if packed[1] > self._seq]
            self._seq = new[-1].seq if new else self._seq
            return new
        return []


class Follower:
    """Waits for a run on behalf of the call that handed it to the fleet.

    It reads the feed as a `RunHandle` does, but cannot be one. A handle tells how the run stands
    now, and waits on through timers and events. A call returns at its own segment's end, whatever
    that waits for and even if a timer has woken the run since. So it goes by the feed's "stop"
    entries, and reads the journal only as far as those say. It also takes back a resume that no
    worker can go on with, which a handle must not do. Where the run has settled, the two agree.
    """

    def __init__(
        self, fleet: Fleet, target: Target, reader: FeedReader, on_event: Callable[[Event], None]
    ) -> None:
        self._fleet, self._target, self._reader, self._on_event = fleet, target, reader, on_event
        self._id = reader.checkpoint_id
        self._min_length = 0
        self.failure: Exception | None = None
        """What `next_stop` last raised because the run itself had failed with it."""

    def ignore_stops_before(self, length: int) -> None:
        """Count only the stops at which the journal has at least this many records."""
        self._min_length = length

    def expect_stop_of(self, segment: Segment) -> None:
        """Count only the stops that come once this segment has been handed over."""
        self.ignore_stops_before(segment.claim.log.next_position + 1)

    async def catch_up(self) -> None:
        """Pass on the events so far, and ignore the stops among them."""
        self._pass_on(await self._reader.catch_up())

    async def next_stop(self) -> RunResult[Any]:
        """Pass on events until the run next stops. A failure raises."""
        reader = self._reader
        while True:
            self._pass_on(await reader.read(wait=True) or [])
            if reader.blocker is not None:
                # If this fails, a worker whose code fits has the run by now, or it is damaged.
                with suppress(RunConflictError, StoreError):
                    await withdraw_resume(self._fleet.retrying_store, self._id)
                raise reader.blocker
            if reader.stop is not None and reader.stop["stop"] >= self._min_length:
                self._min_length = reader.stop["stop"] + 1
                if (result := await self._result_at(reader.stop)) is not None:
                    return result

    async def cancel_run(self, client: RunClient) -> None:
        """Cancel the run for a caller who has stopped waiting, and give it a moment to stop."""
        # However the run then ends, the caller is leaving with an exception of its own.
        with anyio.move_on_after(self._fleet.takeover, shield=True), suppress(Exception):
            if await client.cancel(self._id):
                while (await self.next_stop()).status == "interrupted":
                    pass

    def _pass_on(self, events: list[Event]) -> None:
        for event in events:
            # The caller emits its own RunInterrupted, since with `wait=` it may not return yet.
            if not isinstance(event, RunInterrupted):
                self._on_event(event)

    async def _result_at(self, stop: StopEntry) -> RunResult[Any] | None:
        """The result at a stop, or None if the run has continued as new since."""
        store = self._fleet.retrying_store
        log = await RunLog.read(store, self._id)
        if (length := stop["stop"] - log.offset) <= 0:
            return None
        if length < log.length:
            log = RunLog(self._id, log.raw[:length], decoded=log.records[:length])
        # Only a start that was broken off leaves a run with no "end", and that one is cancelled.
        status = log.end["status"] if log.end else "cancelled"
        result = await result_of(store, self._target, log, status)
        if (error := self._reader.error_for(result)) is not None:
            self.failure = None if result.error is None else error
            raise error
        if "messages" in stop:
            return replace(result, messages=MESSAGES_CODEC.load(stop["messages"]))
        return result


def forward_event(feed: EventFeed, event: Event, address: str) -> None:
    """Send another process's event on, numbered as one of this feed's."""
    feed.emit(lambda seq, address: replace(event, seq=seq, address=address), address)


def _raisable(error: StepError, details: ErrorDetails) -> Exception:
    """A copy of the exception that a worker met, with its notes."""
    copy = remote_copy(error)
    notes_of(copy).extend(details.get("notes", ()))
    return copy
