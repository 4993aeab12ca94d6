"""The activity: one segment of a run, driven by an ordinary Runner."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

import anyio
from temporalio import activity

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.runner.options import ResumeOptions
from adk.runner.runner import Runner
from adk.runner.segment import Segment
from adk.stores.store import RunInfo
from adk.temporal import schedules
from adk.temporal.database.patience import patiently
from adk.temporal.driver.publishing import Publisher
from adk.temporal.driver.workflow import ACTIVITY, Order
from adk.temporal.errors import described
from adk.temporal.fleet import Fleet
from adk.temporal.following import MESSAGES
from adk.temporal.placement import Member
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError
from graphflow.runtime.records import Record
from graphflow.runtime.tasks import task_group

logger = logging.getLogger("graphflow")

_EVICT = "UPDATE runs SET expires_at = '-infinity' WHERE checkpoint_id = :id RETURNING 1"
_UNFIT_SECONDS = 60.0


class Segments:
    """Runs the segments of one target."""

    def __init__(
        self,
        fleet: Fleet,
        target: Any,
        options: ResumeOptions,
        counted: Callable[[Segment], AbstractContextManager[None]],
    ) -> None:
        self._fleet, self._options, self._counted = fleet, options, counted
        self._runner: Runner[Any] = Runner(target, store=fleet.store, clock=fleet.clock)

    @activity.defn(name=ACTIVITY)
    async def advance(self, order: Order) -> float | None:
        """Take a run as far as it goes. Return in how many seconds it is due again, if ever."""
        async with task_group() as group:
            group.start_soon(_beat, order.takeover / 4)
            due_in = await self._advance(order)
            group.cancel_scope.cancel()
        return due_in

    async def _advance(self, order: Order) -> float | None:
        fleet, id = self._fleet, order.checkpoint_id
        if activity.info().attempt > 1:
            # Temporal has given up on the last attempt. Our claim will void its writes.
            await patiently(fleet.tables.rows, _EVICT, key=id, id=id)
        if order.schedule is not None:
            with suppress(CheckpointExistsError):
                await schedules.start(fleet, self._runner, order, activity.info().task_queue)
        try:
            is_due = _due_in(await fleet.store.info(id), order, fleet.clock()) == 0
            await fleet.announce_stop(id, **(await self._run(id) if is_due else {}))
            return _due_in(await fleet.store.info(id), order, fleet.clock())
        except CheckpointNotFoundError:
            return None
        except RunConflictError:
            return order.takeover / 10
        except CheckpointMismatchError as error:
            logger.error("Run %r waits for a worker whose code fits it", id, exc_info=error)
            await fleet.feed.post(id, {"unfit": [error.address, error.reason]})
            return _UNFIT_SECONDS

    async def _run(self, id: str) -> Record:
        """Drive one segment, and return what its caller should know beyond the journal."""
        publisher = Publisher(self._fleet.feed, id)
        opened = await self._runner._reopen(
            id, None, self._options, publisher.events, by_itself=True
        )
        if not isinstance(opened, Segment):
            return {}
        opened.hands_over = True
        opened.join(Member(self._fleet, opened))
        with self._counted(opened):
            async with task_group() as group:
                try:
                    await publisher.open(opened.claim.stored, opened.first_seq())
                except BaseException:
                    await opened.claim.undo()
                    raise
                group.start_soon(publisher.keep_writing, opened.claim.lease)
                facts = await self._drive(opened)
                group.cancel_scope.cancel()
            await publisher.write()
        return facts

    async def _drive(self, segment: Segment) -> Record:
        try:
            result = await self._runner._drive(segment)
        except Exception as error:
            if not segment.claim.ended:
                raise
            if segment.claim.ended != "failed" and isinstance(error, InvalidAnswerError):
                return {"refusal": str(error)}
            logger.error("Run %r failed", segment.checkpoint_id, exc_info=error)
            return {"error": described(error)}
        if result.status == "completed" or not result.messages:
            return {}
        return {"messages": MESSAGES.dump(list(result.messages))}


async def _beat(interval: float) -> None:
    while True:
        await anyio.sleep(interval)
        activity.heartbeat()


def _due_in(run: RunInfo, order: Order, now: datetime) -> float | None:
    if run.status in ("queued", "crashed"):
        return 0
    if run.status == "running":  # A client is checking its answers, or a local Runner has it.
        return order.takeover
    if run.wake_at is None:
        return None
    return max((run.wake_at - now).total_seconds(), 0)
