"""Recording a step's attempts, and how it ended if that was not with a result.

These records are only shown. They name their step in "step" and have no "address", so a replay
never sees them. Nothing waits for them: they are stored with the next commit.
"""

import asyncio
from typing import Any

from graphflow.journal.failures.describing import MAX_LISTED_MESSAGE, summary_of
from graphflow.journal.records import Annotations
from graphflow.journal.request_writer import SentRequest
from graphflow.messages.usage import Usage, counts_of
from graphflow.runtime.core.run import Run


class Attempts:
    """The attempts of one execution of a step.

    Most steps have one, which needs no record besides the step's own. So a first attempt that
    succeeds is held back until it is clear that there is more to say.
    """

    are_recorded = False
    """The attempts have records of their own, so the step's record does not stand for one."""
    _held: tuple[Any, SentRequest | None] | None = None

    def __init__(self, run: Run, address: str) -> None:
        self._run, self._address = run, address

    @property
    def held_request(self) -> SentRequest | None:
        """The request of the only attempt, which the step's own record is to hold."""
        return self._held and self._held[1]

    def add(
        self,
        began: int,
        error: BaseException | None = None,
        usage: Usage | None = None,
        request: SentRequest | None = None,
    ) -> None:
        """Say that an attempt has just ended. One that pauses has not: it goes on at the resume."""
        if (record := self._record("attempt", began, error, usage)) is None:
            return
        if error is None and self._held is None and not self.are_recorded:
            self._held = record, request
        else:
            self.flush()
            self.are_recorded = True
            self._append(record, request)

    def mark_recorded(self) -> None:
        """Say that the attempts behind the step's result have their own records already."""
        self.are_recorded = True

    def flush(self) -> None:
        """Record the attempt that is held back, since the step's own record may never come."""
        if self._held is not None:
            held, self._held, self.are_recorded = self._held, None, True
            self._append(*held)

    def end_step(
        self,
        kind: str,
        began: int,
        error: BaseException,
        usage: Usage | None,
        request: SentRequest | None,
        annotations: Annotations,
    ) -> None:
        """Record that the step failed or was cancelled."""
        self.flush()
        if (record := self._record("unfinished", began, error, usage)) is not None:
            record["kind"] = kind
            if "source" in annotations:
                record["source"] = annotations["source"]
            if "built" in annotations:
                record["built"] = annotations["built"]
            if self.are_recorded:
                record["attempts"] = True
            self._append(record, request)

    def _record(
        self, type_: str, began: int, error: BaseException | None, usage: Usage | None
    ) -> dict[str, Any] | None:
        run = self._run
        if run.durability is None or run.check is not None:
            return None
        record: dict[str, Any] = {"type": type_, "step": self._address, "status": "completed"}
        if isinstance(error, Exception):
            type_name, message = summary_of(error)
            record |= {"status": "failed", "error": [type_name, message[:MAX_LISTED_MESSAGE]]}
        elif isinstance(error, asyncio.CancelledError):
            record["status"] = "cancelled"
        elif error is not None:
            return None
        record |= {"at": began, "ms": run.now() - began}
        if usage is not None:
            record["usage"] = counts_of(usage)
        return record

    def _append(self, record: Any, request: SentRequest | None) -> None:
        durability = self._run.durability
        assert durability is not None
        if request is None:
            durability.journal.append(record)
        else:
            durability.requests.append(record, request, self._address, durability.journal.append)
