"""The activity: it drives one segment of a run, just as a local Runner would."""

import logging
from contextlib import suppress
from datetime import datetime
from functools import partial

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.runner.client import RunClient
from adk.runner.lease import withdraw_resume
from adk.runner.opener import RunOpener
from adk.runner.segment import Host, Segment
from adk.runner.target import Target
from adk.runner.worker import WorkerSetup
from adk.stores.store import UNFINISHED, Status
from adk.temporal import schedules
from adk.temporal.children.placement import FleetPlacement
from adk.temporal.client import FleetWaker
from adk.temporal.database.assignments import Standing
from adk.temporal.database.feed import MESSAGES_CODEC, ErrorDetails, StopEntry, UnfitEntry
from adk.temporal.database.limits import FleetLimits
from adk.temporal.database.retry import OutageError
from adk.temporal.fleet import Fleet
from adk.temporal.publisher import EventPublisher, PublishingStore
from adk.temporal.workflow import ACTIVITY, BATCH_WORKFLOW, RunWorkflowInput
from graphflow.base.concurrency import notes_of, task_group
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError
from graphflow.journal.failures.describing import describe_failure

logger = logging.getLogger("graphflow")

_UNFIT_RETRY_SECONDS = 60.0
_QUIET_ATTEMPTS = 3
"""A fault that has lasted this many attempts is reported to those who wait for the run."""


class SegmentActivity:
    """Runs the segments of one target, for one worker."""

    def __init__(self, fleet: Fleet, target: Target, pool: str, setup: WorkerSetup) -> None:
        self._fleet, self._store, self._setup = fleet, fleet.retrying_store, setup
        self._opener = RunOpener(target, RunClient(self._store, clock=fleet.clock))
        self._waker = FleetWaker(fleet, {target.name: pool})

    @activity.defn(name=ACTIVITY)
    async def advance(self, input: RunWorkflowInput) -> float | None:
        """Take a run as far as it goes. Return in how many seconds it is due again, if ever."""
        try:
            async with task_group() as group:
                group.start_soon(_heartbeat, input.takeover / 4)
                due_in = await self._attempt(input)
                if batch := _batch():
                    await self._leave_batch(batch, input)
                group.cancel_scope.cancel()
            return due_in
        except Exception as error:
            logger.warning("Run %r will be tried again", input.checkpoint_id, exc_info=error)
            kind = type(error).__name__
        # The error's message may hold values, which Temporal must not get, not even as a cause.
        raise ApplicationError("See the worker's log.", type=kind)

    async def _attempt(self, input: RunWorkflowInput) -> float | None:
        id, attempt = input.checkpoint_id, activity.info().attempt
        if attempt > 1:
            await self._void_last_attempt(id)
        if input.schedule is not None:
            await self._start_scheduled(input.schedule, id)
        try:
            return await self._advance_if_due(id, input.takeover)
        except CheckpointNotFoundError:
            return None
        except RunConflictError:
            return input.takeover / 10
        except OutageError:
            raise
        except Exception as error:
            if attempt < _QUIET_ATTEMPTS and not isinstance(error, CheckpointMismatchError):
                raise
            logger.error("Run %r waits for a worker that can go on with it", id, exc_info=error)
            if isinstance(error, CheckpointMismatchError):
                with suppress(RunConflictError, CheckpointNotFoundError):
                    await withdraw_resume(self._store, id, keeps_answers=True)
            failure, details = describe_failure(error), ErrorDetails(notes=notes_of(error))
            if "exception" in failure:
                details["exception"] = failure["exception"]
            await self._fleet.feed.post(id, UnfitEntry(unfit=failure["error"], error=details))
            return _UNFIT_RETRY_SECONDS

    async def _void_last_attempt(self, id: str) -> None:
        """Temporal has given up on the last attempt, whose lease may still hold."""
        with suppress(CheckpointNotFoundError):
            if _is_ours(await self._fleet.assignments.standing(id)):
                await self._fleet.expire_lease(id)

    async def _leave_batch(self, batch: str, input: RunWorkflowInput) -> None:
        """Give the run to its own workflow, which has passed over any wakes until now."""
        fleet, id = self._fleet, input.checkpoint_id
        with suppress(CheckpointNotFoundError):
            if await fleet.assignments.leave_batch(id, batch):
                run = await fleet.assignments.standing(id)
                if _due_in(run, input.takeover, fleet.clock()) is not None:
                    await self._waker.wake(id)

    async def _start_scheduled(self, schedule_id: str, id: str) -> None:
        if (schedule := await schedules.get(self._fleet, schedule_id)) is None:
            await schedules.drop_if_erased(self._fleet, schedule_id, activity.info().scheduled_time)
            return
        try:
            value = self._opener.target.inputs.load(schedule["input"])
        except Exception:
            logger.exception("Run %r is skipped: its schedule's input no longer fits", id)
            return
        with suppress(CheckpointExistsError):  # An earlier attempt has stored it.
            user, labels = schedule.get("user"), schedule.get("labels")
            segment = await self._opener.start(
                value, {"checkpoint_id": id, "user": user, "labels": labels}
            )
            if await schedules.get(self._fleet, schedule_id) is None:  # Its user was just erased.
                await segment.claim.undo()
                await self._store.delete(id)
            else:
                await self._fleet.enqueue(segment, activity.info().task_queue)

    async def _advance_if_due(self, id: str, takeover: float) -> float | None:
        fleet = self._fleet
        if not _is_ours(run := await fleet.assignments.standing(id)):
            return None
        is_due = _due_in(run, takeover, fleet.clock()) == 0
        stop = await self._run_segment(id, run.status) if is_due else None
        run = await fleet.assignments.standing(id)
        if run.has_children and run.status not in UNFINISHED:
            await self._waker.cancel_children(id)
        await (fleet.feed.post(id, stop) if stop else fleet.announce_stop(id))
        return _due_in(run, takeover, fleet.clock())

    async def _run_segment(self, id: str, status: Status) -> StopEntry | None:
        """Drive one segment, and publish its events. Return the feed's entry for its end."""
        fleet, segments = self._fleet, self._setup.segments
        publisher = EventPublisher(fleet.feed, id)
        host = Host(
            publisher.events,
            is_worker=True,
            limits=lambda keeper: FleetLimits(fleet.tables, keeper.lease),
            placement=partial(FleetPlacement, fleet, publisher.relayed),
            # Whoever has queued a run may be waiting for its next pause, as a child's parent is.
            has_room=lambda: status == "interrupted" and not is_child and self._setup.has_room(),
        )
        client = RunClient(PublishingStore(self._store, publisher), clock=fleet.clock)
        opener = RunOpener(self._opener.target, client)
        segment = await opener.reopen(id, None, self._setup.defaults, host, automatic=True)
        if not isinstance(segment, Segment):
            return None
        claim = segment.claim
        is_child = "parent" in claim.log.start
        segments.add(segment)
        try:
            if segments.is_closing:
                segment.keeper.stop()
            try:
                await publisher.open(claim.log, claim.lease, segment.first_seq())
            except BaseException:
                await claim.undo()
                raise
            async with task_group() as group:
                group.start_soon(publisher.keep_writing, claim.lease)
                stop = await _drive(segment)
                group.cancel_scope.cancel()
            await publisher.flush()
            return stop
        finally:
            segments.remove(segment)


async def _drive(segment: Segment) -> StopEntry | None:
    """Drive a segment, and return the feed's entry for its end.

    Return None if that end is not what the run's caller waits for: the run is queued for another
    worker, or was cancelled just as it paused. The entry has the length that this segment left,
    and not the stored one, since someone may have resumed the run already.
    """
    claim = segment.claim
    try:
        result = await segment.drive()
    except Exception as error:
        if claim.ended is None:
            raise
        if claim.ended != "failed" and isinstance(error, InvalidAnswerError):
            is_queued = claim.ended == "queued"
            return None if is_queued else {"stop": claim.next_position, "refusal": str(error)}
        logger.error("Run %r failed", segment.checkpoint_id, exc_info=error)
        return {"stop": claim.next_position, "error": {"notes": notes_of(error)}}
    if result.status == "queued" or result.status != claim.ended:
        return None
    stop: StopEntry = {"stop": claim.next_position}
    if result.status != "completed" and result.messages:
        stop["messages"] = MESSAGES_CODEC.dump(list(result.messages))
    return stop


async def _heartbeat(interval: float) -> None:
    while True:
        await anyio.sleep(interval)
        activity.heartbeat()


def _batch() -> str | None:
    """The id of this activity's workflow, if that is a batch."""
    info = activity.info()
    return info.workflow_id if info.workflow_type == BATCH_WORKFLOW else None


def _is_ours(run: Standing) -> bool:
    """Whether the run is with this activity's workflow. A resume may move it to another pool."""
    return run.queue in (None, activity.info().task_queue) and run.batch == _batch()


def _due_in(run: Standing, takeover: float, now: datetime) -> float | None:
    if run.status in ("queued", "crashed"):
        return 0
    if run.status == "running":  # A client is checking its answers, or a local Runner has it.
        return takeover
    if run.wake_at is None:
        return None
    return max((run.wake_at - now).total_seconds(), 0)
