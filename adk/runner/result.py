"""What the Runner returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, TypeVar

from adk.stores.store import Status
from graphflow.errors import StepError
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.runtime.signals import Interrupt
from graphflow.values.display import DISPLAYED

Out_co = TypeVar("Out_co", covariant=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunResult(Generic[Out_co]):
    """Where a run stands. From `run` and `resume` it is completed, interrupted or cancelled."""

    checkpoint_id: str
    status: Status
    output: Out_co = None  # type: ignore[assignment]
    """None until the run has completed."""
    interrupts: tuple[Interrupt, ...] = ()
    stop_reason: str
    """An agent's reason for ending, and otherwise the status."""
    usage: Usage
    """The tokens of the whole run so far, children included."""
    messages: Sequence[Message] = field(default=(), repr=False, metadata=DISPLAYED)
    """An agent's history, without the instruction."""
    error: StepError | None = None
    """What ended a failed run, as `Runner.read` tells it."""

    @property
    def needs_an_answer(self) -> bool:
        """Whether any of its pauses is for a person, and not a timer or an event."""
        return any(pause.kind not in ("timer", "event") for pause in self.interrupts)


@dataclass(frozen=True, slots=True, kw_only=True)
class StepRecord:
    """One step of a stored run. For a pause, `finished_at` is when it was answered."""

    address: str
    kind: str
    status: Literal["completed", "failed", "waiting"]
    started_at: datetime
    finished_at: datetime | None
    value: Any
    """The result or the answer, as JSON data."""
    info: Any
    """What a pause asked, as JSON data."""
    actor: str | None
    """Who answered it."""
    error: StepError | None
    usage: Usage | None

    @property
    def duration(self) -> timedelta | None:
        """How long the step took."""
        return None if self.finished_at is None else self.finished_at - self.started_at
