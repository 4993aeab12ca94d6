"""A process's part in a fleet: it serves one target's queue in one pool."""

import logging
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

import anyio
from temporalio import worker as temporal

from adk.errors import TemporalError
from adk.runner.handle import RunHandle
from adk.runner.options import ResumeOptions, StartOptions
from adk.runner.result import Out_co
from adk.runner.segment import Segment
from adk.runner.worker import Worker, checked_settings
from adk.stores.store import Status
from adk.temporal.children.child import Part
from adk.temporal.driver.activity import Segments
from adk.temporal.driver.workflow import RunWorkflow
from adk.temporal.fleet import Fleet
from adk.temporal.handle import FleetHandle
from graphflow.base.concurrency import task_group
from graphflow.base.validate import Duration, checked_id
from graphflow.errors import StoreError
from graphflow.runtime.core.component import all_parts

if TYPE_CHECKING:
    from adk.temporal.runner import TemporalRunner

logger = logging.getLogger("graphflow")

_PAGE = 100


class FleetWorker(Worker[Out_co]):
    """The runs that it starts go to any worker of the fleet, and its handles follow them there."""

    _runner: "TemporalRunner[Out_co]"

    async def start(self, value: Any = None, **options: Unpack[StartOptions]) -> RunHandle[Out_co]:
        self._refuse_if_closing()
        segment = await self._runner._start(value, options, None)
        await self._runner._hand_over(segment)
        return self.handle(segment.checkpoint_id)

    async def resume(
        self,
        checkpoint_id: str,
        answers: Mapping[str, Any] | None = None,
        **options: Unpack[ResumeOptions],
    ) -> RunHandle[Out_co]:
        self._refuse_if_closing()
        opened = await self._runner._reopen(checkpoint_id, answers, options, None)
        if isinstance(opened, Segment):
            await self._runner._hand_over(opened)
        return self.handle(checkpoint_id)

    def handle(self, checkpoint_id: str) -> RunHandle[Out_co]:
        new = FleetHandle(self._runner, checked_id(checkpoint_id))
        return self._handles.setdefault(checkpoint_id, new)

    @contextmanager
    def _counted(self, segment: Segment) -> Iterator[None]:
        self._segments.add(segment)
        if self._closing:
            segment.control.stop()
        try:
            yield
        finally:
            self._segments.discard(segment)
            self._idle.notify()


@asynccontextmanager
async def serving(
    runner: "TemporalRunner[Any]", options: ResumeOptions, concurrency: int, drain: Duration
) -> AsyncIterator[Worker[Any]]:
    """Take segments from Temporal for as long as the block lasts."""
    patience = checked_settings(runner, options, concurrency, drain)
    fleet, pool, targets = runner._fleet, runner._pool, _targets_of(runner)
    async with task_group() as group:
        worker = FleetWorker(runner, group, options)
        client = await fleet.connect()  # The SDK allows one worker a queue on each connection.
        pollers = [
            temporal.Worker(
                client,
                task_queue=await fleet.queue(name, pool),
                workflows=[RunWorkflow],
                activities=[Segments(target, fleet, pool, options, worker._counted).advance],
                max_concurrent_activities=concurrency,
                max_cached_workflows=0,  # A cached workflow's timers wait for its dead worker.
                max_heartbeat_throttle_interval=timedelta(seconds=fleet.takeover / 4),
                graceful_shutdown_timeout=timedelta(seconds=patience + fleet.takeover),
            )
            for name, target in targets.items()
        ]
        closing = anyio.Event()
        for poller in pollers:
            group.start_soon(_poll, fleet, poller, closing)
        try:
            async with task_group() as tidying:
                for name in targets:
                    tidying.start_soon(_tidy, fleet, name, await fleet.queue(name, pool))
                yield worker
                tidying.cancel_scope.cancel()
            closing.set()
            await worker._drain(patience)
        except BaseException:
            worker._closing = True
            for segment in worker._segments:
                segment.control.stop()
            raise
        finally:
            closing.set()


def _targets_of(runner: "TemporalRunner[Any]") -> dict[str, Any]:
    """The runner's target, and those of its nodes and members that are placed in its pool."""
    placement, parts = runner._fleet.placement, all_parts(runner.target.work)
    placed = {
        part.name: Part(part) for _, part in parts if placement.get(part.name) == runner._pool
    }
    return {**placed, runner.target.name: runner._given}


async def _poll(fleet: Fleet, poller: temporal.Worker, closing: anyio.Event) -> None:
    async def shut_down() -> None:
        await closing.wait()
        await poller.shutdown()

    with anyio.CancelScope(shield=True):  # Only shutdown() lets the activities report back.
        async with task_group() as group, fleet.explained(RuntimeError):
            group.start_soon(shut_down)
            await poller.run()


async def _tidy(fleet: Fleet, target: str, queue: str) -> None:
    """Finish the hand-overs of clients that died between the store and Temporal."""
    cursors: dict[Status, str | None] = dict.fromkeys(("queued", "interrupted", "crashed"))
    while True:
        await anyio.sleep(fleet.takeover)
        now = fleet.clock()
        try:
            for status, cursor in cursors.items():
                page = await fleet.store.find(
                    statuses=[status],
                    target=target,
                    wake_by=now if status == "interrupted" else None,
                    cursor=cursor,
                    limit=_PAGE,
                )
                # A page a turn, so that a backlog neither hides a run nor floods Temporal.
                cursors[status] = page[-1].cursor if len(page) == _PAGE else None
                for id in (run.checkpoint_id for run in page):
                    its_queue = await fleet.queue_of(id) or queue
                    if not await fleet.is_seen_to(id, its_queue):
                        await fleet.wake(id, its_queue)
            await fleet.feed.expire()
        except (StoreError, TemporalError) as error:
            logger.warning("A worker could not look for forgotten runs: %s", error)
