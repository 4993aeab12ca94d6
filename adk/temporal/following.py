"""Waiting, as a client, for a run that a worker drives."""

from dataclasses import replace
from typing import Any

from adk.errors import RunConflictError
from adk.runner.claim import claiming
from adk.runner.conversation import Conversation
from adk.runner.replay import stored_result
from adk.runner.result import RunResult
from adk.runner.target import Target
from adk.temporal.database.packing import unpack
from adk.temporal.errors import Record, revived, unfit_error
from adk.temporal.fleet import Fleet
from graphflow.errors import InvalidAnswerError, StoreError
from graphflow.journal.interrupts import first_wake
from graphflow.journal.log import RunLog
from graphflow.messages.message import Message
from graphflow.runtime.observe.events import RunInterrupted
from graphflow.runtime.observe.feed import EventFeed
from graphflow.values.codec import codec_for

MESSAGES = codec_for(list[Message])


class Follower:
    """Reads one run's feed, and passes its events on."""

    def __init__(self, fleet: Fleet, target: Target, id: str, events: EventFeed | None) -> None:
        self._fleet, self._target, self.id, self._events = fleet, target, id, events
        self._position = self._seq = 0
        self._length = 0
        """Stops at a shorter journal than this are old news."""
        self._in_time = False
        """The events that come now are of a segment that it was asked to follow."""

    async def begin(self, length: int) -> None:
        """Skip the entries so far, and any events that the last segment has yet to write."""
        self._position, self._length = await self._fleet.feed.last(self.id), length

    async def stop(self) -> RunResult[Any]:
        """Wait until the run next stops. A failure raises."""
        while True:
            for position, entry in await self._fleet.news(self.id, self._position):
                self._position = position
                self._pass_on(entry)
                if "unfit" in entry:
                    await self._withdraw()
                    raise unfit_error(entry)
                if entry.get("stop", -1) >= self._length:
                    self._length = entry["stop"] + 1
                    return await self._result(entry)

    def _pass_on(self, entry: Record) -> None:
        self._in_time = self._in_time or "open" in entry
        if self._events is not None and self._in_time:
            for event, (seq, *fields) in map(unpack, entry.get("events", ())):
                # A batch whose write had an unknown outcome may be there twice.
                if seq > self._seq and event is not RunInterrupted:
                    self._seq = seq
                    self._events.emit(event, *fields)

    async def _result(self, entry: Record) -> RunResult[Any]:
        store = self._fleet.store
        # A timer may have woken the run since, so look no further than this stop.
        stored = RunLog(self.id, (await store.read(self.id))[: entry["stop"]])
        conversation = await Conversation.of(store, stored)
        status = (
            stored.end["status"] if stored.end else "cancelled"
        )  # As a start that was broken off leaves it.
        result = stored_result(self._target, stored, conversation, status)
        if result.error is not None:
            raise revived(result.error, entry.get("error", {}))
        if "refusal" in entry:
            raise InvalidAnswerError(entry["refusal"])
        if "messages" in entry:
            return replace(result, messages=MESSAGES.load(entry["messages"]))
        return result

    async def _withdraw(self) -> None:
        """Put a run that the workers' code does not fit back to how it was before this resume."""
        try:
            async with claiming(self._fleet.store, self.id) as claim:
                before, last = claim.stored.records[-2:][0], claim.stored.records[-1]
                if before["type"] == "end" and last["type"] == "end" and last["status"] == "queued":
                    fields: Any = {k: v for k, v in before.items() if k != "type"}
                    paused = before["status"] == "interrupted"
                    wake_at = first_wake(claim.stored.open_interrupts.values()) if paused else None
                    await claim.end(**fields, wake_at=wake_at)
                else:
                    await claim.undo()
        except (RunConflictError, StoreError):
            pass  # A worker whose code fits has it by now, or it is damaged.
