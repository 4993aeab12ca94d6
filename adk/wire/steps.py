"""A run's steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from adk.wire.runs import ErrorJson
from graphflow.journal.log import RunLog
from graphflow.messages.usage import Usage
from graphflow.values.display import untagged

StepStatus = Literal["running", "waiting", "completed", "failed"]


@dataclass(kw_only=True)
class StepJson:
    """One step of a run. For a pause, the input is the question and the output the answer."""

    address: str
    kind: str
    status: StepStatus
    started_at: datetime
    finished_at: datetime | None
    duration_ms: float | None
    input: Any
    output: Any = None
    clipped: bool = False
    usage: Usage | None = None
    retries: int | None = None
    error: ErrorJson | None
    actor: str | None = None


def steps_of(stored: RunLog) -> Iterator[StepJson]:
    """The stored steps. The journal has the inputs of the run, its pauses and its tool calls."""
    arguments: dict[str, Any] = {}
    for record in stored.steps():
        input = record.info if "/" in record.address else untagged(stored.start["input"])
        match record.kind, record.value:
            case "reply", {"tool_calls": calls}:
                arguments |= {call.get("id"): call.get("arguments", {}) for call in calls}
            case "result", {"tool_call_id": id}:
                input = arguments.get(id)
        yield StepJson(
            address=record.address,
            kind=record.kind,
            status=record.status,
            started_at=record.started_at,
            finished_at=record.finished_at,
            duration_ms=millis(record.started_at, record.finished_at),
            input=input,
            output=record.value,
            usage=record.usage,
            error=ErrorJson.of(record.error),
            actor=record.actor,
        )


def millis(start: datetime, end: datetime | None) -> float | None:
    """How long a step took, if it has ended."""
    return None if end is None else round((end - start).total_seconds() * 1000)
