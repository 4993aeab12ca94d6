"""A Runner that stores and checks a run as usual, and then leaves the running to a fleet."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio

from adk.errors import CheckpointNotFoundError, RunConflictError, TemporalError
from adk.runner.options import ResumeOptions, StartOptions
from adk.runner.result import Out_co, RunResult
from adk.runner.runner import Answers, Runner
from adk.runner.segment import Segment
from adk.temporal.fleet import Fleet
from adk.temporal.following import Follower
from graphflow.base.validate import seconds
from graphflow.errors import StepTimeoutError, UsageError
from graphflow.journal.address import escape
from graphflow.runtime.observe.events import RunInterrupted
from graphflow.runtime.observe.feed import EventFeed


class RemoteRunner(Runner[Out_co]):
    """Its segments go to the workers of one pool."""

    def __init__(self, target: Any, fleet: Fleet, pool: str | None = None) -> None:
        super().__init__(target, store=fleet.tables.store, clock=fleet.clock)
        self._fleet, self._pool = fleet, pool or fleet.pool_of(self.target.name)

    async def send_event(self, checkpoint_id: str, name: str, value: Any = None) -> None:
        """Put an event in a run's inbox. If the run waits for it, a worker goes on with it."""
        await self._prepare_for({})
        await super().send_event(checkpoint_id, name, value)
        await self._wake(checkpoint_id)

    async def _start(self, value: Any, options: StartOptions, feed: EventFeed | None) -> Segment:
        await self._prepare_for(options)
        return await super()._start(value, options, feed)

    async def _reopen(
        self,
        checkpoint_id: str,
        answers: Answers,
        options: ResumeOptions,
        feed: EventFeed | None,
        *,
        by_itself: bool = False,
    ) -> Segment | RunResult[Out_co]:
        await self._prepare_for(options)
        opened = await super()._reopen(checkpoint_id, answers, options, feed)
        if isinstance(opened, Segment) and opened.claim.before.status == "queued":
            await opened.claim.undo()
            raise RunConflictError(
                f"Run {checkpoint_id!r} is already waiting for a worker. Wait for it, or cancel it."
            )
        return opened

    async def _prepare_for(self, options: Mapping[str, Any]) -> None:
        """Fail before anything is stored."""
        for name in ("deps", "callbacks", "options"):
            if options.get(name) not in (None, (), []):
                raise UsageError(
                    f"{name}= cannot travel to another machine. Give deps= and callbacks= to "
                    "worker(), and options to the models themselves."
                )
        await self._fleet.client()
        await self._fleet.tables.fleet_id()

    async def _hand_over(self, segment: Segment) -> None:
        with anyio.CancelScope(shield=True):
            await self._fleet.hand_over(segment, await self._queue())

    async def _queue(self) -> str:
        return await self._fleet.queue(self.target.name, self._pool)

    async def _wake(self, id: str) -> None:
        fleet = self._fleet
        if (queue := await fleet.queue_of(id)) is None:
            target = (await fleet.store.info(id)).target
            pool = self._pool if target == self.target.name else fleet.pool_of(target)
            queue = await fleet.queue(target, pool)
        await fleet.wake(id, queue)

    def _follower(self, id: str, events: EventFeed | None) -> Follower:
        return Follower(self._fleet, self.target, id, events)

    async def _drive(self, opened: Segment | RunResult[Out_co]) -> RunResult[Out_co]:
        if isinstance(opened, RunResult):
            return opened
        follower = self._follower(opened.checkpoint_id, opened.feed)
        with anyio.CancelScope(shield=True):
            await follower.begin(len(opened.claim.stored.raw) + 1)
            await self._hand_over(opened)
        with opened.control.scope:  # Leaving a stream's block cancels this.
            result = await self._follow(follower, opened.options)
            if opened.feed is not None and result.status == "interrupted":
                opened.feed.emit(RunInterrupted, escape(self.target.name), result.interrupts)
            return result
        return await self.read(opened.checkpoint_id)

    async def _follow(self, follower: Follower, options: Mapping[str, Any]) -> RunResult[Out_co]:
        """Wait as `run` does. A caller who stops waiting cancels the run."""
        timeout = options.get("timeout")
        limit = math.inf if timeout is None else seconds(timeout)
        deadline = anyio.current_time() + limit
        try:
            # A worker times the first segment, and fails the run. But none may ever take it.
            with anyio.CancelScope(deadline=deadline + self._fleet.takeover) as timer:
                result = await follower.stop()
                timer.deadline = deadline
                while options.get("wait") and _goes_on_by_itself(result):
                    result = await follower.stop()
                return result
        except anyio.get_cancelled_exc_class():
            await self._abandon(follower)
            raise
        await self._abandon(follower)
        raise StepTimeoutError(
            f"Run {follower.id!r} took longer than its timeout of {limit:g} s. It can be resumed."
        )

    async def _abandon(self, follower: Follower) -> None:
        # However the run then ends, the caller is leaving with a reason of its own.
        with anyio.move_on_after(self._fleet.takeover, shield=True), suppress(Exception):
            if await self.cancel(follower.id):
                while (await follower.stop()).status == "interrupted":
                    pass

    async def _cancel_if_idle(self, checkpoint_id: str) -> bool:
        if cancelled := await super()._cancel_if_idle(checkpoint_id):
            with suppress(CheckpointNotFoundError, TemporalError):  # The cancel itself is stored.
                await self._cancel_children(checkpoint_id)
                await self._fleet.announce_stop(checkpoint_id)
                await self._wake(checkpoint_id)  # Or its workflow would sleep on in vain.
        return cancelled

    async def _cancel_children(self, id: str) -> None:
        """Or a timer would wake a child whose parent has ended. A resume goes on with both."""
        for child in await self._fleet.unfinished_children(id):
            with suppress(CheckpointNotFoundError):
                await self.cancel(child)


def _goes_on_by_itself(result: RunResult[Any]) -> bool:
    return result.status == "interrupted" and not result.needs_an_answer
