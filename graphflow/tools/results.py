"""A model's tool call, and the message that answers it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from graphflow.base.redaction import without_url_secrets
from graphflow.journal.failures.describing import summary_of, text_of
from graphflow.messages.chunks import Chunks
from graphflow.messages.message import Attachment, Message, ToolCall, new_id
from graphflow.messages.text import ModelView, to_model_text, well_formed
from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.matching import expect_no_interrupts
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.streams.pipe import Pipe
from graphflow.tools import wording
from graphflow.tools.answers import Edit
from graphflow.tools.errors import ToolArgumentsError, ToolError
from graphflow.tools.outcomes import tools_that_acted
from graphflow.tools.tool import Tool
from graphflow.values.codec import codec_for

MAX_ERROR_LENGTH = 1000
_EXTRACT_LENGTH = 120


def find_tool(tools: Mapping[str, Tool], call: ToolCall, finish_reason: str = "") -> Tool:
    """The tool that can run a call. Raise ToolError if there is none, or the call is garbled."""
    if call.name not in tools:
        raise ToolError(wording.UNKNOWN_TOOL(name=call.name[:64], known=", ".join(tools) or "-"))
    if call.unparsed:
        phrase = wording.CUT_OFF if finish_reason == "length" else wording.NOT_JSON
        reason = phrase(extract=call.unparsed[:_EXTRACT_LENGTH])
        raise ToolArgumentsError(wording.BAD_ARGUMENTS(name=call.name, reason=reason))
    return tools[call.name]


def result_message(call: ToolCall, value: Any, *, has_acted: bool = False) -> Message:
    """The message that gives `value` to the model. A Message or an Attachment keeps its content.

    A part that cannot be shown raises ToolError, unless a tool that must not repeat `has_acted`:
    a model takes an error for a reason to call again.
    """
    if isinstance(value, Attachment):
        value = Message("tool", attachments=(value,))
    if isinstance(value, str):
        return Message(
            "tool", well_formed(value), id=new_id(), name=call.name, tool_call_id=call.id
        )
    if not isinstance(value, Message):
        view = ModelView(value, attach=True)
        if view.unshown and not has_acted:
            raise ToolError(wording.CANNOT_SHOW(part=view.unshown))
        note = wording.PARTLY_SHOWN(part=view.unshown) if view.unshown else ""
        return Message.tool(view.text + note, call.id, name=call.name, attachments=view.attachments)
    message, text = value, well_formed(value.text)
    if text != message.text or type(message.text) is not str:
        message = replace(message, text=text)
    if message.role == "tool" and message.tool_call_id == call.id and message.id:
        return message
    return replace(
        message, role="tool", id=new_id(), name=call.name, tool_call_id=call.id, tool_calls=()
    )


def error_message(call: ToolCall, error: Exception, step: Step | None = None) -> Message:
    """The short message that tells the model why a call failed, and what its step did before."""
    text = text_of(error) if isinstance(error, ToolError) else ": ".join(summary_of(error))
    if error.__context__ is not None:  # A ToolError often quotes the error that it replaces.
        text = without_url_secrets(text)
    if len(text) > MAX_ERROR_LENGTH:
        text = text[:MAX_ERROR_LENGTH] + "..."
    if step is not None and (tools := tools_that_acted(step)):
        text += wording.TOOK_EFFECT(tools=", ".join(tools))
    return Message.tool(
        well_formed(wording.ERROR(message=text)), call.id, name=call.name, is_error=True
    )


class ToolMessageWork(Work[Mapping[str, Any], Message]):
    """Runs a tool for a model. Only the message is stored, so the result need not be storable."""

    kind = "tool"
    output_type = Message
    codec = codec_for(Message)  # Shared, since each call makes a new work.

    def __init__(self, tool: Tool, call: ToolCall) -> None:
        self.execution, self.call, self.name = tool.__work__(), call, tool.name
        function = unwrapped(self.execution)
        self.fn, self.is_idempotent = function.fn, function.is_idempotent

    def observed_as(self, step: Step) -> tuple[str, Mapping[str, Any]]:
        return self.name, {**self.execution.details, "call_id": self.call.id}

    async def perform(self, step: Step, arguments: Mapping[str, Any], /) -> Message:
        if self.execution.streams and step.run.events is not None:
            step.stream_to(Pipe(keep=True, on_chunk=partial(self._emit, step)))
        result = await self.execution.perform(step, arguments)
        value = result.chunks if type(result) is Chunks else result
        message = result_message(self.call, value, has_acted=step.address in step.run.effects)
        if edit := step.attached(Edit):
            note = wording.EDITED(arguments=to_model_text(edit.arguments))
            metadata = {**message.metadata, wording.EDIT_NOTE: note}
            return replace(message, text=message.text + note, metadata=metadata)
        return message

    def preflight(self, step: Step, arguments: Any) -> None:
        self.execution.preflight(step, arguments)

    def _emit(self, step: Step, chunk: Any) -> None:
        if step.run.events is not None and not step.replay.is_replaying:
            step.run.events.emit(events.ToolChunk, step.address, self.call.id, chunk)


def expect_tool_unasked(step: Step, call: ToolCall) -> None:
    """End the run if a call's tool is gone, and a person has been asked about that call."""
    expect_no_interrupts(step, f"has no tool {call.name!r} now")
