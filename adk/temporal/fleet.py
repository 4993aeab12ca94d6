"""A fleet as any of its processes reaches it: one store, and one Temporal namespace."""

import hashlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import anyio
from anyio.lowlevel import RunVar
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from adk.errors import CheckpointNotFoundError, TemporalError
from adk.runner.segment import Segment
from adk.stores.postgres.store import PostgresStore
from adk.stores.store import UNFINISHED
from adk.temporal.database.feed import Entries, Feed
from adk.temporal.database.patience import patient, patiently
from adk.temporal.database.tables import Tables
from adk.temporal.driver.workflow import WAKE, WORKFLOW, Order
from graphflow.base.clock import Clock

DEFAULT_POOL = "default"
MAX_NAME_BYTES = 200
_RPC_TIMEOUT = timedelta(seconds=30)
_SIGNALS_AT_ONCE = 8
"""A burst of runs waits here, rather than time out in a busy service."""

_ASSIGN = """
    INSERT INTO fleet_queues
    SELECT id, :queue, (SELECT id FROM runs WHERE checkpoint_id = :parent::text)
    FROM runs WHERE checkpoint_id = :id
    ON CONFLICT (run) DO UPDATE SET queue = :queue RETURNING 1
"""
_ASSIGNED = "SELECT queue FROM fleet_queues JOIN runs ON run = id WHERE checkpoint_id = :id"
_CHILDREN = """
    SELECT checkpoint_id FROM fleet_queues JOIN runs ON run = id
    WHERE parent = (SELECT id FROM runs WHERE checkpoint_id = :id) AND status = ANY(:statuses)
"""
_STOPPED = """
    SELECT CASE WHEN status NOT IN ('queued', 'running', 'crashed') THEN records END
    FROM runs WHERE checkpoint_id = :id
"""


class Fleet:
    """Hands runs to workers. Each target has a task queue in each pool."""

    def __init__(
        self,
        store: PostgresStore,
        connection: Mapping[str, Any],
        placement: Mapping[str, str],
        takeover: float,
        clock: Clock,
    ) -> None:
        self.store, self.tables = patient(store), Tables(store)
        self.feed = Feed(self.tables)
        self.placement, self.takeover, self.clock = dict(placement), takeover, clock
        from_environment = ClientConfig.load_client_connect_config()
        self._connection: dict[str, Any] = {"target_host": "127.0.0.1:7233", **from_environment}
        self._connection |= connection
        self._client: Client | None = None
        self._turns: RunVar[anyio.Semaphore] = RunVar("signals")

    async def connect(self) -> Client:
        """Open a connection of its own to Temporal."""
        async with self.explained(RuntimeError):
            return await Client.connect(**self._connection)

    async def client(self) -> Client:
        """The connection that this process's requests share."""
        self._client = self._client or await self.connect()
        return self._client

    @asynccontextmanager
    async def explained(
        self, kind: type[Exception] = RPCError, *, then: str = ""
    ) -> AsyncIterator[None]:
        """Turn the SDK's errors into ours."""
        try:
            yield
        except kind as error:
            raise TemporalError(
                f"Cannot use Temporal at {self._connection['target_host']}: {error}. "
                f"Check that it is running, and the address and namespace.{then}"
            ) from error

    def pool_of(self, target: str) -> str:
        """Where a target runs, unless its runner says otherwise."""
        return self.placement.get(target, DEFAULT_POOL)

    async def queue(self, target: str, pool: str) -> str:
        """The name of a target's task queue."""
        return f"graphflow-{await self.tables.fleet_id()}/{_short(pool)}/{_short(target)}"

    async def queue_of(self, id: str) -> str | None:
        """The queue that a run was last left to. A fork or a local Runner's run has none."""
        return next((queue for (queue,) in await self._about(id, _ASSIGNED)), None)

    async def hand_over(self, segment: Segment, queue: str, parent: str | None = None) -> None:
        """Leave a claimed run, with its answers, to the workers of a queue."""
        id = segment.checkpoint_id
        with anyio.CancelScope(shield=True):
            try:
                await self._about(id, _ASSIGN, queue=queue, parent=parent)
            finally:
                await segment.hand_over()
            await self.wake(id, queue)

    async def is_seen_to(self, id: str, queue: str) -> bool:
        """Whether Temporal has a task for the run in hand."""
        workflow = (await self.client()).get_workflow_handle(_workflow_id(queue, id))
        with suppress(RPCError):  # Most likely there is no such workflow.
            description = await workflow.describe(rpc_timeout=_RPC_TIMEOUT)
            state = description.raw_description
            if description.close_time is None:  # A terminated one still lists its activity.
                return bool(state.pending_activities or state.HasField("pending_workflow_task"))
        return False

    async def evict(self, id: str) -> None:
        """Count a run's owner as dead, so that the next claim voids its writes."""
        await patiently(self.tables.database.expire_lease, id)

    async def unfinished_children(self, id: str) -> list[str]:
        """The ids of a run's placed agents and tools that have not ended."""
        return [child for (child,) in await self._about(id, _CHILDREN, statuses=list(UNFINISHED))]

    async def announce_stop(self, id: str) -> None:
        """Tell those who follow a run that it has stopped, if it has."""
        if length := await self._stopped_at(id):
            await self.feed.post(id, {"stop": length})

    async def news(self, id: str, after: int) -> Entries:
        """Wait for a run's entries. Whoever stopped it may never say so, and then we do."""
        seen, since = None, anyio.current_time()
        while not (entries := await self.feed.news(id, after)):
            if (length := await self._stopped_at(id)) != seen:
                seen, since = length, anyio.current_time()
            elif length and anyio.current_time() - since >= self.takeover:
                return [(after, {"stop": length})]
        return entries

    async def _stopped_at(self, id: str) -> int | None:
        """The length of a run's journal, unless it is going on."""
        if not (rows := await self._about(id, _STOPPED)):
            raise CheckpointNotFoundError(id)
        length: int | None = rows[0][0]
        return length

    async def _about(self, id: str, sql: str, **values: Any) -> list[Any]:
        return await patiently(self.tables.rows, sql, key=id, id=id, **values)

    async def wake(self, id: str, queue: str) -> None:
        """Have a worker look at a run."""
        if (turns := self._turns.get(None)) is None:
            self._turns.set(turns := anyio.Semaphore(_SIGNALS_AT_ONCE))
        async with turns, self.explained(then=f" Run {id!r} is stored, and a worker will find it."):
            await (await self.client()).start_workflow(
                WORKFLOW,
                Order(id, self.takeover),
                id=_workflow_id(queue, id),
                task_queue=queue,
                task_timeout=timedelta(seconds=min(self.takeover, 60)),
                start_signal=WAKE,
                rpc_timeout=_RPC_TIMEOUT,
            )


def _workflow_id(queue: str, checkpoint_id: str) -> str:
    return f"{queue}/{_short(checkpoint_id, 2 * MAX_NAME_BYTES)}"


def _short(name: str, limit: int = MAX_NAME_BYTES) -> str:
    """Temporal's ids take 1,000 bytes."""
    return name if len(name.encode()) <= limit else hashlib.sha256(name.encode()).hexdigest()
