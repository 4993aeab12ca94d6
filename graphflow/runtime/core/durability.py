"""What a Runner gives a run: its journal, its inbox, its answers and the requests to stop."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from graphflow.journal.inbox import Inbox
from graphflow.journal.log import JournalSource, RunLog
from graphflow.journal.records import AskedRecord, OnChanged
from graphflow.journal.request_writer import RequestWriter
from graphflow.journal.writer import Journal
from graphflow.messages.message import Message
from graphflow.runtime.core.answers import Answers
from graphflow.runtime.core.items import RunItems
from graphflow.runtime.signals import Abort


class StopRequest:
    """Asks a run to stop at a safe point, rather than where it stands.

    Any request keeps the next step from starting. A step that has safe points of its own, such as
    an agent, defers that with `Step.defer_stop`, and looks here for their names.
    """

    points: frozenset[str] = frozenset()
    deadline = math.inf
    """When, by anyio's clock, the run has to stop even if a thread of its own is still busy."""

    def add(self, point: str, deadline: float) -> None:
        """Ask for a stop at this safe point too, or else at the deadline."""
        self.points |= {point}
        self.deadline = min(self.deadline, deadline)


NO_STOP = StopRequest()


class SharedLimits(Protocol):
    """Counts `concurrency=` and `rate_limit=` over many machines."""

    def slot(
        self, name: str, concurrency: int | None, rate_limit: float | None
    ) -> AbstractAsyncContextManager[None]:
        """Wait until an attempt may start, counting all that have this name on any machine."""


class Durability:
    """All that a stored run has and a bare `invoke` lacks.

    Args:
        source: The store.
        log: The run as it was read from there.
        journal: Continues that log.
        conversation: The messages that the run starts from.
        lasting: The cells that it takes over from its conversation.
        on_restart: Is called with a paused step that is about to go on, within the same pass.
        refuse_repeat: Is given the name of a tool that must not repeat, before a call of it. It
            raises ToolError if an earlier turn has left a call of that tool of unknown outcome.
        may_wait: Says whether the owner keeps the run through a short sleep, rather than pause it.
    """

    def __init__(
        self,
        source: JournalSource,
        log: RunLog,
        journal: Journal,
        inbox: Inbox,
        *,
        conversation: Sequence[Message] = (),
        lasting: Mapping[str, Any] | None = None,
        user: str | None = None,
        items: RunItems | None = None,
        answers: Answers | None = None,
        on_changed: OnChanged | None = None,
        stop: StopRequest = NO_STOP,
        limits: SharedLimits | None = None,
        on_restart: Callable[[Any], None] = lambda step: None,
        refuse_repeat: Callable[[str], Awaitable[None]] | None = None,
        may_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        self.checkpoint_id, self.conversation_id = log.checkpoint_id, log.start.get("conversation")
        self.journal, self.inbox, self.conversation = journal, inbox, conversation
        self.answers, self.stop = answers or Answers(log, inbox, journal.append), stop
        self.user, self._source, self.on_restart = user, source, on_restart
        self.items, self.refuse_repeat, self.may_wait = items, refuse_repeat, may_wait
        self.on_changed, self.limits = on_changed, limits
        self.is_asleep = False
        """The run is waiting through a short sleep."""
        self.new_messages: list[Message] = []
        """The replies and tool results that have been recorded since `log` was read."""
        self.requests = RequestWriter(log.records, journal, conversation)
        self.is_child = "parent" in log.start
        """It does one step of another run, which has placed that on other machines."""
        self.began_in_format_1 = log.start["format"] == 1
        self.salt = log.start["key"]
        """For the digests of inputs. Unlike the key of the run, a fork keeps it."""
        self.restored = log.restore(lasting or {})
        self.interrupts = log.unanswered()
        """The "asked" records by id."""
        self.withdrawn = log.withdrawn_interrupts if log.end else frozenset()
        self.replaced_code: dict[tuple[str, str], dict[int, int]] = {}
        """By a step's name and digest, each stored `code` with the one that now has its place."""

    def note_asked(self, asked: AskedRecord) -> None:
        """Take in an interrupt that a step has just opened, or stored again with another schema."""
        self.interrupts[asked["id"]] = asked

    def is_due(self, asked: AskedRecord, now: int) -> bool:
        """Whether an interrupt has its answer or its event, or its time is up."""
        return (
            self.answers.is_due(asked["id"])
            or asked.get("wake_at", math.inf) <= now
            or self.next_event(asked) is not None
        )

    def still_open(self, ids: Sequence[str], now: int) -> list[AskedRecord] | None:
        """These interrupts, or None if a step that waits for them has to be entered."""
        asked = [self.interrupts[id] for id in ids if id in self.interrupts]
        is_due = len(asked) < len(ids) or any(self.is_due(record, now) for record in asked)
        # `on_changed=` may be meant for a step beneath that one, which then has to be reached.
        return None if is_due or self.on_changed is not None else asked

    def next_event(self, asked: AskedRecord) -> int | None:
        """The index of the event that an interrupt is to consider next, if there is one."""
        passed = self.restored.passed_events.get(asked["address"], ())
        return self.inbox.find_event(asked, self.restored.taken_events, passed)

    def use_event(self, index: int) -> None:
        """Keep an event from all further interrupts."""
        self.restored.taken_events.add(index)

    def pass_event(self, index: int, asked: AskedRecord) -> None:
        """Keep an event from this interrupt alone."""
        self.restored.passed_events.setdefault(asked["address"], set()).add(index)

    async def read_log(self) -> RunLog:
        """Commit, and read the run again. A fault of the store ends the run."""
        await self.commit()
        try:
            return await RunLog.read(self._source, self.checkpoint_id)
        except Exception as error:
            raise Abort(error) from None

    async def commit(self) -> None:
        """Make all records so far durable. A fault of the store ends the run."""
        answers = self.answers
        # An answer is recorded as it is taken, so this commit holds all that are taken by now.
        stores_answers = not (answers.are_stored or answers.own.pending or answers.refusal)
        try:
            await self.journal.commit()
        except Exception as error:
            raise Abort(error) from None
        if stores_answers:
            answers.mark_stored()
