"""The attributes that hold content, which spans get only by opt-in."""

from collections.abc import Iterator, Sequence
from typing import Any

from callbacks.support import as_json, shows_input
from callbacks.telemetry.attributes import Attributes
from graphflow import Attachment, Message
from graphflow.models import ModelRequest
from graphflow.runtime.observe.callbacks import StepInfo

Json = dict[str, Any]


def of_input(info: StepInfo, input: Any) -> Attributes:
    """What a step was given."""
    if info.kind == "tool":
        return {"gen_ai.tool.call.arguments": as_json(input)}
    if isinstance(input, ModelRequest):
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            }
            for tool in input.tools
        ]
        definitions = as_json(tools) if tools else None
        return of_input(info, input.messages) | {"gen_ai.tool.definitions": definitions}
    if info.kind in ("model", "agent") and input is not None:
        messages = input if isinstance(input, Sequence) and not isinstance(input, str) else [input]
        return {
            "gen_ai.input.messages": as_json([_message(message, "user") for message in messages])
        }
    return {"graphflow.input": as_json(input)} if shows_input(info) else {}


def of_output(info: StepInfo, output: Any) -> Attributes:
    """What a step returned."""
    if info.kind == "tool":
        result = output.text if isinstance(output, Message) else output
        return {"gen_ai.tool.call.result": result if isinstance(result, str) else as_json(result)}
    if info.kind in ("model", "agent"):
        reason = output.finish_reason if isinstance(output, Message) else ""
        message = _message(output, "assistant") | {"finish_reason": reason or "stop"}
        return {"gen_ai.output.messages": as_json([message])}
    return {} if info.kind == "hook" else {"graphflow.output": as_json(output)}


def _message(value: Any, role: str) -> Json:
    if isinstance(value, Message):
        return {"role": value.role, "parts": list(_parts(value))}
    text = value if isinstance(value, str) else as_json(value)
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _parts(message: Message) -> Iterator[Json]:
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
    elif message.text:
        yield {"type": "text", "content": message.text}
    yield from map(_attachment, message.attachments)
    for call in message.tool_calls:
        arguments = call.unparsed or call.arguments
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}


def _attachment(attachment: Attachment) -> Json:
    kind = attachment.media_type.partition("/")[0].lower()
    modality = kind if kind in ("image", "audio", "video") else "document"
    part = {"modality": modality, "mime_type": attachment.media_type}
    if attachment.url[:5].lower() == "data:":  # Left out: every later call would repeat its bytes.
        return {"type": "blob", **part, "content": ""}
    return {"type": "uri", **part, "uri": attachment.url}
