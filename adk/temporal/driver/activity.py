"""The activity: one segment of a run, driven as an ordinary Runner drives it."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.runner.options import ResumeOptions
from adk.runner.runner import Runner
from adk.runner.segment import Segment
from adk.stores.store import UNFINISHED, RunInfo
from adk.temporal import schedules
from adk.temporal.children.member import Member
from adk.temporal.driver.publishing import Publisher
from adk.temporal.driver.workflow import ACTIVITY, Order
from adk.temporal.errors import Record, described, unfit_entry
from adk.temporal.fleet import Fleet
from adk.temporal.following import MESSAGES
from adk.temporal.remote import RemoteRunner
from graphflow.base.concurrency import task_group
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError

logger = logging.getLogger("graphflow")

_UNFIT_SECONDS = 60.0
_ATTEMPTS = 3
"""After this many, a fault is no accident, and those who wait for the run are told."""


class Segments(Runner[Any]):
    """Runs the segments of one target in one pool."""

    def __init__(
        self,
        target: Any,
        fleet: Fleet,
        pool: str,
        options: ResumeOptions,
        counted: Callable[[Segment], AbstractContextManager[None]],
    ) -> None:
        super().__init__(target, store=fleet.store, clock=fleet.clock)
        self._fleet, self._options, self._counted = fleet, options, counted
        self._remote: RemoteRunner[Any] = RemoteRunner(target, fleet, pool)

    @activity.defn(name=ACTIVITY)
    async def advance(self, order: Order) -> float | None:
        """Take a run as far as it goes. Return in how many seconds it is due again, if ever."""
        try:
            async with task_group() as group:
                group.start_soon(_beat, order.takeover / 4)
                due_in = await self._attempt(order)
                group.cancel_scope.cancel()
            return due_in
        except Exception as error:
            logger.warning("Run %r will be tried again", order.checkpoint_id, exc_info=error)
            kind = type(error).__name__
        raise ApplicationError("See the worker's log.", type=kind)  # Its message may hold values.

    async def _attempt(self, order: Order) -> float | None:
        id, attempt = order.checkpoint_id, activity.info().attempt
        if attempt > 1:  # Temporal has given up on the last one.
            await self._fleet.evict(id)
        if order.schedule is not None:
            await self._start_scheduled(order.schedule, id)
        try:
            return await self._advance(order)
        except CheckpointNotFoundError:
            return None
        except RunConflictError:
            return order.takeover / 10
        except Exception as error:
            if attempt < _ATTEMPTS and not isinstance(error, CheckpointMismatchError):
                raise
            logger.error("Run %r waits for a worker that can go on with it", id, exc_info=error)
            await self._fleet.feed.post(id, unfit_entry(error))
            return _UNFIT_SECONDS

    async def _start_scheduled(self, schedule: str, id: str) -> None:
        for stored in await schedules.inputs(self._fleet, schedule):
            try:
                value = self.target.inputs.load(stored)
            except Exception:
                logger.exception("Run %r is skipped: its schedule's input no longer fits", id)
                return
            with suppress(CheckpointExistsError):
                segment = await self._start(value, {"checkpoint_id": id}, None)
                await self._fleet.hand_over(segment, activity.info().task_queue)

    async def _advance(self, order: Order) -> float | None:
        fleet, id = self._fleet, order.checkpoint_id
        if await fleet.queue_of(id) not in (None, activity.info().task_queue):
            return None  # A resume has moved it to another pool.
        is_due = _due_in(await self.store.info(id), order, fleet.clock()) == 0
        stop = await self._run(id) if is_due else None
        run = await self.store.info(id)
        if run.status not in UNFINISHED:
            await self._remote._cancel_children(id)
        await (fleet.feed.post(id, stop) if stop else fleet.announce_stop(id))
        return _due_in(run, order, fleet.clock())

    async def _run(self, id: str) -> Record | None:
        """Drive one segment. If that stops the run, return the feed's entry for it."""
        publisher = Publisher(self._fleet.feed, id)
        opened = await self._reopen(id, None, self._options, publisher.events, by_itself=True)
        if not isinstance(opened, Segment):
            return None
        claim, opened.hands_over = opened.claim, True
        with self._counted(opened):
            async with task_group() as group:
                try:
                    await publisher.open(claim.stored, claim.lease, opened.first_seq())
                except BaseException:
                    await claim.undo()
                    raise
                member = Member(self._fleet, opened, publisher.relayed)
                opened.join(member.limits, member)
                group.start_soon(publisher.keep_writing, claim.lease)
                facts = await self._facts_of(opened)
                group.cancel_scope.cancel()
            await publisher.write()
        # Not the stored length: by now someone may have resumed the run.
        length = claim.journal.length
        return None if facts is None else {"stop": length, **facts}

    async def _facts_of(self, segment: Segment) -> Record | None:
        """What its caller should know beyond the journal, or None if its end is not the last."""
        try:
            result = await self._drive(segment)
        except Exception as error:
            if not segment.claim.ended:
                raise
            if segment.claim.ended != "failed" and isinstance(error, InvalidAnswerError):
                return None if segment.claim.ended == "queued" else {"refusal": str(error)}
            logger.error("Run %r failed", segment.checkpoint_id, exc_info=error)
            return {"error": described(error)}
        if result.status == "queued" or result.status != segment.claim.ended:
            return None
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
