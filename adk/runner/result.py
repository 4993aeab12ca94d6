"""What the Runner returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from adk.stores.store import Status
from graphflow.errors import StepError
from graphflow.journal.interrupts import Interrupt, is_settled, needs_a_person
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.values.display import DISPLAYED
from graphflow.values.fast import quick_init

Out_co = TypeVar("Out_co", covariant=True)


@quick_init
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
        """Whether any of its interrupts is for a person, and not a timer or an event."""
        return any(needs_a_person(interrupt.kind) for interrupt in self.interrupts)


def has_settled(result: RunResult[object]) -> bool:
    """Whether the run has ended or needs a person, so that no worker would go on with it."""
    return is_settled(result.status, (interrupt.kind for interrupt in result.interrupts))
