"""The ways in which a segment ends: each stores an "end" record, and gives the run up."""

from dataclasses import dataclass
from typing import Any, Unpack

from adk.report import Report
from adk.runner.answers import as_data
from adk.runner.claim import Claim
from adk.runner.conversation import PIECES, Conversation, exchange
from adk.runner.replay import known_messages
from adk.runner.result import RunResult
from adk.stores.store import Status
from graphflow.base.validate import Duration, seconds
from graphflow.journal.interrupts import Interrupt, first_wake
from graphflow.journal.records import EndFields, ResumeRequest
from graphflow.messages.history import splice
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage, counts_of
from graphflow.runtime.core.run import Durability
from graphflow.runtime.core.step import Step

_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class Closing:
    """Where a segment stands when it stops. Call one of its methods."""

    claim: Claim
    root: Step
    letters: int
    """How many of the inbox's letters it has heeded."""
    interrupts: tuple[Interrupt, ...]
    durability: Durability
    said: list[Message]
    """The replies and tool results that it has recorded since the run was read."""

    async def completed(
        self, conversation: Conversation, given: Any, output: Any
    ) -> RunResult[Any]:
        """The target has returned. Its messages join the conversation in the same commit."""
        report = self._report or exchange(conversation.context, given, output)
        pieces = splice(
            known_messages(self.claim.stored, conversation) + self.said, report.messages
        )
        await self._end(
            "completed",
            entry=conversation.entry(report) if conversation.id else None,
            stop_reason=report.stop_reason,
            messages=PIECES.dump(pieces, "messages"),
        )
        return self._result("completed", report, output)

    async def interrupted(self) -> RunResult[Any]:
        """All that is left of the run waits."""
        now, ids = self.root.run.now(), [interrupt.id for interrupt in self.interrupts]
        asked = [self.durability.interrupts[id] for id in ids]
        # An event may have been read just now, and the store wakes a run only for unread ones.
        due = any(self.durability.is_due(record, now) for record in asked)
        await self._end("interrupted", wake_at=now if due else first_wake(asked), waits=ids)
        return self._result("interrupted", self._report)

    async def cancelled(self) -> RunResult[Any]:
        """The run was stopped, and stays so until someone resumes it."""
        await self._end("cancelled")
        return self._result("cancelled", self._report)

    async def queued(self, timeout: Duration | None) -> RunResult[Any]:
        """The run is left to a worker, with what it has yet to act on."""
        answers = self.durability.answers
        request: ResumeRequest = {
            "answers": as_data(answers.pending),
            "actor": answers.actor,
            "timeout": None if timeout is None else seconds(timeout),
        }
        await self._end("queued", request=request)
        return self._result("queued", None)

    async def failed(self, error: Exception) -> None:
        """An exception has reached the top."""
        told = [type(error).__name__, str(error)[:_MAX_ERROR_LENGTH]]
        await self._end("failed", error=told)

    @property
    def _report(self) -> Report | None:
        return self.root.attached(Report)

    async def _end(
        self,
        status: Status,
        *,
        wake_at: int | None = None,
        entry: bytes | None = None,
        **fields: Unpack[EndFields],
    ) -> None:
        fields["letters"] = self.letters
        if self.root.usage:
            fields["usage"] = counts_of(self.root.usage)
        await self.claim.end(status, self.root.run.now(), wake_at=wake_at, entry=entry, **fields)

    def _result(self, status: Status, report: Report | None, output: Any = None) -> RunResult[Any]:
        return RunResult(
            checkpoint_id=self.claim.lease.checkpoint_id,
            status=status,
            output=output,
            interrupts=self.interrupts,
            stop_reason=report.stop_reason if report and status == "completed" else status,
            usage=self.root.usage or Usage(),
            messages=report.messages if report else (),
        )
