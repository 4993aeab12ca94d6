"""Writing a segment's events to the feed.

A step that is stored makes no events when it replays. So what it said has to be in the feed before
its commit, or a worker that is killed in between would leave followers with a part of a reply.
"""

from collections.abc import Sequence
from typing import Any

import anyio

from adk.runner.cut_off import ATTEMPT_KINDS, discard_cut_off
from adk.stores.store import Blobs, Ending, Lease, Store
from adk.stores.wrapper import StoreWrapper
from adk.temporal.database.feed import OPEN, TICK, Entries, EventsEntry, FleetFeed
from adk.temporal.database.packing import pack, unpack
from graphflow.base.concurrency import Notifier
from graphflow.errors import UnstorableValueError
from graphflow.journal.log import RunLog
from graphflow.runtime.observe.events import (
    Event,
    StepFailed,
    StepFinished,
    StepPaused,
    StepStarted,
)
from graphflow.runtime.observe.feed import EventFeed

_MAX_BATCH = 5000
_PROGRESS_KINDS = {cls.kind for cls in (StepStarted, StepFinished, StepFailed, StepPaused)}
"""These only repeat what a run's history tells, and are not worth a second commit for each step."""


class EventPublisher:
    """Gathers events, and writes them in batches so that a token costs no commit."""

    def __init__(self, feed: FleetFeed, id: str) -> None:
        self._feed, self._id = feed, id
        self._batch: list[Any] = []
        self._more, self._flushing = Notifier(), anyio.Lock()
        self.events = EventFeed(self._put)
        self.relayed: dict[str, int] = {}
        """For each unfinished child run, the `seq` of its last event that has been passed on."""

    def _put(self, event: Event) -> None:
        self._batch.append(pack(event))
        self._more.notify()

    async def open(self, log: RunLog, lease: Lease, first_seq: int) -> None:
        """Go on from the last segment's events, and discard the text of cut-off model calls."""
        if await self._feed.open_if_empty(lease):
            self.events.skip_to(first_seq)
            return
        opened = await self._feed.last(self._id, OPEN)
        entries = await self._feed.read(self._id, opened) if opened else []
        earlier = _events_in(entries)
        self.events.skip_to(max([first_seq, *(seq for _, seq, *_ in earlier)]))
        batches = (entry for _, entry in reversed(entries) if "relayed" in entry)
        if last_batch := next(batches, None):
            self.relayed.update(last_batch["relayed"])
        await self._feed.post(self._id, OPEN, lease)
        if self.relayed:
            await self._feed.post(self._id, {"relayed": self.relayed}, lease)
        attempts = (unpack(packed) for packed in earlier if packed[0] in ATTEMPT_KINDS)
        discard_cut_off(self.events, attempts, log)

    async def keep_writing(self, lease: Lease) -> None:
        """Write until cancelled, or until the lease is void."""
        while True:
            if not self._batch:
                await self._more.wait()
            await anyio.sleep(TICK)
            if not await self.flush(lease):
                return

    async def flush_content(self, lease: Lease) -> None:
        """Write what has gathered, unless all of it only tells of progress."""
        if any(packed[0] not in _PROGRESS_KINDS for packed in self._batch):
            await self.flush(lease)

    async def flush(self, lease: Lease | None = None) -> bool:
        """Write what has gathered. Return False if the lease is void."""
        async with self._flushing:
            return await self._write(len(self._batch), lease)

    async def _write(self, count: int, lease: Lease | None) -> bool:
        """Write this many events and no later ones, or a busy stream would hold up a commit."""
        limit = _MAX_BATCH
        while batch := self._batch[: min(limit, count)]:
            try:
                entry: EventsEntry = {"events": batch, "relayed": self.relayed}
                if not await self._feed.post(self._id, entry, lease):
                    return False
            except UnstorableValueError:  # The batch is too large, so try half of it.
                if limit := len(batch) // 2:
                    continue
                limit = _MAX_BATCH  # One event that is larger than a record is left out.
            del self._batch[: len(batch)]
            count -= len(batch)
        return True


class PublishingStore(StoreWrapper):
    """The store of one segment, which writes that segment's events ahead of its records."""

    def __init__(self, store: Store, publisher: EventPublisher) -> None:
        self._store, self._publisher = store, publisher
        super().__init__(store)

    async def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        """As in `Store`."""
        await self._publisher.flush_content(lease)
        await self._store.append(lease, start, records, ending, blobs)

    async def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        """As in `Store`."""
        await self._publisher.flush_content(lease)
        await self._store.replace(lease, start, records, inbox_start, blobs)


def _events_in(entries: Entries) -> list[Any]:
    return [event for _, entry in entries if "events" in entry for event in entry["events"]]
