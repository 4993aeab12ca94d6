"""Writing a segment's events to the feed."""

from typing import Any

import anyio

from adk.stores.store import Lease
from adk.temporal.database.feed import TICK, Entries, EventsEntry, FleetFeed, OpenEntry
from adk.temporal.database.packing import pack
from graphflow.base.concurrency import Notifier
from graphflow.errors import UnstorableValueError
from graphflow.journal.address import is_within
from graphflow.journal.log import RunLog
from graphflow.runtime.observe.events import AttemptDiscarded, Event, ReasoningDelta, TextDelta
from graphflow.runtime.observe.feed import EventFeed

_MAX_BATCH = 5000
_OPEN: OpenEntry = {"open": True}


class EventPublisher:
    """Gathers events, and writes them in batches so that a token costs no commit."""

    def __init__(self, feed: FleetFeed, id: str) -> None:
        self._feed, self._id = feed, id
        self._batch: list[Any] = []
        self._more = Notifier()
        self.events = EventFeed(self._put)
        self.relayed: dict[str, int] = {}
        """For each unfinished child run, the `seq` of its last event that has been passed on."""

    def _put(self, event: Event) -> None:
        self._batch.append(pack(event))
        self._more.notify()

    async def open(self, log: RunLog, lease: Lease, first_seq: int) -> None:
        """Go on from the last segment's events, and discard the text of cut-off model calls."""
        opened = await self._feed.last(self._id, _OPEN)
        entries = await self._feed.read(self._id, opened) if opened else []
        earlier = _events_in(entries)
        self.events.skip_to(max([first_seq, *(seq for _, seq, *_ in earlier)]))
        batches = (entry for _, entry in reversed(entries) if "relayed" in entry)
        if last_batch := next(batches, None):
            self.relayed.update(last_batch["relayed"])
        await self._feed.post(self._id, _OPEN, lease)
        if self.relayed:
            await self._feed.post(self._id, {"relayed": self.relayed}, lease)
        for attempt_id, address in _cut_off(earlier, log).items():
            self.events.emit(AttemptDiscarded, address, attempt_id)

    async def keep_writing(self, lease: Lease) -> None:
        """Write until cancelled, or until the lease is void."""
        while True:
            if not self._batch:
                await self._more.wait()
            await anyio.sleep(TICK)
            if not await self.flush(lease):
                return

    async def flush(self, lease: Lease | None = None) -> bool:
        """Write what has gathered. Return False if the lease is void."""
        limit = _MAX_BATCH
        while batch := self._batch[:limit]:
            try:
                entry: EventsEntry = {"events": batch, "relayed": self.relayed}
                if not await self._feed.post(self._id, entry, lease):
                    return False
            except UnstorableValueError:  # The batch is too large, so try half of it.
                if limit := len(batch) // 2:
                    continue
                limit = _MAX_BATCH  # One event that is larger than a record is left out.
            del self._batch[: len(batch)]
        return True


def _events_in(entries: Entries) -> list[Any]:
    return [event for _, entry in entries if "events" in entry for event in entry["events"]]


def _cut_off(events: list[Any], log: RunLog) -> dict[str, str]:
    """The addresses, by attempt id, of the replies that were streamed and never stored."""
    attempts: dict[str, str] = {}
    for kind, _, address, *fields in events:
        if kind in (TextDelta.kind, ReasoningDelta.kind):
            attempts[fields[-1]] = address
        elif kind == AttemptDiscarded.kind:
            attempts.pop(fields[-1], None)
    # A child run stores its own replies, and discards its own.
    done = log.returned_addresses() | log.placed_addresses()
    return {
        id: address
        for id, address in attempts.items()
        if address not in done and not any(is_within(address, step) for step in done)
    }
