"""Answers on their way to their interrupts: those of the resume, and those in the inbox.

The answers of one resume count together or not at all. Only an interrupt's own step has its type,
with its validators, so each step first accepts its answer, and none takes it before all have.

Of two resumes that answer one interrupt, the first that the owner learns of wins. The other is
refused, unless it gives the same answer.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

import anyio

from graphflow.base.concurrency import Notifier
from graphflow.errors import InvalidAnswerError
from graphflow.journal.inbox import Inbox, digest_answer
from graphflow.journal.log import RunLog
from graphflow.journal.records import RefusedRecord
from graphflow.values.sent import Sent

_ACCEPT_SECONDS = 0.1
"""For how long a step waits, where it stands, for the other answers of its resume to be accepted.
After that it pauses, since it may hold a slot that their steps need."""


@dataclass(eq=False)
class AnswerSet:
    """The answers of one resume."""

    pending: dict[str, Sent] = field(default_factory=dict)
    """Those that no interrupt has taken yet, by id."""
    actor: str | None = None
    message_id: str | None = None
    """Of the inbox message that brought them, if one did."""
    accepted: set[str] = field(default_factory=set)
    """Those of `pending` that their interrupts have accepted."""
    first_accepted_at: float | None = None
    changed: Notifier = field(default_factory=Notifier)

    @classmethod
    def of(cls, data: Mapping[str, object], classes: Mapping[str, list[str]]) -> "AnswerSet":
        """The answers that a record or a message holds."""
        return cls({id: Sent(answer, classes.get(id)) for id, answer in data.items()})

    @property
    def is_accepted(self) -> bool:
        """Whether all may be taken, or none is left."""
        return len(self.accepted) == len(self.pending)


class Answers:
    """All the answers that one segment has.

    Args:
        log: The run as the segment found it.
        record: Appends to the run's journal.
        own: What the resume that began the segment brought.
    """

    def __init__(
        self,
        log: RunLog,
        inbox: Inbox,
        record: Callable[[RefusedRecord], None],
        own: AnswerSet | None = None,
    ) -> None:
        self._log, self._inbox, self._record = log, inbox, record
        self.own = own or AnswerSet()
        self.refusal: InvalidAnswerError | None = None
        """Why `own` was refused. The Runner raises this once the run has stopped."""
        self.are_stored = not self.own.pending
        self.stored = Notifier()
        self._by_id = {id: [self.own] for id in self.own.pending}
        """For each interrupt, the sets that have answered it, in their order."""
        self._closed: dict[str, str | None] = {}
        """The interrupts that this segment has closed, with the digests of their answers."""
        self._messages_read = 0

    def start_afresh(self, log: RunLog, inbox: Inbox) -> None:
        """Forget the interrupts so far, since the run has continued as new with these."""
        self._log, self._inbox = log, inbox
        self._by_id, self._closed, self._messages_read = {}, {}, 0

    def first_for(self, id: str) -> AnswerSet | None:
        """The set whose answer an interrupt is to consider next."""
        self._read_messages()
        return next((given for given in self._by_id.get(id, ()) if id in given.pending), None)

    def are_settled(self) -> bool:
        """Whether no answer is waiting to be taken, and no sender to be told of a refusal."""
        self._read_messages()
        return self.refusal is None and not any(map(self.first_for, list(self._by_id)))

    def is_due(self, id: str) -> bool:
        """Whether an interrupt has an answer to accept, or one that it may take."""
        given = self.first_for(id)
        return given is not None and (id not in given.accepted or given.is_accepted)

    async def accept(self, given: AnswerSet, id: str) -> bool:
        """Accept one answer of a set, and say whether the others have been dealt with too."""
        if id not in given.accepted:
            given.accepted.add(id)
            if given.is_accepted and len(given.pending) > 1:
                given.changed.notify()
                self._inbox.changed.notify()
        if not given.is_accepted:
            given.first_accepted_at = given.first_accepted_at or anyio.current_time()
            with anyio.CancelScope(deadline=given.first_accepted_at + _ACCEPT_SECONDS):
                await given.changed.wait()
        return given.is_accepted

    def close(self, id: str, digest: str | None) -> None:
        """Note that an interrupt has taken the answer with this digest, or has closed without."""
        self._read_messages()
        self._closed[id] = digest
        for given in self._by_id.get(id, ()):
            if id in given.pending:
                self._settle(given, id, digest == self.digest(given.pending[id]))

    def reopen(self, id: str, error: InvalidAnswerError) -> None:
        """Refuse an answer after all, which its interrupt had only passed on to a child run."""
        self._closed.pop(id, None)
        for given in self._by_id.get(id, ()):
            if id not in given.pending:
                self.refuse(given, error)
        self._by_id[id] = [given for given in self._by_id.get(id, ()) if id in given.pending]

    def digest(self, answer: Sent) -> str:
        """What tells later whether another answer is the same."""
        return digest_answer(answer.data, self._log.start["key"])

    def refuse(self, given: AnswerSet, error: InvalidAnswerError) -> None:
        """Drop all the answers of a set, and have its sender told."""
        given.pending.clear()
        given.accepted.clear()
        given.changed.notify()
        if given.message_id is None:
            self.refusal = self.refusal or error
            self._record({"type": "refused"})
        else:
            self._record({"type": "refused", "id": given.message_id, "reason": str(error)})
        self._inbox.changed.notify()  # Another set may be first for these interrupts now.

    def refuse_unreached(self, open_ids: Container[str]) -> None:
        """Refuse the answers to any interrupts but these, at which the run has paused."""
        self._read_messages()
        for id in sorted(self._by_id):
            while id not in open_ids and (given := self.first_for(id)):
                self.refuse(given, _unreached(id))

    def mark_stored(self) -> None:
        """Tell those who wait that all of `own` is durable."""
        self.are_stored = True
        self.stored.notify()

    def _read_messages(self) -> None:
        while self._messages_read < len(self._inbox.answers):
            message = self._inbox.answers[self._messages_read]
            self._messages_read += 1
            if message["id"] in self._log.refusals:
                continue
            given = AnswerSet.of(message["answers"], message.get("classes", {}))
            given.actor, given.message_id = message["actor"], message["id"]
            for id, answer in list(given.pending.items()):
                if id not in given.pending:
                    break  # The set has been refused.
                if id in self._closed:
                    self._settle(given, id, self._closed[id] == self.digest(answer))
                elif id in self._log.answer_digests:
                    self._settle(given, id, self._log.has_taken(id, answer.data))
                elif id not in self._log.open_interrupts and self._log.was_asked(id):
                    # Its sender may have been told so, though the code can come to it again.
                    self.refuse(given, _no_longer_open(id))
                else:
                    self._by_id.setdefault(id, []).append(given)

    def _settle(self, given: AnswerSet, id: str, is_same: bool) -> None:
        if not is_same:
            self.refuse(given, contradicted(id, self._log.checkpoint_id))
            return
        del given.pending[id]
        given.accepted.discard(id)


def contradicted(id: str, checkpoint_id: str) -> InvalidAnswerError:
    """The error for an answer to an interrupt that was closed in another way."""
    return InvalidAnswerError(
        f"The interrupt {id!r} of run {checkpoint_id!r} is no longer open: it got another answer "
        "first, or timed out. This answer was not used. The run's history shows what counted."
    )


def _unreached(id: str) -> InvalidAnswerError:
    return InvalidAnswerError(
        f"The answer to the interrupt {id!r} was not used, because the code "
        "now asks something else there. Read the run's open interrupts, and answer those. "
        "If it asks the same in another form, such as with the time in it, resume with "
        "on_changed='keep'."
    )


def _no_longer_open(id: str) -> InvalidAnswerError:
    return InvalidAnswerError(
        f"The interrupt {id!r} was no longer open, so this answer was not used. "
        "Read the run's open interrupts, and answer those."
    )
