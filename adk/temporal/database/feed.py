"""The feed: how a run's news gets from its worker to a client on any machine.

A run's entries are kept for an hour. They are:
    {"open": true}                     when a segment begins
    {"events": [...], "relayed": ...}  while it runs, with the last seq taken from each child run
    {"stop": journal length, ...}      when the run has stopped, with what the journal lacks
    {"unfit": [type, message], ...}    when a worker cannot go on with it, and has left it as it was
"""

from collections import defaultdict
from dataclasses import dataclass, field

import anyio
from anyio.lowlevel import RunVar

from adk.stores.store import Lease
from adk.temporal.database.patience import patiently
from adk.temporal.database.tables import Tables
from adk.temporal.errors import Record
from graphflow.journal.framing import decode, encode

TICK = 0.02
"""The seconds between writes of a busy run's events, and between reads."""

# The run's row is locked before a position is drawn, so entries become visible in order.
_POST = """
    WITH run AS (
        SELECT id FROM runs
        WHERE checkpoint_id = :id AND (:token::text IS NULL OR token = :token::text)
        FOR NO KEY UPDATE
    )
    INSERT INTO fleet_feed (run, data) SELECT id, :data FROM run RETURNING position
"""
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

Place = tuple[str, int]
"""A run's id, and the position of the last entry that a reader has."""
Entries = list[tuple[int, Record]]


@dataclass
class _Round:
    wanted: set[Place] = field(default_factory=set)
    found: dict[Place, Entries] = field(default_factory=dict)
    done: anyio.Event = field(default_factory=anyio.Event)


class Feed:
    """The feeds of all the runs in a store."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._round: RunVar[_Round | None] = RunVar("feed round", None)

    async def post(self, id: str, entry: Record, lease: Lease | None = None) -> bool:
        """Add an entry. With a lease, do so only if it still holds, and say whether it did."""
        values = {"id": id, "token": lease and lease.token, "data": encode(entry)}
        return bool(await patiently(self._tables.rows, _POST, key=id, turn=None, **values))

    async def last(self, id: str, like: Record | None = None) -> int:
        """The position of a run's last entry, or of its last one that is `like` this."""
        data = like and encode(like)
        return int((await patiently(self._tables.rows, _LAST, key=id, id=id, data=data))[0][0])

    async def read(self, id: str, after: int = 0) -> Entries:
        """A run's entries after a position, each with its own."""
        return (await self._fetch({(id, after)})).get((id, after), [])

    async def news(self, id: str, after: int) -> Entries:
        """Wait for entries, for about a second. All who wait on one event loop share a query."""
        deadline = anyio.current_time() + 1
        while anyio.current_time() < deadline:
            if (round := self._round.get()) is None:
                round = await self._lead((id, after))
            else:
                round.wanted.add((id, after))
                await round.done.wait()
            if entries := round.found.get((id, after)):
                return entries
        return []

    async def expire(self) -> None:
        """Drop old entries."""
        await self._tables.rows(_EXPIRE)

    async def _lead(self, place: Place) -> _Round:
        self._round.set(round := _Round({place}))
        try:
            try:
                await anyio.sleep(TICK)
                await anyio.sleep(len(round.wanted) / 2000)  # A crowd costs more to wake.
            finally:
                self._round.set(None)
            round.found = await self._fetch(round.wanted)
        finally:
            round.done.set()
        return round

    async def _fetch(self, places: set[Place]) -> dict[Place, Entries]:
        ids, afters = map(list, zip(*places, strict=True))
        found: dict[Place, Entries] = defaultdict(list)
        rows = await patiently(self._tables.rows, _READ, ids=ids, afters=afters)
        for id, after, position, data in rows:
            found[id, after].append((position, decode(data, where=f"The feed of run {id!r}")))
        return found
