"""How a step ends other than by a result or a failure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from graphflow.values.display import DISPLAYED

PauseKind = Literal["input", "approval", "unknown_outcome", "timer", "event"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Interrupt:
    """Something that a run waits for. Its `id` stays the same until it is answered."""

    id: str
    kind: PauseKind
    info: Any
    address: str
    answer_schema: Mapping[str, Any] | None = field(repr=False, metadata=DISPLAYED)
    """The JSON Schema of the answer or event. A timer has none."""
    wake_at: datetime | None
    """When the timer is due, or the wait times out."""


class Signal(BaseException):
    """No `Exception`, so that `except Exception`, retries and fallbacks let it through."""


class Paused(Signal):
    """The step cannot go on. It has no interrupts if only something else is in its way."""

    def __init__(self, interrupts: Iterable[Interrupt] = ()) -> None:
        self.interrupts = tuple(interrupts)

    @classmethod
    def together(cls, pauses: Iterable["Paused"]) -> "Paused":
        """One signal for siblings that paused side by side."""
        return cls(interrupt for pause in pauses for interrupt in pause.interrupts)


class Abort(Signal):
    """The run itself is at fault, not a step, so nothing may catch this and go on."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class outside_steps:
    """Raises an Abort's own error, where no code of a step is left to catch it.

    It is a class because `contextmanager` breaks on a user's exception that is a frozen dataclass.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, signal: BaseException | None, __: object) -> None:
        if isinstance(signal, Abort):
            raise signal.error from signal.error.__cause__
