"""What clients see of the JSON that a model has written for a type which hides a part of it.

That JSON is in messages, which stay whole for models, and which go on into later requests, turns
and runs. So each such message carries the schema that says what may be shown of it.
"""

import json
import re
from typing import Any

from graphflow.values.partial_json import PartialJson
from graphflow.values.schema_parts import Schema, SchemaPart

FINAL_ANSWER = "final_answer"
SHOWN_BY = "graphflow.shown_by"
"""The key of the metadata that holds the schema, in which each hidden part is `writeOnly`."""

MAY_START_JSON = re.compile(r"[\[{`<]")
_OPENING_BRACKET = re.compile(r"[\[{]")
MASK = "***"


def without_hidden_answer(message: Any) -> Any:
    """A message as data, with only what may be shown of its answer. Other data stays as it is.

    The answer is in its calls of the answer's tool or, if it has none, in its text.
    """
    metadata = message.get("metadata") if type(message) is dict else None
    if type(metadata) is not dict or SHOWN_BY not in metadata:
        return message
    schema, calls = metadata[SHOWN_BY], message.get("tool_calls", ())
    shown = {**message, "metadata": {key: metadata[key] for key in metadata if key != SHOWN_BY}}
    if any(call.get("name") == FINAL_ANSWER for call in calls):
        return shown | {"tool_calls": [_shown_call(call, schema) for call in calls]}
    return shown | {"text": _shown_text(message.get("text", ""), schema)}


def shown_arguments(arguments: Any, schema: Schema) -> dict[str, Any]:
    """What may be shown of a call's arguments."""
    return _shown_value(json.dumps(arguments, default=str), schema) or {}


def _shown_call(call: dict[str, Any], schema: Schema) -> dict[str, Any]:
    if call.get("name") != FINAL_ANSWER:
        return call
    if call.get("unparsed"):
        return call | {"unparsed": MASK}
    return call | {"arguments": shown_arguments(call.get("arguments", {}), schema)}


def _shown_text(text: str, schema: Schema) -> str:
    if text and SchemaPart.of(schema).is_write_only:  # A string needs no brackets.
        return MASK
    if (start := MAY_START_JSON.search(text)) is None:
        return text
    opening = _OPENING_BRACKET.search(text)
    value = _shown_value(text[opening.start() :], schema) if opening else None
    return text[: start.start()] + (json.dumps(value, ensure_ascii=False) if value else MASK)


def _shown_value(text: str, schema: Schema) -> Any:
    """An object or an array, as far as it can be read. Its one change holds all of it."""
    changes = PartialJson(SchemaPart.of(schema)).feed(text)
    return changes[0].value if changes else None
