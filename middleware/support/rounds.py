"""Reading the end of a history. A round is a reply's tool calls with their results."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from graphflow.messages.message import Message, ToolCall
from graphflow.runtime.user_code.context import Context

GUIDANCE = "guidance"
"""The key in the metadata of what a person told an agent that was stuck."""


def last_round(messages: Sequence[Message], end: int) -> list[tuple[ToolCall, Message]]:
    """The answered calls of the last reply before index `end`, in order."""
    start = next((at for at in reversed(range(end)) if messages[at].role == "assistant"), None)
    if start is None:
        return []
    results = {each.tool_call_id: each for each in messages[start:end] if each.role == "tool"}
    return [(call, results[call.id]) for call in messages[start].tool_calls if call.id in results]


def pending_calls(messages: Sequence[Message]) -> Sequence[ToolCall]:
    """The calls that will run once the hooks after the model have."""
    return messages[-1].tool_calls if messages else ()


def digest(value: Any) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    text = json.dumps(value, sort_keys=True, default=repr)
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def own_key(ctx: Context) -> str:
    """A state hook's key in `state.data`, such as "Budget", or "Budget#2" for a second one."""
    return ctx.address.rpartition("/")[2]
