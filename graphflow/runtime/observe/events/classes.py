"""The kinds of event."""

from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal

from graphflow.base.clock import system_clock
from graphflow.journal.interrupts import Interrupt
from graphflow.messages.message import Citation, HostedResult, Message, ToolCall
from graphflow.values.delta import to_text
from graphflow.values.display import DISPLAYED, to_display_json
from graphflow.values.fast import quick_init


@dataclass(frozen=True, slots=True)
class _BaseEvent:
    """Something that happened in the step at `address`. `seq` counts a stream's events from 1."""

    seq: int
    address: str

    def to_json(self) -> str:
        """The event as a JSON object. An object that is not data appears as its class's name."""
        text = to_text({"kind": vars(type(self))["kind"], **to_display_json(self)})
        return text.encode(errors="backslashreplace").decode()  # UTF-8 has no lone surrogates.


@dataclass(frozen=True, slots=True)
class StepStarted(_BaseEvent):
    """A step began. Steps that replay from the journal make no events."""

    kind: ClassVar[Literal["step_started"]] = "step_started"
    name: str
    step_kind: str
    at: datetime = field(
        default_factory=system_clock, compare=False, repr=False, metadata=DISPLAYED
    )


@dataclass(frozen=True, slots=True)
class StepFinished(_BaseEvent):
    """A step returned."""

    kind: ClassVar[Literal["step_finished"]] = "step_finished"
    output: Any


@dataclass(frozen=True, slots=True)
class StepFailed(_BaseEvent):
    """A step raised or was cancelled. Its caller may still recover."""

    kind: ClassVar[Literal["step_failed"]] = "step_failed"
    type_name: str
    message: str


@dataclass(frozen=True, slots=True)
class StepPaused(_BaseEvent):
    """A step stopped, and starts again on resume."""

    kind: ClassVar[Literal["step_paused"]] = "step_paused"


@quick_init
@dataclass(frozen=True, slots=True)
class TextDelta(_BaseEvent):
    """A piece of a model's reply."""

    kind: ClassVar[Literal["text_delta"]] = "text_delta"
    text: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta(_BaseEvent):
    """A piece of a model's reasoning."""

    kind: ClassVar[Literal["reasoning_delta"]] = "reasoning_delta"
    text: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class ToolCallDelta(_BaseEvent):
    """A piece of the JSON of a tool call's arguments. `index` counts an attempt's calls from 0."""

    kind: ClassVar[Literal["tool_call_delta"]] = "tool_call_delta"
    index: int
    call_id: str
    name: str
    text: str
    attempt_id: str


@dataclass(frozen=True, slots=True)
class OutputDelta(_BaseEvent):
    """A change to a typed output that a model is writing, as JSON data that is not yet validated.

    It puts `value` at the keys and indexes of `path`, or with `append` adds it to the text there.
    """

    kind: ClassVar[Literal["output_delta"]] = "output_delta"
    path: tuple[str | int, ...]
    value: Any
    append: bool
    attempt_id: str

    def apply(self, partial: Any) -> Any:
        """Make this change to the partial value, in place, and return that. Start with None."""
        parent = root = [partial]
        keys: list[Any] = [0, *self.path]
        last = keys.pop()
        for key in keys:
            parent = parent[key]
        if self.append:
            # Python extends a string without copying it if nothing else refers to it.
            text, parent[last] = parent[last], None
            text += self.value
            parent[last] = text
        elif isinstance(parent, list) and last == len(parent):
            parent.append(deepcopy(self.value))
        else:
            parent[last] = deepcopy(self.value)
        return root[0]


@dataclass(frozen=True, slots=True)
class HostedToolCalled(_BaseEvent):
    """A model called a tool that its vendor runs."""

    kind: ClassVar[Literal["hosted_call"]] = "hosted_call"
    call: ToolCall
    attempt_id: str


@dataclass(frozen=True, slots=True)
class HostedToolReturned(_BaseEvent):
    """A call of a hosted tool has its result, which may be an error."""

    kind: ClassVar[Literal["hosted_result"]] = "hosted_result"
    result: HostedResult
    attempt_id: str


@dataclass(frozen=True, slots=True)
class Cited(_BaseEvent):
    """A model gave a source for some of its text."""

    kind: ClassVar[Literal["citation"]] = "citation"
    citation: Citation
    attempt_id: str


@dataclass(frozen=True, slots=True)
class AttemptDiscarded(_BaseEvent):
    """A model call failed or its reply was set aside: erase the deltas with this `attempt_id`."""

    kind: ClassVar[Literal["attempt_discarded"]] = "attempt_discarded"
    attempt_id: str


@dataclass(frozen=True, slots=True)
class ModelReplied(_BaseEvent):
    """An agent accepted a reply."""

    kind: ClassVar[Literal["reply"]] = "reply"
    message: Message


@dataclass(frozen=True, slots=True)
class ToolCalled(_BaseEvent):
    """An agent took up a tool call."""

    kind: ClassVar[Literal["tool_call"]] = "tool_call"
    call: ToolCall


@dataclass(frozen=True, slots=True)
class ToolChunk(_BaseEvent):
    """A tool that is a generator yielded a piece of its result."""

    kind: ClassVar[Literal["tool_chunk"]] = "tool_chunk"
    call_id: str
    chunk: Any


@dataclass(frozen=True, slots=True)
class ToolReturned(_BaseEvent):
    """A tool call has its result, which may be an error."""

    kind: ClassVar[Literal["tool_result"]] = "tool_result"
    message: Message


@dataclass(frozen=True, slots=True)
class OutputChunk(_BaseEvent):
    """A chunk of the run's own output."""

    kind: ClassVar[Literal["output"]] = "output"
    chunk: Any


@dataclass(frozen=True, slots=True)
class Emitted(_BaseEvent):
    """A value given to `ctx.emit`."""

    kind: ClassVar[Literal["custom"]] = "custom"
    value: Any


@dataclass(frozen=True, slots=True)
class RunInterrupted(_BaseEvent):
    """The run is stored and waits for these."""

    kind: ClassVar[Literal["interrupted"]] = "interrupted"
    interrupts: tuple[Interrupt, ...]


Event = (
    StepStarted
    | StepFinished
    | StepFailed
    | StepPaused
    | TextDelta
    | ReasoningDelta
    | ToolCallDelta
    | OutputDelta
    | HostedToolCalled
    | HostedToolReturned
    | Cited
    | AttemptDiscarded
    | ModelReplied
    | ToolCalled
    | ToolChunk
    | ToolReturned
    | OutputChunk
    | Emitted
    | RunInterrupted
)
"""Any event. Comparing its `kind` tells a type checker which fields it has."""
