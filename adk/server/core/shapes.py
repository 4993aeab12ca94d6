"""The JSON that clients get."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, Self

from adk.runner.result import RunResult
from adk.server.core.served import Served
from adk.stores.store import UNFINISHED, RunInfo, Status
from graphflow.errors import StepError
from graphflow.messages.usage import Usage
from graphflow.runtime.signals import Interrupt, PauseKind
from graphflow.values.display import displayed

StepStatus = Literal["running", "waiting", "completed", "failed"]
FOR_A_PERSON: tuple[PauseKind, ...] = ("input", "approval", "unknown_outcome")


@dataclass(frozen=True)
class Error:
    """Why a request, a run or a step failed."""

    type: str
    message: str

    @classmethod
    def of(cls, error: StepError | None) -> Self | None:
        """A stored failure, if there is one."""
        return None if error is None else cls(error.type_name, error.message)


@dataclass(frozen=True, kw_only=True)
class Pause:
    """Something that a run waits for."""

    id: str
    run_id: str
    target: str
    kind: PauseKind
    info: Any
    address: str
    answer_schema: dict[str, Any] | None
    wake_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run in a list."""

    id: str
    target: str
    status: Status
    conversation_id: str | None
    created_at: datetime
    updated_at: datetime
    wake_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Run(RunSummary):
    """A run, with its result or its pauses."""

    output: Any
    stop_reason: str
    usage: Usage
    pauses: list[Pause]
    error: Error | None

    @property
    def questions(self) -> list[Pause]:
        """The pauses that wait for a person."""
        return [pause for pause in self.pauses if pause.kind in FOR_A_PERSON]

    @property
    def settled(self) -> bool:
        """Whether it has ended or needs an answer."""
        asks = self.status == "interrupted" and bool(self.questions)
        return asks or self.status not in UNFINISHED


@dataclass(kw_only=True)
class Step:
    """One step of a run. For a pause, the input is the question and the output the answer."""

    address: str
    kind: str
    status: StepStatus
    started_at: datetime
    finished_at: datetime | None
    duration_ms: float | None
    input: Any
    output: Any = None
    clipped: bool
    usage: Usage | None = None
    retries: int | None
    error: Error | None
    actor: str | None = None


@dataclass(kw_only=True)
class NodeTotals:
    """All the steps whose addresses differ only in their counts."""

    path: str
    kind: str | None = None
    status: StepStatus = "waiting"
    count: int = 0
    total_ms: float = 0
    max_ms: float = 0
    retries: int = 0
    usage: Usage | None = None


def summary_of(run: RunInfo) -> RunSummary:
    """What a list says of a run."""
    return RunSummary(
        id=run.checkpoint_id,
        target=run.target,
        status=run.status,
        conversation_id=run.conversation_id,
        created_at=run.created_at,
        updated_at=run.updated_at,
        wake_at=run.wake_at,
    )


async def read_run(target: Served, id: str) -> Run:
    """A run as it stands."""
    result: RunResult[Any] = await target.runner.read(id)
    summary = summary_of(replace(await target.runner.store.info(id), status=result.status))
    return Run(
        **vars(summary),
        output=displayed(result.output),
        stop_reason=result.stop_reason,
        usage=result.usage,
        pauses=[_pause(summary, each) for each in result.interrupts],
        error=Error.of(result.error),
    )


def _pause(run: RunSummary, pause: Interrupt) -> Pause:
    return Pause(
        id=pause.id,
        run_id=run.id,
        target=run.target,
        kind=pause.kind,
        info=displayed(pause.info),
        address=pause.address,
        answer_schema=None if pause.answer_schema is None else dict(pause.answer_schema),
        wake_at=pause.wake_at,
    )
