"""The ways in which a segment ends: each stores an "end" record, and gives the run up."""

from dataclasses import dataclass
from typing import Any

from adk.agents.report import Report
from adk.runner.answers import as_data
from adk.runner.claim import Claim
from adk.runner.conversation import PIECES, Conversation, exchange
from adk.runner.rebuild import known_messages
from adk.runner.result import RunResult
from adk.stores.store import Status
from graphflow.base.validate import Duration, seconds
from graphflow.journal.records import Record
from graphflow.messages.history import splice
from graphflow.messages.usage import Usage, counts_of
from graphflow.runtime.signals import Interrupt
from graphflow.runtime.step import Step

_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class Closing:
    """Where a segment stands when it stops. Call one of its methods."""

    claim: Claim
    root: Step
    letters: int
    """How many of the inbox's letters it has heeded."""
    interrupts: tuple[Interrupt, ...]

    async def completed(
        self, conversation: Conversation, given: Any, output: Any
    ) -> RunResult[Any]:
        """The target has returned. Its messages join the conversation in the same commit."""
        report = self._report or exchange(conversation.context, given, output)
        pieces = splice(known_messages(self.claim.stored, conversation), report.messages)
        record = self._record("completed")
        record |= {"stop_reason": report.stop_reason, "messages": PIECES.dump(pieces, "messages")}
        await self.claim.end(record, entry=conversation.entry(report) if conversation.id else None)
        return self._result("completed", report, output)

    async def interrupted(self) -> RunResult[Any]:
        """All that is left of the run waits."""
        run = self.root.run
        record = self._record("interrupted")
        record["waits"] = [pause.id for pause in self.interrupts]
        questions = [run.questions[id] for id in record["waits"]]
        # An event may have been read just now, and the store wakes a run only for unread ones.
        due = any(map(run.is_due, questions))
        times = [each["wake_at"] for each in questions if "wake_at" in each]
        await self.claim.end(record, wake_at=record["at"] if due else min(times, default=None))
        return self._result("interrupted", self._report)

    async def cancelled(self) -> RunResult[Any]:
        """The run was stopped, and stays so until someone resumes it."""
        await self.claim.end(self._record("cancelled"))
        return self._result("cancelled", self._report)

    async def queued(self, timeout: Duration | None) -> RunResult[Any]:
        """The run is left to a worker, with what it has yet to act on."""
        run = self.root.run
        request = {
            "answers": as_data(run.answers),
            "actor": run.actor,
            "timeout": timeout and seconds(timeout),
        }
        await self.claim.end(self._record("queued") | {"request": request})
        return self._result("queued", None)

    async def failed(self, error: Exception) -> None:
        """An exception has reached the top."""
        told = [type(error).__name__, str(error)[:_MAX_ERROR_LENGTH]]
        await self.claim.end(self._record("failed") | {"error": told})

    @property
    def _report(self) -> Report | None:
        return self.root.report if isinstance(self.root.report, Report) else None

    def _record(self, status: Status) -> Record:
        record = {"status": status, "at": self.root.run.now(), "letters": self.letters}
        return record | {"usage": counts_of(self.root.usage)} if self.root.usage else record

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
