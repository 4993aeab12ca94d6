"""What a streamed run reports as it goes."""

from dataclasses import dataclass
from typing import Any, ClassVar

from graphflow.messages.message import Message, ToolCall
from graphflow.runtime.signals import Interrupt
from graphflow.values.delta import to_text
from graphflow.values.display import displayed


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in the step at `address`. `seq` counts a stream's events from 1."""

    kind: ClassVar[str]
    seq: int
    address: str

    def to_json(self) -> str:
        """The event as a JSON object. An object that is not data appears as its class's name."""
        text = to_text({"kind": self.kind, **displayed(self)})
        return text.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates.


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    """A step began. Steps that replay from the journal make no events."""

    kind = "step_started"
    name: str
    step_kind: str


@dataclass(frozen=True, slots=True)
class StepFinished(Event):
    """A step returned."""

    kind = "step_finished"
    output: Any


@dataclass(frozen=True, slots=True)
class StepFailed(Event):
    """A step raised or was cancelled. Its caller may still recover."""

    kind = "step_failed"
    type_name: str
    message: str


@dataclass(frozen=True, slots=True)
class StepPaused(Event):
    """A step stopped, and starts again on resume."""

    kind = "step_paused"


@dataclass(frozen=True, slots=True)
class TextDelta(Event):
    """A piece of a model's reply."""

    kind = "text_delta"
    text: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta(Event):
    """A piece of a model's reasoning."""

    kind = "reasoning_delta"
    text: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class AttemptDiscarded(Event):
    """A model call failed or its reply was set aside: erase the deltas with this `attempt_id`."""

    kind = "attempt_discarded"
    attempt_id: str


@dataclass(frozen=True, slots=True)
class ModelReplied(Event):
    """An agent accepted a reply."""

    kind = "reply"
    message: Message


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    """An agent took up a tool call."""

    kind = "tool_call"
    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolReturned(Event):
    """A tool call has its result, which may be an error."""

    kind = "tool_result"
    message: Message


@dataclass(frozen=True, slots=True)
class OutputChunk(Event):
    """A chunk of the run's own output."""

    kind = "output"
    chunk: Any


@dataclass(frozen=True, slots=True)
class Emitted(Event):
    """A value given to `ctx.emit`."""

    kind = "custom"
    value: Any


@dataclass(frozen=True, slots=True)
class RunInterrupted(Event):
    """The run is stored and waits for these."""

    kind = "interrupted"
    interrupts: tuple[Interrupt, ...]
