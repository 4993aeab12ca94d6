"""Joining the chunks of a streamed message."""

from collections.abc import Sequence

from graphflow.messages.message import Message, new_id


def concat_messages(chunks: Sequence[Message]) -> Message:
    """Join chunks into the message that they spell."""
    return Message(
        chunks[0].role if chunks else "assistant",
        "".join([chunk.text for chunk in chunks]),
        id=next((chunk.id for chunk in chunks if chunk.id), None) or new_id(),
        tool_calls=tuple(call for chunk in chunks for call in chunk.tool_calls),
        usage=next((chunk.usage for chunk in reversed(chunks) if chunk.usage), None),
    )
