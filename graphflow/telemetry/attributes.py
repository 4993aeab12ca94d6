"""Spans' names and attributes. Those that hold content, such as messages, are opt-in."""

from collections.abc import Iterator, Sequence
from typing import Any

from graphflow.messages.answers import shown_message
from graphflow.messages.message import Attachment, Message
from graphflow.models.chat_model import ModelRequest
from graphflow.models.errors import ModelError
from graphflow.runtime.observe.callbacks import StepInfo, shows_input
from graphflow.telemetry.endings import StepEnding, as_json, enclosing_agent

Attributes = dict[str, Any]

_OPERATIONS = {
    "model": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "graph": "invoke_workflow",
}


Json = dict[str, Any]


def operation(info: StepInfo) -> str | None:
    """The step's operation in OpenTelemetry's GenAI conventions, if it has one."""
    is_workflow = info.kind == "function" and info.parent is None
    return _OPERATIONS.get("graph" if is_workflow else info.kind)


def span_name(info: StepInfo) -> str:
    """Such as `chat gpt-5` or `node review`."""
    return _utf8(f"{operation(info) or info.kind} {info.name}")


def at_start(info: StepInfo, input: Any) -> Attributes:
    """The attributes that are known when a step starts. A sampler sees these too."""
    agent = enclosing_agent(info)
    facts: Attributes = {
        "gen_ai.operation.name": operation(info),
        "gen_ai.agent.name": agent and agent.name,
        "gen_ai.conversation.id": info.conversation_id,
        "graphflow.checkpoint_id": info.checkpoint_id,
        "graphflow.address": info.address,
    }
    match operation(info):
        case "chat":
            facts |= _request(info, input)
        case "execute_tool":
            facts |= {
                "gen_ai.tool.name": info.name,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.description": info.details.get("description") or None,
                "gen_ai.tool.call.id": info.details.get("call_id"),
            }
        case "invoke_agent":
            facts["gen_ai.agent.name"] = info.name
        case "invoke_workflow":  # The conventions moved from the first name to the second.
            facts["gen_ai.workflow.name"] = facts["gen_ai.agent.name"] = info.name
    return facts


def at_end(info: StepInfo, ending: StepEnding) -> Attributes:
    """The attributes that are known only when a step has ended."""
    facts: Attributes = {"graphflow.outcome": ending.outcome, "error.type": ending.error_type}
    if ending.interrupts:
        facts["graphflow.interrupt.ids"] = [interrupt.id for interrupt in ending.interrupts]
        facts["graphflow.interrupt.kinds"] = [interrupt.kind for interrupt in ending.interrupts]
    if info.kind == "model" and isinstance(ending.error, ModelError):
        facts["http.response.status_code"] = ending.error.status
    if ending.reply is not None:
        facts |= _response(ending.reply)
    return facts


def exportable(facts: Attributes) -> Attributes:
    """The attributes that have a value, in a form that an exporter can encode."""
    return {name: _encodable(value) for name, value in facts.items() if value is not None}


def _utf8(text: str) -> str:
    # A model can write half a surrogate pair, which is no UTF-8.
    return text.encode("utf-8", "backslashreplace").decode()


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _utf8(value)
    return [_encodable(item) for item in value] if isinstance(value, list) else value


def _request(info: StepInfo, input: Any) -> Attributes:
    facts: Attributes = {
        "gen_ai.provider.name": info.details.get("provider"),
        "gen_ai.request.model": info.name,
        "graphflow.attempt": info.details.get("attempt"),
    }
    if server := info.details.get("server"):
        facts["server.address"], facts["server.port"] = server
    if isinstance(input, ModelRequest):
        options = input.options
        for name in ("temperature", "top_p", "max_tokens", "seed"):
            facts[f"gen_ai.request.{name}"] = getattr(options, name)
        facts["gen_ai.request.stop_sequences"] = list(options.stop) if options.stop else None
    return facts


def _response(reply: Message) -> Attributes:
    facts: Attributes = {
        "gen_ai.response.id": reply.metadata.get("response_id"),
        "gen_ai.response.model": reply.metadata.get("response_model"),
        "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
    }
    if usage := reply.usage:
        facts |= {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    return facts


def input_content(info: StepInfo, input: Any) -> Attributes:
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
        return input_content(info, input.messages) | {"gen_ai.tool.definitions": definitions}
    if info.kind in ("model", "agent") and input is not None:
        messages = input if isinstance(input, Sequence) and not isinstance(input, str) else [input]
        return {
            "gen_ai.input.messages": as_json([_message(message, "user") for message in messages])
        }
    return {"graphflow.input": as_json(input)} if shows_input(info) else {}


def output_content(info: StepInfo, output: Any) -> Attributes:
    """What a step returned."""
    if info.kind == "tool":
        result = shown_message(output).text if isinstance(output, Message) else output
        return {"gen_ai.tool.call.result": result if isinstance(result, str) else as_json(result)}
    if info.kind in ("model", "agent"):
        reason = output.finish_reason if isinstance(output, Message) else ""
        message = _message(output, "assistant") | {"finish_reason": reason or "stop"}
        return {"gen_ai.output.messages": as_json([message])}
    return {} if info.kind == "hook" else {"graphflow.output": as_json(output)}


def _message(value: Any, role: str) -> Json:
    if isinstance(value, Message):
        return {"role": value.role, "parts": list(_parts(shown_message(value)))}
    text = value if isinstance(value, str) else as_json(value)
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _parts(message: Message) -> Iterator[Json]:
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    for call in message.hosted_calls:
        made = {"type": call.name, "arguments": call.arguments}
        yield {
            "type": "server_tool_call",
            "id": call.id,
            "name": call.name,
            "server_tool_call": made,
        }
    for result in message.hosted_results:
        sources = [source.label for source in result.sources]
        response = {"type": result.name, "text": result.text, "sources": sources}
        kind = "server_tool_call_response"
        yield {"type": kind, "id": result.call_id, kind: response}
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
