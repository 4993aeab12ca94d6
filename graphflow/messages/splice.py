"""Storing a list of messages by reference to messages that are stored already."""

from collections.abc import Iterable, Sequence

from graphflow.messages.message import Message

Splice = list[Message | tuple[int, int]]
"""Each piece is a new message, or the start and stop of a stretch of the known ones."""


def splice(known: Sequence[Message], messages: Iterable[Message]) -> Splice:
    """Describe `messages` in terms of `known`."""
    known = list(known)
    positions = {message.id or id(message): index for index, message in enumerate(known)}
    pieces: Splice = []
    for message in messages:
        index = positions.get(message.id or id(message))
        if index is None or not (known[index] is message or known[index] == message):
            pieces.append(message)
        elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == index:
            pieces[-1] = (last[0], index + 1)
        else:
            pieces.append((index, index + 1))
    return pieces


def unsplice(known: Sequence[Message], pieces: Splice) -> list[Message]:
    """The messages that `pieces` describes."""
    return [
        message
        for piece in pieces
        for message in ([piece] if isinstance(piece, Message) else known[piece[0] : piece[1]])
    ]
