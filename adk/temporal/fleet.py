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

from adk.runner.segment import Segment
from adk.stores.postgres.store import PostgresStore
from adk.stores.store import RunInfo
from adk.temporal.database.feed import Feed
from adk.temporal.database.patience import patient, patiently
from adk.temporal.database.tables import Tables
from adk.temporal.driver.workflow import WAKE, WORKFLOW, Order
from adk.temporal.errors import TemporalError
from graphflow.runtime.records import Record
from graphflow.runtime.run import Clock

DEFAULT_POOL = "default"
MAX_NAME_BYTES = 200
_RPC_TIMEOUT = timedelta(seconds=30)
_SIGNALS_AT_ONCE = 8
"""A burst of runs waits here, rather than time out in a busy service."""

_ASSIGN = """
    INSERT INTO fleet_queues SELECT id, :queue FROM runs WHERE checkpoint_id = :id
    ON CONFLICT (run) DO UPDATE SET queue = :queue RETURNING 1
"""
_ASSIGNED = "SELECT queue FROM fleet_queues JOIN runs ON run = id WHERE checkpoint_id = :id"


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

    async def hand_over(self, segment: Segment, queue: str) -> None:
        """Leave a claimed run, with its answers, to the workers of a queue."""
        id = segment.checkpoint_id
        with anyio.CancelScope(shield=True):
            try:
                await self.tables.rows(_ASSIGN, key=id, id=id, queue=queue)
            finally:
                await segment.hand_over()
            await self._signal(id, queue)

    async def wake(self, id: str) -> None:
        """Have a worker look at a run."""
        await self._signal(id, await self._queue_of(await self.store.info(id)))

    async def wake_if_forgotten(self, run: RunInfo) -> None:
        """Wake a run that has work to do, unless Temporal is seeing to that already."""
        queue = await self._queue_of(run)
        workflow = (await self.client()).get_workflow_handle(_workflow_id(queue, run.checkpoint_id))
        with suppress(RPCError):  # Most likely there is no such workflow.
            description = await workflow.describe(rpc_timeout=_RPC_TIMEOUT)
            state = description.raw_description
            if state.pending_activities or state.HasField("pending_workflow_task"):
                return
        await self._signal(run.checkpoint_id, queue)

    async def announce_stop(self, id: str, **facts: Any) -> None:
        """Tell those who follow a run that it has stopped, if it has."""
        sql = "SELECT records FROM runs WHERE checkpoint_id = :id AND status <> ALL(:going)"
        rows = await patiently(self.tables.rows, sql, key=id, id=id, going=["running", "queued"])
        for (length,) in rows:
            entry: Record = {"stop": length, **facts}
            await self.feed.post(id, entry)

    async def _queue_of(self, run: RunInfo) -> str:
        rows = await self.tables.rows(_ASSIGNED, key=run.checkpoint_id, id=run.checkpoint_id)
        return str(rows[0][0]) if rows else await self.queue(run.target, self.pool_of(run.target))

    async def _signal(self, id: str, queue: str) -> None:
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
