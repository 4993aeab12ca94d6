"""Placement: an agent or tool that belongs in another pool runs there as a child run."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from pydantic import TypeAdapter

from adk.agents.report import file_stop_reason
from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.runner.options import ResumeOptions
from adk.runner.result import RunResult
from adk.runner.segment import Segment
from adk.runner.stored import StoredRun
from adk.temporal.database.patience import patiently
from adk.temporal.database.slots import Slots
from adk.temporal.errors import TemporalError
from adk.temporal.fleet import Fleet
from adk.temporal.following import Follower
from adk.temporal.remote import RemoteRunner
from graphflow.errors import InvalidAnswerError, StepError
from graphflow.runtime import events
from graphflow.runtime.cells import SESSION, Updates
from graphflow.runtime.fan_out import Gather
from graphflow.runtime.replay import interrupt_of
from graphflow.runtime.run import EventFeed, to_millis
from graphflow.runtime.signals import Interrupt, Paused
from graphflow.runtime.state import Update
from graphflow.runtime.step import Step
from graphflow.runtime.waits import TimeIsUp, Wait
from graphflow.runtime.work import Component, Work
from graphflow.tools.answers import Edit, Reject

_MARK = ":placed"


class Member:
    """The fleet as the steps of one segment see it."""

    def __init__(self, fleet: Fleet, segment: Segment) -> None:
        self._fleet, self._segment = fleet, segment
        self.slot = Slots(fleet.tables, segment.claim.lease).slot

    def elsewhere(self, step: Step, work: Work[Any, Any], value: Any) -> Awaitable[Any] | None:
        """Run the work in its pool, if it has one. A step that has begun stays where it began."""
        begun = step.unreached or {}
        pool = self._fleet.placement.get(work.name)
        if _MARK in begun:
            pool = (begun[_MARK].started or {}).get("pool")
        elif step.parent is None or any(past.stored for past in begun.values()):
            return None
        return None if pool is None else _Child(self._fleet, pool, self._segment, step, work)(value)


class Part(Component[Any, Any]):
    """An agent or tool of some target, as a target of its own."""

    def __init__(self, work: Work[Any, Any]) -> None:
        self._work = work

    def __work__(self) -> Work[Any, Any]:
        return self._work


class _Child(RemoteRunner[Any]):
    """One child run. Its id follows from the step's, so a parent that moves finds it again."""

    def __init__(
        self, fleet: Fleet, pool: str, parent: Segment, step: Step, work: Work[Any, Any]
    ) -> None:
        super().__init__(Part(work), fleet, pool)
        self._parent, self._step = parent, step
        self._id = f"{parent.checkpoint_id[:200]}~{step.key[:16]}"
        self._events = step.run.events and _Relay(step.run.events, step.address)
        self._latest: RunResult[Any]

    async def __call__(self, value: Any) -> Any:
        step = self._step
        mark = step.child(_MARK, Gather())
        if mark.past is None or mark.past.started is None:
            mark.write("started", pool=self._pool, run=self._id)
            await step.commit()
        session = step.run.updates.at(SESSION.key, max(step.version, step.updated))
        self._latest = await patiently(self._reach, value, SESSION.codec.load(session))
        await self._relay_pauses()
        if self._latest.status == "cancelled":
            raise StepError("Cancelled", f"The child run {self._id!r} was cancelled.")
        step.spend(self._latest.usage)
        await self._take_over_session()
        if self._target.work.kind == "agent":
            file_stop_reason(step, self._latest.stop_reason)
        return self._latest.output

    async def _reach(self, value: Any, session: dict[str, Any]) -> RunResult[Any]:
        """Start the run, go on with it, or wait for it, whichever it needs."""
        follower = Follower(self._fleet, self._target, self._id, self._events)
        try:
            await follower.begin(len(await self.store.read(self._id)))
        except CheckpointNotFoundError:
            options: Any = {"checkpoint_id": self._id, "session": session}
            with suppress(TemporalError):  # It is stored by then, and a worker will find it.
                return await self._drive(await self._start(value, options, self._events))
        info = await self.store.info(self._id)
        if info.status in ("failed", "cancelled"):
            return await self._answer({}, None)
        due = info.wake_at is not None and to_millis(info.wake_at) <= self._now()
        if info.status == "completed" or (info.status == "interrupted" and not due):
            return await self.read(self._id)
        return await self._follow(follower, {})

    async def _answer(self, answers: dict[str, Any], actor: str | None) -> RunResult[Any]:
        options: ResumeOptions = {"actor": actor}
        while True:
            try:
                return await self._drive(
                    await self._reopen(self._id, answers, options, self._events)
                )
            except RunConflictError:  # One of its timers has woken it.
                await anyio.sleep(self._fleet.takeover / 10)

    async def _relay_pauses(self) -> None:
        """Ask the child's questions as the parent's own, until none is left or none is answered."""
        unanswered: dict[str, Paused] = {}
        while self._latest.status == "interrupted":
            pauses = self._latest.interrupts
            if (pause := next((p for p in pauses if p.id not in unanswered), None)) is None:
                raise Paused.together(unanswered[each.id] for each in pauses)
            mirror = _Mirror(pause, self._now(), partial(self._deliver, pause))
            try:
                await self._step.child(f":child-{pause.id}", mirror).execute(pause.info)
            except Paused as paused:
                unanswered[pause.id] = paused

    async def _deliver(self, pause: Interrupt, answer: Any, actor: str | None) -> None:
        answers = {} if isinstance(answer, TimeIsUp) else {pause.id: answer}
        self._latest = await patiently(self._answer, answers, actor)
        if answers and pause.kind == "approval" and self._target.work.kind == "tool":
            verdict: object = TypeAdapter(bool | Reject | Edit).validate_python(answer)
            self._step.report = verdict if isinstance(verdict, Edit) else None

    async def _take_over_session(self) -> None:
        updates, given = Updates(), {}
        stored = await StoredRun.read(self._fleet.store, self._id)
        for position, record in enumerate(stored.records):
            if record["type"] == "update" and record["cell"] == SESSION.key:
                updates.apply(SESSION.key, record["delta"])
                if position == 1 and "address" not in record:
                    given = SESSION.codec.load(updates.latest(SESSION.key))
        left = SESSION.codec.load(updates.latest(SESSION.key))
        if left != given:
            change = partial(_changed, given, left)
            await self._step.child(":session", Update(SESSION)).execute(change)

    async def _abandon(self, follower: Follower) -> None:
        control = self._parent.control
        moves = control.error is not None or (control.requested and not control.cancelled)
        if not moves:
            await super()._abandon(follower)


def _changed(given: dict[str, Any], left: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Make only the child's own changes, since its siblings may have made others."""
    kept = {key: value for key, value in now.items() if key in left or key not in given}
    return kept | {key: value for key, value in left.items() if (key, value) not in given.items()}


class _Mirror(Wait):
    """A child's pause. It is settled only once the child has taken the answer."""

    def __init__(
        self, pause: Interrupt, now: int, deliver: Callable[[Any, str | None], Awaitable[None]]
    ) -> None:
        left = None if pause.wake_at is None else (to_millis(pause.wake_at) - now) / 1000
        super().__init__(pause.kind, Any, left)
        self._schema, self._deliver = pause.answer_schema, deliver

    def schema(self) -> dict[str, Any]:
        return dict(self._schema or {})

    async def perform(self, step: Step, info: Any, /) -> Any:
        answer = await super().perform(step, info)
        try:
            await self._deliver(answer, step.run.actor)
        except InvalidAnswerError as error:
            step.run.refusal = error
            raise Paused([interrupt_of(step.run.questions[step.key[:16]])]) from None
        return answer


class _Relay(EventFeed):
    """Puts a child's events under the parent's step, which reports its own start and end."""

    _OWN = (events.StepStarted, events.StepFinished, events.StepFailed, events.StepPaused)

    def __init__(self, parent: EventFeed, address: str) -> None:
        self._parent, self._address = parent, address

    def emit(self, event: Callable[..., events.Event], address: str, *fields: Any) -> None:
        _, slash, rest = address.partition("/")
        of_the_run = event in (events.OutputChunk, events.RunInterrupted)
        if not of_the_run and (rest or event not in self._OWN):
            self._parent.emit(event, self._address + slash + rest, *fields)
