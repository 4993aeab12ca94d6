"""The feed: how a run's events and stops get from its worker to a client on any machine.

A run's entries are kept for an hour. Their keys are stored, so none may be renamed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, final

import anyio
from anyio.lowlevel import RunVar

from adk.stores.postgres.blobs import ADD_BLOBS, blob_params
from adk.stores.store import Lease
from adk.temporal.database.retry import retry_store_call
from adk.temporal.database.tables import FleetTables
from graphflow.journal.blobs import BlobSource, LongTexts, digests_in
from graphflow.journal.framing import decode, encode
from graphflow.journal.records import ExceptionData
from graphflow.messages.message import Message
from graphflow.values.codec import codec_for
from graphflow.values.delta import Data


@final
class OpenEntry(TypedDict):
    """A segment has begun."""

    open: bool


@final
class EventsEntry(TypedDict):
    """A batch of a segment's events, as `pack` makes them."""

    events: NotRequired[list[list[Any]]]
    relayed: dict[str, int]
    """For each unfinished child run, the `seq` of its last event that has been passed on."""


class ErrorDetails(TypedDict, total=False):
    """What the journal lacks of an exception."""

    notes: list[str]
    exception: ExceptionData


@final
class StopEntry(TypedDict):
    """The run has stopped. Besides `stop`, this holds what the journal lacks."""

    stop: int
    """The length of the journal at that point."""
    error: NotRequired[ErrorDetails]
    refusal: NotRequired[str]
    """Why an interrupt did not take its answer."""
    messages: NotRequired[Data]
    """The history of an agent that has not completed."""


@final
class UnfitEntry(TypedDict):
    """A worker cannot go on with the run, and has left it as it was."""

    unfit: Sequence[str]
    """The name of the exception's class, and its message."""
    error: ErrorDetails


FeedEntry = OpenEntry | EventsEntry | StopEntry | UnfitEntry
MESSAGES_CODEC = codec_for(list[Message])

TICK = 0.02
"""The seconds between writes of a busy run's events, and between reads."""

# The run's row is locked before a position is drawn, so entries become visible in order.
_LOCK_RUN = """
    WITH run AS (
        SELECT id FROM runs
        WHERE checkpoint_id = :id AND (:token::text IS NULL OR token = :token::text)
        FOR NO KEY UPDATE
    )"""
_INSERT = " INSERT INTO fleet_feed (run, data) SELECT id, :data FROM run RETURNING position"
_READ = """
    SELECT wanted.id, after, position, data
    FROM unnest(:ids::text[], :afters::bigint[]) AS wanted (id, after)
    JOIN runs ON checkpoint_id = wanted.id
    JOIN fleet_feed ON run = runs.id AND position > after
    ORDER BY position
"""
_LAST = """
    SELECT coalesce(max(position), 0) FROM fleet_feed
    WHERE run = (SELECT id FROM runs WHERE checkpoint_id = :id)
    AND (:data::bytea IS NULL OR data = :data::bytea)
"""
_EXPIRE = "DELETE FROM fleet_feed WHERE at < now() - interval '1 hour' RETURNING 1"

_Cursor = tuple[str, int]
"""A run's id, and the position of the last entry that a reader has."""
Entries = list[tuple[int, FeedEntry]]


@dataclass
class _SharedRead:
    """One query, for all the readers who ask before it is sent."""

    wanted: set[_Cursor] = field(default_factory=set)
    found: dict[_Cursor, Entries] = field(default_factory=dict)
    done: anyio.Event = field(default_factory=anyio.Event)


class FleetFeed:
    """The feeds of all the runs in a store."""

    def __init__(self, tables: FleetTables, store: BlobSource) -> None:
        self._tables, self._store = tables, store
        self._shared_read: RunVar[_SharedRead | None] = RunVar("shared read of the feed", None)

    async def post(self, id: str, entry: FeedEntry, lease: Lease | None = None) -> bool:
        """Add an entry. With a lease, do so only if it still holds, and say whether it did."""
        # A history's long texts are stored already. An event's would outlive the entry as blobs.
        blobs: dict[str, bytes] = {}
        data = encode(entry, blobs=blobs if "messages" in entry else None)
        sql = _LOCK_RUN + (ADD_BLOBS if blobs else "") + _INSERT
        values = {"id": id, "token": lease and lease.token, "data": data, **blob_params(blobs)}
        return bool(await retry_store_call(self._tables.rows, sql, key=id, lock=None, **values))

    async def last(self, id: str, like: FeedEntry | None = None) -> int:
        """The position of a run's last entry, or of its last one that is `like` this."""
        data = None if like is None else encode(like)
        ((position,),) = await retry_store_call(self._tables.rows, _LAST, key=id, id=id, data=data)
        return int(position)

    async def read(self, id: str, after: int = 0) -> Entries:
        """A run's entries after a position, each with its own."""
        return (await self._fetch({(id, after)})).get((id, after), [])

    async def wait(self, id: str, after: int) -> Entries:
        """Wait for entries, for about a second. All who wait on one event loop share a query."""
        deadline = anyio.current_time() + 1
        while anyio.current_time() < deadline:
            if (shared := self._shared_read.get()) is None:
                shared = await self._read_for_all((id, after))
            else:
                shared.wanted.add((id, after))
                await shared.done.wait()
            if entries := shared.found.get((id, after)):
                return entries
        return []

    async def expire(self) -> None:
        """Drop old entries."""
        await self._tables.rows(_EXPIRE)

    async def _read_for_all(self, cursor: _Cursor) -> _SharedRead:
        self._shared_read.set(shared := _SharedRead({cursor}))
        try:
            try:
                await anyio.sleep(TICK)
                await anyio.sleep(len(shared.wanted) / 2000)  # Many readers poll less often.
            finally:
                self._shared_read.set(None)
            shared.found = await self._fetch(shared.wanted)
        finally:
            shared.done.set()
        return shared

    async def _fetch(self, cursors: set[_Cursor]) -> dict[_Cursor, Entries]:
        ids, afters = map(list, zip(*cursors, strict=True))
        found: dict[_Cursor, Entries] = defaultdict(list)
        rows = await retry_store_call(self._tables.rows, _READ, ids=ids, afters=afters)
        digests = digests_in(data for *_, data in rows)
        blobs = await retry_store_call(self._store.blobs, digests) if digests else {}
        texts = LongTexts(blobs)
        for id, after, position, data in rows:
            if digests_in([data]) <= blobs.keys():  # Or else its run has just been deleted.
                entry = decode(data, where=f"The feed of run {id!r}", texts=texts)
                found[id, after].append((position, entry))
        return found
