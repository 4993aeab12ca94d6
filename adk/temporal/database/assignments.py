"""Where each run is in a fleet: its task queue, its parent and its batch."""

from datetime import datetime
from typing import Any, NamedTuple

from adk.errors import CheckpointNotFoundError
from adk.stores.postgres.statements import PostgresStatements
from adk.stores.store import UNFINISHED, Status
from adk.temporal.database.retry import retry_store_call
from adk.temporal.database.tables import FleetTables
from adk.temporal.shared_call import SharedCall

_ASSIGN = """
    INSERT INTO fleet_queues
    SELECT id, :queue, (SELECT id FROM runs WHERE checkpoint_id = :parent::text FOR KEY SHARE)
    FROM runs WHERE checkpoint_id = :id
    ON CONFLICT (run) DO UPDATE SET queue = :queue RETURNING parent
"""
_DELETE = "DELETE FROM runs WHERE checkpoint_id = :id RETURNING 1"
# A batch does not count once a resume has moved the run to another queue.
_STANDING = f"""
    SELECT checkpoint_id,
        CASE WHEN {PostgresStatements.OWNER_IS_DEAD} THEN 'crashed' ELSE status END,
        wake_at, records, own.queue, batch.workflow,
        EXISTS (SELECT FROM fleet_queues WHERE parent = runs.id)
    FROM runs LEFT JOIN fleet_queues AS own ON own.run = id
    LEFT JOIN fleet_batches AS batch ON batch.run = id AND batch.queue = own.queue
    WHERE checkpoint_id = ANY(:ids)
"""
_CHILDREN = """
    SELECT checkpoint_id FROM fleet_queues JOIN runs ON run = id
    WHERE parent = (SELECT id FROM runs WHERE checkpoint_id = :id) AND status = ANY(:statuses)
"""
# A run that has been claimed since it was created may be with its own workflow already.
_JOIN_BATCH = """
    INSERT INTO fleet_batches
    SELECT id, :queue, :batch FROM runs WHERE checkpoint_id = ANY(:ids) AND claims = 1 FOR KEY SHARE
    ON CONFLICT (run) DO UPDATE SET workflow = :batch RETURNING 1
"""
_LEAVE_BATCHES = """
    WITH leaving AS (
        SELECT id, checkpoint_id, status, batch
        FROM unnest(:ids::text[], :batches::text[]) AS given (checkpoint_id, batch)
        JOIN runs USING (checkpoint_id)
    ), gone AS (DELETE FROM fleet_batches USING leaving WHERE run = id AND workflow = batch)
    SELECT checkpoint_id FROM leaving WHERE status <> 'completed'
"""


class Standing(NamedTuple):
    """What a worker has to know of a run before and after a segment."""

    status: Status
    wake_at: datetime | None
    length: int
    """Of its journal."""
    queue: str | None
    """The one that it was last left to. A fork or a local Runner's run has none."""
    batch: str | None
    """The id of the workflow that has it in place of its own."""
    has_children: bool

    @property
    def has_stopped(self) -> bool:
        """Whether it has paused or ended."""
        return self.status not in ("queued", "running", "crashed")


class Assignments:
    """The places of all the runs in a store."""

    def __init__(self, tables: FleetTables) -> None:
        self._tables = tables
        self._standings = SharedCall(self._read_standings)
        self._departures = SharedCall(self._leave_batches)

    async def standing(self, id: str) -> Standing:
        """Where a run stands now."""
        if (run := (await retry_store_call(self._standings, id)).get(id)) is None:
            raise CheckpointNotFoundError(id)
        return run

    async def assign_queue(self, id: str, queue: str, parent: str | None) -> None:
        """Store the queue that a run's wakes go to, and the run that it is a child of."""
        parents = await self._query(id, _ASSIGN, queue=queue, parent=parent)
        if parent is not None and parents == [(None,)]:
            # The parent was erased while it started this child, which has a copy of its data.
            await self._query(id, _DELETE)
            raise CheckpointNotFoundError(parent)

    async def unfinished_children(self, id: str) -> list[str]:
        """The ids of a run's placed agents and tools that have not ended."""
        return [child for (child,) in await self._query(id, _CHILDREN, statuses=list(UNFINISHED))]

    async def join_batch(self, ids: list[str], queue: str, batch: str) -> None:
        """List new runs in a batch."""
        await retry_store_call(self._tables.rows, _JOIN_BATCH, ids=ids, queue=queue, batch=batch)

    async def leave_batch(self, id: str, batch: str) -> bool:
        """Give a run to its own workflow. Return False if it is deleted or has completed."""
        return id in await retry_store_call(self._departures, (id, batch))

    async def drop_batch(self, ids: list[str], batch: str) -> None:
        """Give all the runs of a batch to their own workflows."""
        await self._leave_batches([(id, batch) for id in ids])

    async def _read_standings(self, ids: list[str]) -> dict[str, Standing]:
        rows = await self._tables.rows(_STANDING, ids=ids)
        return {id: Standing(*facts) for id, *facts in rows}

    async def _leave_batches(self, pairs: list[tuple[str, str]]) -> set[str]:
        ids, batches = map(list, zip(*pairs, strict=True))
        rows = await self._tables.rows(_LEAVE_BATCHES, ids=ids, batches=batches)
        return {id for (id,) in rows}

    async def _query(self, id: str, sql: str, **values: Any) -> list[Any]:
        return await retry_store_call(self._tables.rows, sql, key=id, id=id, **values)
