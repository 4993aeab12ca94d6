"""A child run, as the step that stands for it in its parent drives it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

import anyio
from pydantic import TypeAdapter
from temporalio import activity

from adk.agents.agent import record_stop_reason
from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    RunConflictError,
    TemporalError,
)
from adk.runner.answers import as_data
from adk.runner.claim import creating
from adk.runner.options import StartOptions, When
from adk.runner.result import RunResult
from adk.runner.segment import Segment
from adk.temporal.children.relay import ChildFollower, Mirror, take_over_session
from adk.temporal.database.patience import patiently
from adk.temporal.fleet import Fleet
from adk.temporal.following import Follower
from adk.temporal.remote import RemoteRunner
from graphflow.base.clock import to_millis
from graphflow.base.concurrency import task_group
from graphflow.errors import CheckpointMismatchError, StepError, StoreError
from graphflow.journal.address import PLACED
from graphflow.journal.interrupts import Interrupt
from graphflow.journal.log import RunLog
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.works.cells import SESSION, SESSION_CODEC
from graphflow.runtime.works.interrupts import TimedOut
from graphflow.tools.answers import Edit, Reject

MARK = PLACED


class Part(Component[Any, Any]):
    """An agent or tool of some target, as a target of its own."""

    def __init__(self, work: Work[Any, Any]) -> None:
        self._work = work

    def __work__(self) -> Work[Any, Any]:
        return self._work


class Child(RemoteRunner[Any]):
    """One child run. Its id follows from the step's, so a parent that moves finds it again."""

    def __init__(
        self,
        fleet: Fleet,
        pool: str,
        parent: Segment,
        step: Step,
        work: Work[Any, Any],
        relayed: dict[str, int],
    ) -> None:
        super().__init__(Part(work), fleet, pool)
        self._parent, self._step, self._relayed = parent, step, relayed
        self._id = f"{parent.checkpoint_id[:200]}~{step.key[:16]}"
        self._following = ChildFollower(fleet, self.target, self._id, step, relayed)
        self._mark = step.group(MARK)
        self._marked: dict[str, Any] = dict(self._mark.replay.started or {})
        self._latest: RunResult[Any]

    async def __call__(self, value: Any) -> Any:
        step, is_tool = self._step, self.target.work.kind == "tool"
        try:
            if self._marked.get("run") != self._id:
                if "length" in self._marked:
                    await patiently(self._copy, self._marked["run"], self._marked["length"])
                self._marked = {}
                await self._note()
            self._latest = await patiently(self._reach, as_data(value) if is_tool else value)
            await self._relay_pauses()
            stored = await RunLog.read(self._fleet.store, self._id)
        except (CheckpointMismatchError, StoreError) as error:
            raise Abort(error) from None  # No failure of the child's, for the parent to catch.
        except Exception:
            await self._note(failure_told=True)
            raise
        if self._latest.status == "cancelled":
            if self._parent.control.cancelled:
                raise Paused
            raise StepError("Cancelled", f"The child run {self._id!r} was cancelled.")
        self._relayed.pop(self._id, None)
        step.spend(self._latest.usage)
        await take_over_session(step, stored)
        if not is_tool:
            record_stop_reason(step, self._latest.stop_reason)
        elif self._marked.get("edit") is not None:
            step.attach(Edit(self._marked["edit"]))
        return self._latest.output

    async def _note(self, **facts: Any) -> None:
        """Commit what the parent has to know of the child, should it move."""
        known: Any = {"pool": self._pool, "run": self._id, **self._marked, **facts}
        self._marked = dict(self._mark.mark_started(**known))
        await self._step.commit()

    async def _copy(self, original: str, length: int) -> None:
        """Give a fork a child of its own: the original's, as it was when the parent last paused."""
        with suppress(CheckpointExistsError, CheckpointNotFoundError):
            records = (await RunLog.read(self.store, original)).forked(length, self._step.key)
            run = self._new_run(self._id, self.target.name)
            async with creating(self.store, run, records) as claim:
                await claim.end("cancelled", self._now(), letters=0)

    async def _reach(self, value: Any) -> RunResult[Any]:
        """Start the run, go on with it, or wait for it, whichever it needs."""
        try:
            await self.store.info(self._id)
        except CheckpointNotFoundError:
            step = self._step
            session = step.visible_cell(SESSION.key)
            options = StartOptions(checkpoint_id=self._id, session=SESSION_CODEC.load(session))
            return await self.run(value, **options)
        if self._marked.get("failure_told"):  # So this is a retry or a resume.
            await self._note(failure_told=False)
            return await self._answer({}, None)
        return await self._rejoin()

    async def _rejoin(self) -> RunResult[Any]:
        """Take up a child that has been on its own."""
        letters = len(await self.store.inbox(self._id))
        await self._following.begin(len(await self.store.read(self._id)))
        info = await self.store.info(self._id)
        due = info.wake_at is not None and to_millis(info.wake_at) <= self._now()
        if due or info.status in ("queued", "running", "crashed"):
            result = await self._follow(self._following, {})
        else:
            await self._following.begin(0)
            if (result := await self.read(self._id)).error is not None:
                raise result.error
        if result.status == "cancelled" and len(await self.store.inbox(self._id)) == letters:
            return await self._answer({}, None)  # That cancel came before the parent went on.
        return result

    async def _answer(self, answers: dict[str, Any], actor: str | None) -> RunResult[Any]:
        while True:
            try:
                return await self.resume(self._id, answers, actor=actor)
            except RunConflictError:  # One of its timers has woken it.
                await anyio.sleep(self._fleet.takeover / 10)

    async def _relay_pauses(self) -> None:
        """Ask the child's questions as the parent's own, until none is left or none is answered."""
        unanswered: dict[str, Paused] = {}
        while self._latest.status == "interrupted":
            pauses = self._latest.interrupts
            if (pause := next((p for p in pauses if p.id not in unanswered), None)) is None:
                await self._note(length=len(await self._fleet.store.read(self._id)))
                raise Paused.together(unanswered[each.id] for each in pauses)
            mirror = Mirror(pause, self._now(), partial(self._deliver, pause))
            try:
                await self._step.child(f":child-{pause.id}", mirror).execute(pause.info)
            except Paused as paused:
                unanswered[pause.id] = paused

    async def _deliver(self, pause: Interrupt, answer: Any, actor: str | None) -> None:
        if isinstance(answer, TimedOut):  # The child has the same timer.
            self._latest = await patiently(self._rejoin)
            return
        if pause.kind == "approval" and self.target.work.kind == "tool":
            verdict: object = TypeAdapter(bool | Reject | Edit).validate_python(answer)
            await self._note(edit=dict(verdict.arguments) if isinstance(verdict, Edit) else None)
        self._latest = await patiently(self._answer, {pause.id: answer}, actor)

    def _follower(self, id: str, events: EventFeed | None) -> Follower:
        return self._following

    async def _prepare_for(self, options: Mapping[str, Any]) -> None:
        """Nothing: a child is stored even while Temporal is down."""

    async def _hand_over(self, segment: Segment) -> None:
        with suppress(TemporalError):  # It is stored by then, and a worker will find it.
            await self._fleet.hand_over(segment, await self._queue(), self._parent.checkpoint_id)

    async def _follow(self, follower: Follower, options: Mapping[str, Any]) -> RunResult[Any]:
        async with task_group() as group:
            if self.target.work.kind == "agent":
                group.start_soon(self._pass_on_a_gentle_cancel)
            result = await super()._follow(follower, options)
            group.cancel_scope.cancel()
        return result

    async def _pass_on_a_gentle_cancel(self) -> None:
        control = self._parent.control
        while not (control.cancelled and control.stop_request.points):
            await control.mail.wait()
        for when in control.stop_request.points:
            await self.cancel(self._id, when=cast(When, when))

    async def _abandon(self, follower: Follower) -> None:
        control = self._parent.control
        stopped = control.requested or control.error is not None or activity.is_cancelled()
        if control.cancelled or not stopped:  # Otherwise the parent only moves to another worker.
            await super()._abandon(follower)
