"""How a child run's pauses, events and changes to the session become its parent's."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from adk.runner.stored import StoredRun
from adk.runner.target import Target
from adk.temporal.fleet import Fleet
from adk.temporal.following import Follower
from graphflow.base.clock import to_millis
from graphflow.errors import InvalidAnswerError
from graphflow.journal.records import Record
from graphflow.runtime import events
from graphflow.runtime.cells import SESSION, Updates
from graphflow.runtime.past import Past
from graphflow.runtime.run import EventFeed
from graphflow.runtime.signals import Interrupt
from graphflow.runtime.state import Update
from graphflow.runtime.step import Step
from graphflow.runtime.waits import Wait

Deliver = Callable[[Any, str | None], Awaitable[None]]
"""Gives the child an answer from an actor, or raises InvalidAnswerError."""


class Mirror(Wait):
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
        step.past = step.past or Past()  # So that it asks only once.
        sent = step.past.started or {}
        while True:
            if "answer" not in sent:
                step.notes = {}
                data = self.codec.dump(await super().perform(step, info))
                sent = step.write("started", answer=data, **step.notes)
                await step.commit()
            step.notes = {name: sent[name] for name in ("actor", "letter") if name in sent}
            try:
                await self._deliver(answer := self.codec.load(sent["answer"]), sent.get("actor"))
                return answer
            except InvalidAnswerError as error:
                if "letter" not in sent:  # An ill-typed event is only skipped.
                    step.run.refusal = error
                sent = step.write("started")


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


async def take_over_session(step: Step, child: StoredRun) -> None:
    """Make the child's changes to the session in its parent's."""
    updates, given = Updates(), {}
    for position, record in enumerate(child.records):
        if record["type"] == "update" and record["cell"] == SESSION.key:
            updates.apply(SESSION.key, record["delta"])
            if position == 1 and "address" not in record:
                given = SESSION.codec.load(updates.latest(SESSION.key))
    left = SESSION.codec.load(updates.latest(SESSION.key))
    if left != given:
        await step.child(":session", Update(SESSION)).execute(partial(_changed, given, left))


def _changed(given: dict[str, Any], left: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Make only the child's own changes, since its siblings may have made others."""
    kept = {key: value for key, value in now.items() if key in left or key not in given}
    return kept | {key: value for key, value in left.items() if (key, value) not in given.items()}
