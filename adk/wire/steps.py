"""A run's steps as JSON."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from adk.wire.requests import RequestJson
from adk.wire.runs import ErrorJson
from graphflow.errors import StoreError
from graphflow.journal.address import is_fallback, is_root, nearest_in, parent_of
from graphflow.journal.log import RunLog
from graphflow.journal.records import Status
from graphflow.journal.requests import RecordedRequest, RequestReader
from graphflow.journal.steps import AttemptStatus, StepReader, StepRecord, cut_off_steps
from graphflow.messages.usage import Usage
from graphflow.values.delta import Data
from graphflow.values.display import to_display_json

StepStatus = Literal["running", "waiting", "completed", "failed", "cancelled", "crashed"]


@dataclass(kw_only=True, slots=True)
class AttemptJson:
    """One try at a step."""

    status: AttemptStatus
    started_at: datetime
    duration_ms: float | None
    usage: Usage | None
    error: ErrorJson | None


@dataclass(kw_only=True, slots=True)
class StepJson:
    """One step of a run. An interrupt's input is its `info`, and its output is the answer."""

    address: str
    kind: str
    status: StepStatus
    started_at: datetime
    finished_at: datetime | None = None
    duration_ms: float | None = None
    input: Any = None
    input_is_partial: bool = False
    """The input was merged or picked from outputs, and `input` has those by their steps' names."""
    output: Any = None
    clipped: bool = False
    usage: Usage | None = None
    retries: int = 0
    error: ErrorJson | None = None
    actor: str | None = None
    fell_back: bool = False
    attempts: list[AttemptJson] = field(default_factory=list)
    """Each try at the step. It is empty if the step itself says all about its only one."""
    has_request: bool = False
    request: RequestJson | None = None
    """What a model was sent. Only a step that is asked for by its address has it."""


class StoredSteps:
    """The steps of a run's journal, which may grow. Each is made only when it is asked for."""

    def __init__(self, log: RunLog, status: Status) -> None:
        self.reader, self.log = StepReader(), log
        self._fallbacks: set[str] = set()
        self._fell_back: set[str] = set()
        self._calling_replies: dict[str, Any] = {}
        """The record of each reply that calls tools, by the id of each call."""
        self.catch_up(log)
        if status == "crashed":
            self.reader.read([*log.records, *cut_off_steps(log.records)])

    def catch_up(self, log: RunLog) -> None:
        """Go on with the same journal, as it is now. That of a crashed run has to be read anew."""
        record: Any
        for record in log.records[self.reader.length :]:
            if record["type"] == "done" and record["kind"] == "reply":
                for call in record["value"].get("tool_calls", ()):
                    self._calling_replies[call.get("id")] = record
            if is_fallback(address := record.get("address") or record.get("step", "")):
                self._fallbacks.add(parent_of(address))
        self.log = log
        self.reader.read(log.records)
        self._fell_back = {nearest_in(self.reader.positions, at) for at in self._fallbacks}

    def addresses(self) -> list[str]:
        """The steps in the order of their ends, and open interrupts where they opened."""
        return self.reader.addresses(self.log.open_interrupts)

    def step(self, address: str) -> StepJson:
        """One of those, with its whole input and output."""
        step = self.reader.step(address, self.log.shown, self._request_at)
        shown = StepJson(
            address=address,
            kind=step.kind,
            status=step.status,
            started_at=step.started_at,
            finished_at=step.finished_at,
            duration_ms=millis_between(step.started_at, step.finished_at),
            input=step.info,
            output=step.value,
            usage=step.usage,
            retries=self.reader.retries[address],
            error=ErrorJson.of(step.error),
            actor=step.actor,
            fell_back=address in self._fell_back,
            attempts=_attempts_of(step),
            has_request=self.request_position(address) is not None,
        )
        if shown.fell_back and shown.error is None:
            errors = (attempt.error for attempt in reversed(shown.attempts))
            shown.error = next(filter(None, errors), None)
        match step.kind, step.value:
            case "result", {"tool_call_id": id} if id in self._calling_replies:
                calls = self.log.shown(self._calling_replies[id], "value")["tool_calls"]
                shown.input = next(c.get("arguments", {}) for c in calls if c.get("id") == id)
            case "hook", {"output": _}:  # It is in its stored form. The agent's own step shows it.
                del step.value["output"]
            case _ if step.attempts:  # An interrupt has none.
                shown.input, shown.input_is_partial = self.input_of(address)
        return shown

    def input_of(self, address: str) -> tuple[Data, bool]:
        """A step's input as far as the journal tells it, and whether that is only its parts.

        What users' code passes to a function is not stored, since it may be a client or a key.
        """
        if is_root(address):
            return self.log.shown_input, False
        graph, source = parent_of(address), self.reader.sources.of(address)
        if source == "" or is_fallback(address):
            return self.input_of(graph)
        if isinstance(source, str):
            return self._output_of(f"{graph}/{source}"), False
        if source:
            start = {"START": self.input_of(graph)[0]} if "" in source else {}
            outputs = {leaf: self._output_of(f"{graph}/{leaf}") for leaf in source if leaf}
            return start | outputs, True
        if (position := self.request_position(address)) is not None:
            with suppress(StoreError):  # It has a class that this process lacks.
                if last := self._requests().last_message(position):
                    return [to_display_json(last)], False
        return None, False

    def request_position(self, address: str, attempt: int | None = None) -> int | None:
        """Where a model step's request is: that of an attempt, counted from 1, or of its reply."""
        positions = self.reader.attempt_positions(address)
        if attempt is not None:
            positions = positions[attempt - 1 : attempt]
        records: Any = self.log.records
        sent = [at for at in positions if at < len(records) and "request" in records[at]]
        if address not in self.reader.unsettled:
            sent = [at for at in sent if "error" not in records[at]] or sent
        return sent[-1] if sent else None

    def _request_at(self, position: int) -> RecordedRequest:
        return self._requests().read(position)

    def _requests(self) -> RequestReader:
        """A reader that lacks the run's conversation, which only `read_request` fetches."""
        return RequestReader(self.log.records, conversation=tuple)

    def _output_of(self, address: str) -> Data:
        is_stored = address in self.reader.positions
        return self.log.shown(self.reader.record_of(address), "value") if is_stored else None


def steps_of(log: RunLog, status: Status) -> Iterator[StepJson]:
    """All the stored steps of a run."""
    steps = StoredSteps(log, status)
    return map(steps.step, steps.addresses())


def _attempts_of(step: StepRecord) -> list[AttemptJson]:
    if [attempt.status for attempt in step.attempts] == [step.status]:
        return []
    return [
        AttemptJson(
            status=attempt.status,
            started_at=attempt.started_at,
            duration_ms=millis_between(attempt.started_at, attempt.finished_at),
            usage=attempt.usage,
            error=ErrorJson.of(attempt.error),
        )
        for attempt in step.attempts
    ]


def millis_between(start: datetime, end: datetime | None) -> float | None:
    """How long a step took, if it has ended."""
    return None if end is None else round((end - start).total_seconds() * 1000)
