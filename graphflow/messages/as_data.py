"""Reading a message that is JSON data, as a journal or a client has it, without loading it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, get_args

from graphflow.messages.message import Message, Role

_ROLES = get_args(Role)
_FIELDS = {field.name for field in fields(Message)}
_CONTENT = {"text", "attachments", "tool_calls", "tool_call_id", "finish_reason"}
_LISTS = ("attachments", "hosted_calls", "tool_calls")


def is_message(data: Any) -> bool:
    """Other data may have a role too, so it must have content, and only a message's fields."""
    return (
        isinstance(data, dict)
        and data.get("role") in _ROLES
        and data.keys() <= _FIELDS
        and not _CONTENT.isdisjoint(data)
        and isinstance(data.get("text", ""), str)
        and all(_is_list_of_dicts(data.get(name, ())) for name in _LISTS)
    )


def text_if_reply(data: Any) -> Any:
    """The text of a model's reply that calls no tool, and any other data as it is."""
    is_reply = is_message(data) and data["role"] == "assistant" and not data.get("tool_calls")
    return data.get("text", "") if is_reply else data


def describe_message(message: Mapping[str, Any]) -> str:
    """Its text, attachments and calls, for a person. It has no ids, so two can be compared."""
    return "\n".join(_lines_of(message))


def _lines_of(message: Mapping[str, Any]) -> Iterator[str]:
    if message.get("is_error"):
        yield "(an error)"
    if message.get("text"):
        yield message["text"]
    for file in message.get("attachments", ()):
        checksum = hashlib.sha256(_as_json(file).encode(errors="replace")).hexdigest()[:12]
        yield f"(attached: {file.get('name') or file.get('media_type')}, checksum {checksum})"
    for call in (*message.get("hosted_calls", ()), *message.get("tool_calls", ())):
        yield f"{call.get('name')}({call.get('unparsed') or _as_json(call.get('arguments', {}))})"


def _is_list_of_dicts(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(item, dict) for item in data)


def _as_json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, sort_keys=True)
