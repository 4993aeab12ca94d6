"""How a child run's pauses, events and changes to the session become its parent's."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from adk.runner.target import Target
from adk.temporal.errors import Record
from adk.temporal.fleet import Fleet
from adk.temporal.following import Follower
from graphflow.base.clock import to_millis
from graphflow.errors import InvalidAnswerError
from graphflow.journal.cells import CellHistory
from graphflow.journal.interrupts import Interrupt
from graphflow.journal.log import RunLog
from graphflow.runtime.core.step import Step
from graphflow.runtime.observe import events
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.works.cells import SESSION, SESSION_CODEC, UpdateWork
from graphflow.runtime.works.interrupts import InterruptWork

Deliver = Callable[[Any, str | None], Awaitable[None]]
"""Gives the child an answer from an actor, or raises InvalidAnswerError."""


class Mirror(InterruptWork):
    """A child's pause. It is settled only once the child has taken the answer.

    The answer is committed before it is sent, so a parent that moves meanwhile neither loses an
    event nor gives it to a second wait.
    """

    def __init__(self, pause: Interrupt, now: int, deliver: Deliver) -> None:
        left = None if pause.wake_at is None else (to_millis(pause.wake_at) - now) / 1000
        super().__init__(pause.kind, Any, left)
        self._schema, self._deliver = pause.answer_schema, deliver

    def schema(self) -> dict[str, Any]:
        return dict(self._schema or {})

    async def perform(self, step: Step, info: Any, /) -> Any:
        step.keep_for_retry()  # So that it asks only once.
        while True:
            sent = step.replay.started
            if sent is None or "answer" not in sent:
                resolution = await self.resolve(step, info)
                sent = step.mark_started(
                    answer=self.codec.dump(resolution.value), **resolution.source
                )
                await step.commit()
            try:
                await self._deliver(answer := self.codec.load(sent["answer"]), sent.get("actor"))
            except InvalidAnswerError as error:
                if (
                    "letter" not in sent and step.run.durability
                ):  # An ill-typed event is only skipped.
                    step.run.durability.answers.refuse(error)
                step.mark_started()
            else:
                if "actor" in sent:
                    step.annotate(actor=sent["actor"])
                if "letter" in sent:
                    step.annotate(letter=sent["letter"])
                return answer


class ChildFollower(Follower):
    """Passes on each of a child's events once, however often the parent moves or sleeps."""

    def __init__(
        self, fleet: Fleet, target: Target, id: str, step: Step, relayed: dict[str, int]
    ) -> None:
        super().__init__(fleet, target, id, step.run.events and _Relay(step.run.events, step))
        self._relayed, self._seq, self._in_time = relayed, relayed.get(id, 0), True

    async def begin(self, length: int) -> None:
        """Pass on the events so far."""
        for position, entry in await self._fleet.feed.read(self.id, self._position):
            self._position = position
            self._pass_on(entry)
        self._length = length

    def _pass_on(self, entry: Record) -> None:
        super()._pass_on(entry)
        self._relayed[self.id] = self._seq


class _Relay(EventFeed):
    """Puts a child's events under the parent's step, which reports its own start and end."""

    _OWN = (events.StepStarted, events.StepFinished, events.StepFailed, events.StepPaused)

    def __init__(self, parent: EventFeed, step: Step) -> None:
        self._parent, self._address = parent, step.address

    def emit(self, event: Callable[..., events.Event], address: str, *fields: Any) -> None:
        _, slash, rest = address.partition("/")
        if event is not events.OutputChunk and (rest or event not in self._OWN):
            self._parent.emit(event, self._address + slash + rest, *fields)


async def take_over_session(step: Step, child: RunLog) -> None:
    """Make the child's changes to the session in its parent's."""
    updates, given = CellHistory(), {}
    for position, record in enumerate(child.records):
        if record["type"] == "update" and record["cell"] == SESSION.key:
            updates.apply(SESSION.key, record["delta"])
            if position == 1 and "address" not in record:
                given = SESSION_CODEC.load(updates.latest(SESSION.key))
    left = SESSION_CODEC.load(updates.latest(SESSION.key))
    if left != given:
        await step.child(":session", UpdateWork(SESSION)).execute(partial(_changed, given, left))


def _changed(given: dict[str, Any], left: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Make only the child's own changes, since its siblings may have made others."""
    kept = {key: value for key, value in now.items() if key in left or key not in given}
    return kept | {key: value for key, value in left.items() if (key, value) not in given.items()}
