"""Messages that hold a typed answer whose type hides a part of it."""

from dataclasses import replace

from graphflow.messages.message import Message
from graphflow.values.answers import SHOWN_BY
from graphflow.values.display import to_display_json
from graphflow.values.schema_parts import Schema


def shown_by(schema: Schema, message: Message) -> Message:
    """The message, with the schema that says what clients may see of its answer."""
    return replace(message, metadata={**message.metadata, SHOWN_BY: schema})


def shown_message(message: Message) -> Message:
    """A message with the text and the calls that `to_display_json` gives it."""
    if SHOWN_BY not in message.metadata:
        return message
    shown = to_display_json(message)
    calls = tuple(
        replace(call, arguments=data["arguments"], unparsed=data["unparsed"])
        for call, data in zip(message.tool_calls, shown["tool_calls"], strict=True)
    )
    return replace(message, text=shown["text"], tool_calls=calls, metadata=shown["metadata"])
