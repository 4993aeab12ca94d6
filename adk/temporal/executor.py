"""The executor that leaves segments to a fleet, and the part that a worker plays in the fleet."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from temporalio import worker as temporal

from adk.errors import CheckpointNotFoundError, TemporalError
from adk.runner.call_options import unstorable_names
from adk.runner.check import check_replay
from adk.runner.handle import OpenReader
from adk.runner.opener import RunOpener
from adk.runner.options import ResumeOptions, StartOptions
from adk.runner.result import RunResult, has_settled
from adk.runner.segment import Segment, timed_out
from adk.runner.target import Target
from adk.runner.worker import Dispatcher, WorkerSetup
from adk.stores.store import Status
from adk.temporal.activity import SegmentActivity
from adk.temporal.children.child import target_for
from adk.temporal.client import FleetWaker
from adk.temporal.fleet import Fleet, own_workflow_id
from adk.temporal.following import FeedReader, Follower, forward_event
from adk.temporal.workflow import BatchWorkflow, RunWorkflow
from graphflow.base.concurrency import task_group
from graphflow.base.validate import seconds
from graphflow.errors import CheckpointMismatchError, StoreError, UsageError
from graphflow.journal.address import escape
from graphflow.runtime.core.component import all_parts
from graphflow.runtime.core.needed_deps import needed_deps, require_deps
from graphflow.runtime.observe.events import Event, RunInterrupted

logger = logging.getLogger("graphflow")

RECONCILE_PAGE = 100


class TemporalExecutor:
    """Checks and stores a run here, and then hands it to the workers of one pool."""

    def __init__(self, fleet: Fleet, target: Target, pool: str | None) -> None:
        self.fleet, self.target, self.pool = fleet, target, pool or fleet.pool_of(target.name)
        self.waker = FleetWaker(fleet, {target.name: self.pool})
        self.opener = RunOpener(target, self.waker.client(), resumes_queued=False)

    async def queue(self) -> str:
        """The task queue that this target's runs go to."""
        return await self.fleet.queue(self.target.name, self.pool)

    async def prepare(self, options: Mapping[str, Any]) -> None:
        for name in ("deps", "callbacks"):
            if options.get(name) not in (None, (), []):
                raise UsageError(f"{name}= cannot travel to another machine. Give it to worker().")
        self.target.check_node_paths({"options": options.get("options") or ()})
        if names := unstorable_names(options.get("options")):
            raise UsageError(
                f"These options= cannot travel to another machine: {names}. Give a class of plain "
                "data to register_type() in each process, and extra= to the model itself."
            )
        await self.waker.prepare()

    async def hand_over(self, segment: Segment) -> None:
        """Leave a segment to the workers, and do not wait for it."""
        with anyio.CancelScope(shield=True):
            await self.fleet.hand_over(segment, await self.queue())

    async def drive(self, segment: Segment) -> RunResult[Any]:
        def on_event(event: Event) -> None:
            if segment.events is not None:
                forward_event(segment.events, event, event.address)

        # With no stream to read them, all events count as seen, which saves unpacking them.
        reader = FeedReader(self.fleet, segment.checkpoint_id, 0 if segment.events else math.inf)
        follower = Follower(self.fleet, self.target, reader, on_event)
        follower.expect_stop_of(segment)
        try:
            with anyio.CancelScope(shield=True):
                if segment.is_resume:
                    await reader.skip_to_next_segment()
                else:
                    reader.begin_new_run()
                await self.hand_over(segment)
        except anyio.get_cancelled_exc_class():  # No shield holds off asyncio's own `Task.cancel`.
            if segment.claim.ended is None:
                await segment.claim.undo()
            await follower.cancel_run(self.opener.client)
            raise
        with segment.keeper.scope:  # Leaving a stream's block cancels this.
            result = await self._wait(follower, segment)
            if segment.events is not None and result.status == "interrupted":
                segment.events.emit(RunInterrupted, escape(self.target.name), result.interrupts)
            return result
        return await self.opener.read(segment.checkpoint_id)

    async def open_dispatcher(self, setup: WorkerSetup) -> Dispatcher:
        dispatcher = TemporalDispatcher(self, setup)
        await dispatcher.start_polling()
        return dispatcher

    async def _wait(self, follower: Follower, segment: Segment) -> RunResult[Any]:
        """Wait as `Runner.run` does. A caller who stops waiting cancels the run."""
        timeout = segment.options.get("timeout")
        limit = math.inf if timeout is None else seconds(timeout)
        deadline = anyio.current_time() + limit
        try:
            # The worker that takes the first segment times it, and fails the run. The extra time
            # lets it do so first, and ends the wait if no worker ever takes the segment.
            with anyio.CancelScope(deadline=deadline + self.fleet.takeover) as timer:
                result = await follower.next_stop()
                timer.deadline = deadline
                while segment.options.get("wait") and not has_settled(result):
                    result = await follower.next_stop()
                return result
        except anyio.get_cancelled_exc_class():
            await follower.cancel_run(self.opener.client)
            raise
        await follower.cancel_run(self.opener.client)
        raise timed_out(segment.checkpoint_id, limit)


class TemporalDispatcher:
    """The `Dispatcher` of a fleet's worker. It drives whichever segments Temporal gives it.

    The runs that it starts or resumes go to any worker of the pool, and their events come from the
    feed.
    """

    def __init__(self, executor: TemporalExecutor, setup: WorkerSetup) -> None:
        self._executor, self._fleet, self._setup = executor, executor.fleet, setup
        self._targets: dict[str, Target] = {}
        """The targets that this worker serves, by task queue."""
        self._closed = anyio.Event()

    async def start_polling(self) -> None:
        """Serve the target, and those of its nodes and members that are placed in this pool."""
        fleet, setup, pool = self._fleet, self._setup, self._executor.pool
        own = self._executor.target
        parts = (part for _, part in all_parts(own.work))
        placed = [target_for(part) for part in parts if fleet.placement.get(part.name) == pool]
        # A worker that joins a pool for its placed members needs only their deps.
        is_home = not placed or pool == fleet.pool_of(own.name)
        for target in (*placed, own) if is_home else placed:
            require_deps(needed_deps(target.work, fleet.placement), setup.defaults.get("deps"))
        client = await fleet.connect()  # The SDK allows one worker a queue on each connection.
        for target in (*placed, own):
            self._targets[await fleet.queue(target.name, pool)] = target
        pollers = [
            temporal.Worker(
                client,
                task_queue=queue,
                workflows=[RunWorkflow, BatchWorkflow],
                activities=[SegmentActivity(fleet, target, pool, setup).advance],
                max_concurrent_activities=setup.concurrency,
                max_cached_workflows=0,  # A cached workflow's timers wait for its dead worker.
                max_heartbeat_throttle_interval=timedelta(seconds=fleet.takeover / 4),
                graceful_shutdown_timeout=timedelta(seconds=setup.drain + fleet.takeover),
            )
            for queue, target in self._targets.items()
        ]
        for poller in pollers:
            setup.tasks.start_soon(self._poll, poller)

    async def start(self, value: Any, options: StartOptions) -> str:
        await self._executor.prepare(options)
        segment = await self._executor.opener.start(value, options)
        await self._executor.hand_over(segment)
        return segment.checkpoint_id

    async def resume(
        self, checkpoint_id: str, answers: Mapping[str, Any] | None, options: ResumeOptions
    ) -> None:
        await self._executor.prepare(options)
        opened = await self._executor.opener.resume(checkpoint_id, answers, options)
        if isinstance(opened, Segment):
            await self._refuse_mismatch(opened)
            await self._executor.hand_over(opened)

    def events_of(self, checkpoint_id: str) -> OpenReader:
        return partial(FeedReader, self._fleet, checkpoint_id)

    def keep_events(self, runs: int) -> None:
        """Do nothing: the feed keeps every run's events for an hour."""

    async def forget_deleted(self) -> None:
        """Do nothing: a fleet's events are in the store, and are deleted with their run."""

    async def find_work(self) -> None:
        async with task_group() as group:
            for queue, target in self._targets.items():
                group.start_soon(_reconcile, self._fleet, target.name, queue)

    def close(self) -> None:
        self._closed.set()

    async def _refuse_mismatch(self, segment: Segment) -> None:
        """Check a run before it is queued, since no caller will be waiting to take that back."""
        claim, options = segment.claim, {**segment.options, "deps": self._setup.defaults["deps"]}
        try:
            await check_replay(
                claim.store, self._executor.target, claim.log, self._fleet.clock, options
            )
        except BaseException as error:
            # Any other exception is the run's own, and its worker will record it.
            if isinstance(error, CheckpointMismatchError) or not isinstance(error, Exception):
                await claim.undo()
                raise

    async def _poll(self, poller: temporal.Worker) -> None:
        async def shut_down() -> None:
            await self._closed.wait()
            await poller.shutdown()

        with anyio.CancelScope(shield=True):  # Only shutdown() lets the activities report back.
            async with task_group() as group, self._fleet.translating_errors(RuntimeError):
                group.start_soon(shut_down)
                await poller.run()


async def _reconcile(fleet: Fleet, target: str, default_queue: str) -> None:
    """Wake the runs that the store says are waiting for a worker, and Temporal has no task for.

    No transaction spans the two, so a client may die between them, or a workflow may be lost.
    """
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
                    limit=RECONCILE_PAGE,
                )
                # One page each time, so that a backlog neither hides a run nor floods Temporal.
                cursors[status] = page[-1].cursor if len(page) == RECONCILE_PAGE else None
                await _wake_forgotten(fleet, [run.checkpoint_id for run in page], default_queue)
            await fleet.feed.expire()
        except (StoreError, TemporalError) as error:
            logger.warning("A worker could not look for forgotten runs: %s", error)


async def _wake_forgotten(fleet: Fleet, ids: list[str], default_queue: str) -> None:
    busy: set[str] = set()  # Temporal is asked once for all the runs of a batch.
    for id in ids:
        with suppress(CheckpointNotFoundError):
            run = await fleet.assignments.standing(id)
            if run.status == "completed":
                continue
            queue = run.queue or default_queue
            workflow_id = run.batch or own_workflow_id(id, queue)
            if workflow_id in busy or await fleet.has_pending_task(workflow_id):
                busy.add(workflow_id)
                continue
            if run.batch:
                await fleet.assignments.leave_batch(id, run.batch)
            await fleet.wake(id, queue)
