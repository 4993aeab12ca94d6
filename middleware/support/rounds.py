"""Reading and comparing rounds. A round is a reply's tool calls with their results."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from graphflow import Message, ToolCall

GUIDANCE = "guidance"
"""The metadata key that marks a person's advice to an agent that was stuck."""

_to_sorted_text = json.JSONEncoder(sort_keys=True).encode


def last_round(messages: Sequence[Message], end: int) -> list[tuple[ToolCall, Message]]:
    """The answered calls of the last reply before index `end`, in order."""
    start = next((at for at in reversed(range(end)) if messages[at].role == "assistant"), None)
    if start is None:
        return []
    results = {
        message.tool_call_id: message for message in messages[start:end] if message.role == "tool"
    }
    return [(call, results[call.id]) for call in messages[start].tool_calls if call.id in results]


def pending_calls(messages: Sequence[Message]) -> Sequence[ToolCall]:
    """The calls that will run after the `after_model_rewrite_state` hooks."""
    return messages[-1].tool_calls if messages else ()


def hash_json(value: Any) -> str:
    """The same for equal JSON values, whatever the order of their keys. Runs store these."""
    return hashlib.blake2b(_to_sorted_text(value).encode(), digest_size=12).hexdigest()


def is_json(arguments: Mapping[str, Any]) -> bool:
    """Whether JSON holds all of these arguments, so that `hash_json` tells them from others.

    A model's arguments are JSON, but a handler may have put in objects. Neither their repr nor
    their display form will do, since both can hide a field or a secret.
    """
    return _is_json(dict(arguments))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_json(part) for key, part in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, float, bool)
