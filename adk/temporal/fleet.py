"""A fleet: all the clients and workers that share one store and one Temporal namespace."""

import hashlib
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypedDict

import anyio
from anyio.lowlevel import RunVar
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from adk.errors import TemporalError
from adk.runner.options import check_options
from adk.runner.segment import Segment
from adk.stores.postgres.store import PostgresStore
from adk.temporal.database.assignments import Assignments
from adk.temporal.database.feed import FleetFeed
from adk.temporal.database.retry import RetryingStore, retry_store_call
from adk.temporal.database.tables import FleetTables
from adk.temporal.shared_call import SharedCall
from adk.temporal.workflow import BATCH_WORKFLOW, WAKE, WORKFLOW, RunWorkflowInput
from graphflow.base.clock import Clock, system_clock
from graphflow.base.validate import Duration, checked_id, checked_seconds, seconds
from graphflow.errors import DefinitionError, StoreError

DEFAULT_POOL = "default"
MAX_NAME_BYTES = 200
_DEFAULT_TAKEOVER = 10  # seconds
_RPC_TIMEOUT = timedelta(seconds=30)
_SIGNALS_AT_ONCE = 8
"""A burst of wakes waits here, rather than time out in a busy service."""
_MAX_BATCH = 16
"""Each run that ends makes a worker replay its batch's history, so a larger one would cost more."""


class FleetOptions(TypedDict, total=False):
    """How a TemporalRunner reaches its fleet, and where work runs in it."""

    address: str | None
    """Of the Temporal service. By default TEMPORAL_ADDRESS, or else 127.0.0.1:7233."""
    client_options: Mapping[str, Any]
    """For temporalio's `Client.connect`, such as `namespace`, `api_key` and `tls`."""
    pool: str | None
    """The workers that this target runs on. By default those of its placement, or "default"."""
    placement: Mapping[str, str]
    """The pool of each agent or tool, by name, that is not to run in its caller's process."""
    takeover: Duration
    """How long a worker may be silent before its runs go to another. 10 seconds by default."""
    clock: Clock


class Fleet:
    """Hands runs to workers. Each target has a task queue in each pool."""

    def __init__(self, store: PostgresStore, options: FleetOptions) -> None:
        _check(store, options)
        self.store, self.retrying_store = store, RetryingStore(store)
        self.tables = FleetTables(store)
        self.assignments = Assignments(self.tables)
        self.feed = FleetFeed(self.tables, store)
        self.placement = dict(options.get("placement", {}))
        self.takeover = seconds(options.get("takeover", _DEFAULT_TAKEOVER))
        self.clock = options.get("clock", system_clock)
        from_environment = ClientConfig.load_client_connect_config()
        self._connection: dict[str, Any] = {"target_host": "127.0.0.1:7233", **from_environment}
        self._connection |= options.get("client_options", {})
        if address := options.get("address"):
            self._connection["target_host"] = address
        self._client: Client | None = None
        self._signal_slots: RunVar[anyio.Semaphore] = RunVar("signals")
        self._starts: dict[str, SharedCall[str, None]] = {}

    async def connect(self) -> Client:
        """Open a new connection to Temporal."""
        async with self.translating_errors(RuntimeError):
            return await Client.connect(**self._connection)

    async def client(self) -> Client:
        """The connection that this process's requests share."""
        self._client = self._client or await self.connect()
        return self._client

    @asynccontextmanager
    async def translating_errors(
        self, kind: type[Exception] = RPCError, *, then: str = ""
    ) -> AsyncIterator[None]:
        """Raise the SDK's errors as TemporalError. `then` is added to the message."""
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
        return f"graphflow-{await self.tables.fleet_id()}/{_fit_name(pool)}/{_fit_name(target)}"

    async def hand_over(self, segment: Segment, queue: str, parent: str | None = None) -> None:
        """Leave a claimed run, with its answers, to the workers of a queue."""
        id, is_new = segment.checkpoint_id, not segment.is_resume
        with anyio.CancelScope(shield=True):
            await self.enqueue(segment, queue, parent)
            async with self._translating_errors_for(id):
                await (self._start if is_new else self._signal)(id, queue)

    async def enqueue(self, segment: Segment, queue: str, parent: str | None = None) -> None:
        """Release a claimed run as queued, and do not tell Temporal."""
        with anyio.CancelScope(shield=True):
            try:
                await self.assignments.assign_queue(segment.checkpoint_id, queue, parent)
            finally:
                await segment.enqueue()

    async def wake(self, id: str, queue: str) -> None:
        """Have a worker look at a run."""
        async with self._translating_errors_for(id):
            await self._signal(id, queue)

    async def has_pending_task(self, workflow_id: str) -> bool:
        """Whether Temporal has given a worker a task of this workflow, or is about to."""
        workflow = (await self.client()).get_workflow_handle(workflow_id)
        with suppress(RPCError):  # Most likely there is no such workflow.
            description = await workflow.describe(rpc_timeout=_RPC_TIMEOUT)
            state = description.raw_description
            if description.close_time is None:  # A terminated one still lists its activity.
                return bool(state.pending_activities or state.HasField("pending_workflow_task"))
        return False

    async def expire_lease(self, id: str) -> None:
        """Count a run's owner as dead, so that the next claim voids its writes."""
        await retry_store_call(self.tables.database.expire_lease, id)

    async def announce_stop(self, id: str) -> None:
        """Tell those who follow a run that it has stopped, if it has."""
        if (run := await self.assignments.standing(id)).has_stopped:
            await self.feed.post(id, {"stop": run.length})

    def _translating_errors_for(self, id: str) -> AbstractAsyncContextManager[None]:
        return self.translating_errors(then=f" Run {id!r} is stored, and a worker will find it.")

    async def _signal(self, id: str, queue: str) -> None:
        """Wake a run's own workflow, and start one if none is open."""
        if (slots := self._signal_slots.get(None)) is None:
            self._signal_slots.set(slots := anyio.Semaphore(_SIGNALS_AT_ONCE))
        async with slots:
            input = RunWorkflowInput(id, self.takeover)
            await self._start_workflow(WORKFLOW, input, own_workflow_id(id, queue), queue, WAKE)

    async def _start(self, id: str, queue: str) -> None:
        """Have a worker take a new run. Those that come during an earlier start form a batch."""
        if queue not in self._starts:
            # Temporal stores a batch's heartbeats in turn, and a short takeover makes many.
            limit = min(_MAX_BATCH, int(2 * self.takeover))
            self._starts[queue] = SharedCall(partial(self._start_all, queue), limit=limit)
        await self._starts[queue](id)

    async def _start_all(self, queue: str, ids: list[str]) -> None:
        if len(ids) == 1:
            await self._signal(ids[0], queue)
            return
        batch = f"{queue}#batch-{os.urandom(12).hex()}"
        inputs = [RunWorkflowInput(id, self.takeover) for id in ids]
        try:
            await self.assignments.join_batch(ids, queue, batch)
            await self._start_workflow(BATCH_WORKFLOW, inputs, batch, queue)
        except BaseException:
            # The callers try again, and a run's own workflow would pass over it while it is listed.
            with anyio.CancelScope(shield=True), suppress(StoreError):
                await self.assignments.drop_batch(ids, batch)
            raise

    async def _start_workflow(
        self, name: str, input: object, workflow_id: str, queue: str, signal: str | None = None
    ) -> None:
        await (await self.client()).start_workflow(
            name,
            input,
            id=workflow_id,
            task_queue=queue,
            task_timeout=timedelta(seconds=min(self.takeover, 60)),
            start_signal=signal,
            rpc_timeout=_RPC_TIMEOUT,
        )


def _check(store: PostgresStore, options: FleetOptions) -> None:
    if not isinstance(store, PostgresStore):
        raise DefinitionError("All machines must reach the store, so give a PostgresStore.")
    check_options(options, FleetOptions)
    if checked_seconds(options.get("takeover", _DEFAULT_TAKEOVER), "takeover=") < 1:
        raise DefinitionError("takeover= must be at least 1 second.")
    placement = options.get("placement", {})
    if not isinstance(placement, Mapping) or not all(isinstance(name, str) for name in placement):
        raise DefinitionError('placement= takes pools by name, as in {agent.name: "gpu"}.')
    for placed_in in placement.values():
        checked_id(placed_in, "A pool's name")
    if (pool := options.get("pool")) is not None:
        checked_id(pool, "A pool's name")


def own_workflow_id(checkpoint_id: str, queue: str) -> str:
    """The id of the workflow that drives a run, unless that is in a batch."""
    return f"{queue}/{_fit_name(checkpoint_id, 2 * MAX_NAME_BYTES)}"


def _fit_name(name: str, limit: int = MAX_NAME_BYTES) -> str:
    """A name, or its hash if it is long. A Temporal id has room for only 1,000 bytes."""
    return name if len(name.encode()) <= limit else hashlib.sha256(name.encode()).hexdigest()
