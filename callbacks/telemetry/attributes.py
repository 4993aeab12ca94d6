"""Spans' names and attributes, apart from messages and other content (see `content.py`)."""

from typing import Any

from callbacks.support import StepEnding, enclosing_agent
from graphflow import Message
from graphflow.models import ModelError, ModelRequest
from graphflow.runtime.observe.callbacks import StepInfo

Attributes = dict[str, Any]

_OPERATIONS = {
    "model": "chat",
    "tool": "execute_tool",
    "agent": "invoke_agent",
    "graph": "invoke_workflow",
}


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
        return _utf8(value)
    return [_encodable(item) for item in value] if isinstance(value, list) else value


def _request(info: StepInfo, input: Any) -> Attributes:
    facts: Attributes = {
        "gen_ai.provider.name": info.details.get("provider"),
        "gen_ai.request.model": info.name,
        "graphflow.attempt": info.details.get("attempt"),
    }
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
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    return facts
