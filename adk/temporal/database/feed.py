"""The feed: how a run's events and stops get from its worker to a client on any machine.

A run's entries are kept for an hour. Their keys are stored, so none may be renamed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, final

import anyio

from adk.errors import CheckpointNotFoundError
from adk.stores.postgres.blobs import ADD_BLOBS, blob_params
from adk.stores.store import Lease
from adk.temporal.database.retry import retry_store_call
from adk.temporal.database.tables import FleetTables
from adk.temporal.shared_call import SharedCall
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
OPEN: OpenEntry = {"open": True}
MESSAGES_CODEC = codec_for(list[Message])

TICK = 0.02
"""The seconds between writes of a busy run's events, and between reads."""
_MAX_SHARED_BYTES = 64_000
"""A larger entry is written alone, so that it holds up no other run's."""

# The run's row is locked before a position is drawn, so entries become visible in order.
_LOCK_RUN = """
    WITH run AS (
        SELECT id FROM runs
        WHERE checkpoint_id = :id AND (:token::text IS NULL OR token = :token::text)
        FOR NO KEY UPDATE
    )"""
_INSERT = " INSERT INTO fleet_feed (run, data) SELECT id, :data FROM run RETURNING position"
# A locked row is skipped, so that one run's slow write does not hold up the entries of all others.
_INSERT_FOR_MANY = """
    WITH new AS (
        SELECT runs.id, data, number
        FROM unnest(:ids::text[], :tokens::text[], :data::bytea[])
        WITH ORDINALITY AS new (id, token, data, number)
        JOIN runs ON checkpoint_id = new.id AND new.token IN ('', runs.token)
        FOR NO KEY UPDATE OF runs SKIP LOCKED
    ), added AS (INSERT INTO fleet_feed (run, data) SELECT id, data FROM new ORDER BY number)
    SELECT number FROM new
"""
_OPEN_IF_EMPTY = f"""{_LOCK_RUN}
    INSERT INTO fleet_feed (run, data) SELECT id, :data FROM run
    WHERE NOT EXISTS (SELECT FROM fleet_feed WHERE run = id) RETURNING position
"""
# A run with no new entry gives no row while it goes on, and otherwise one that has no entry.
_READ = """
    SELECT wanted.id, after, records, position, data
    FROM unnest(:ids::text[], :afters::bigint[]) AS wanted (id, after)
    LEFT JOIN runs ON checkpoint_id = wanted.id
    LEFT JOIN fleet_feed ON run = runs.id AND position > after
    WHERE position IS NOT NULL OR status IS NULL OR status NOT IN ('queued', 'running', 'crashed')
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


class _Row(NamedTuple):
    """What `_READ` gives for a cursor."""

    length: int | None
    """Of the run's journal, or None if the run is deleted."""
    position: int
    data: bytes | None


class _Post(NamedTuple):
    """An encoded entry. With a token, it is added only if that lease still holds."""

    id: str
    token: str | None
    data: bytes


class FleetFeed:
    """The feeds of all the runs in a store."""

    def __init__(self, tables: FleetTables, store: BlobSource) -> None:
        self._tables, self._store = tables, store
        self._shared_write = SharedCall(self._insert_for_many, limit=500)
        # Many readers poll less often.
        self._shared_read = SharedCall(self._fetch, pause=lambda readers: TICK + readers / 2000)

    async def post(self, id: str, entry: FeedEntry, lease: Lease | None = None) -> bool:
        """Add an entry. With a lease, do so only if it still holds, and say whether it did."""
        # A history's long texts are stored already. An event's would outlive the entry as blobs.
        blobs: dict[str, bytes] = {}
        data = encode(entry, blobs=blobs if "messages" in entry else None)
        post = _Post(id, None if lease is None else lease.token, data)
        is_small = not blobs and len(data) <= _MAX_SHARED_BYTES
        if is_small and post in await retry_store_call(self._shared_write, post):
            return True
        sql = _LOCK_RUN + (ADD_BLOBS if blobs else "") + _INSERT
        values = post._asdict() | blob_params(blobs)
        return bool(await retry_store_call(self._tables.rows, sql, key=id, lock=None, **values))

    async def open_if_empty(self, lease: Lease) -> bool:
        """Post `OPEN` if it would be the run's first entry, and say whether it was."""
        id, rows = lease.checkpoint_id, self._tables.rows
        values = {"id": id, "token": lease.token, "data": encode(OPEN)}
        return bool(await retry_store_call(rows, _OPEN_IF_EMPTY, key=id, lock=None, **values))

    async def last(self, id: str, like: FeedEntry | None = None) -> int:
        """The position of a run's last entry, or of its last one that is `like` this."""
        data = None if like is None else encode(like)
        ((position,),) = await retry_store_call(self._tables.rows, _LAST, key=id, id=id, data=data)
        return int(position)

    async def read(self, id: str, after: int = 0) -> Entries:
        """A run's entries after a position, each with its own."""
        rows = await retry_store_call(self._fetch, [(id, after)])
        return await self._decode(id, rows.get((id, after), []))

    async def wait(self, id: str, after: int, patience: float) -> Entries:
        """Wait for a run's next entries. All who wait on one event loop share a query.

        Whoever stopped the run may have died before announcing that, or be a local Runner. So if
        the run stays stopped for `patience` with no entry, a "stop" entry is made up for it.
        """
        seen, since = None, anyio.current_time()
        while True:
            rows = (await retry_store_call(self._shared_read, (id, after))).get((id, after))
            if not rows:
                seen = None
            elif entries := await self._decode(id, rows):
                return entries
            elif (length := rows[0].length) is None:
                raise CheckpointNotFoundError(id)
            elif length != seen:
                seen, since = length, anyio.current_time()
            elif anyio.current_time() - since >= patience:
                return [(after, {"stop": length})]

    async def expire(self) -> None:
        """Drop old entries."""
        await self._tables.rows(_EXPIRE)

    async def _insert_for_many(self, posts: list[_Post]) -> set[_Post]:
        """Add what entries can be added at once, and return those."""
        ids, tokens, data = map(list, zip(*posts, strict=True))
        tokens = [token or "" for token in tokens]
        # Or the write could land after a later one of the same run.
        with anyio.CancelScope(shield=True):
            rows = await self._tables.rows(_INSERT_FOR_MANY, ids=ids, tokens=tokens, data=data)
        return {posts[number - 1] for (number,) in rows}

    async def _fetch(self, cursors: list[_Cursor]) -> dict[_Cursor, list[_Row]]:
        ids, afters = map(list, zip(*set(cursors), strict=True))
        found: dict[_Cursor, list[_Row]] = {}
        for id, after, *row in await self._tables.rows(_READ, ids=ids, afters=afters):
            found.setdefault((id, after), []).append(_Row(*row))
        return found

    async def _decode(self, id: str, rows: list[_Row]) -> Entries:
        stored = {row.position: row.data for row in rows if row.data is not None}
        digests = digests_in(stored.values())
        blobs = await retry_store_call(self._store.blobs, digests) if digests else {}
        texts, where = LongTexts(blobs), f"The feed of run {id!r}"
        return [
            (position, decode(data, where=where, texts=texts))
            for position, data in stored.items()
            if digests_in([data]) <= blobs.keys()  # Or else the run has just been deleted.
        ]
