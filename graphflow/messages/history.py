"""Lists of messages that grow without being copied, in memory and in storage."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, count, islice
from operator import is_not
from typing import TYPE_CHECKING, Any, NoReturn, Self, overload

from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message


class History(Sequence[Message]):
    """An immutable sequence of messages. Adding to its end takes time only for what is added.

    Each history is a prefix of a list that it shares with the histories that extend it.
    """

    __slots__ = ("_head", "_length", "_shared")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._head: tuple[Message, ...] = ()
        self._shared = list(messages)
        self._length = len(self._shared)

    def after(self, *head: Message) -> "History":
        """These messages with others before them."""
        return self._view(head + self._head, self._shared, self._length) if head else self

    def added_since(self, earlier: Self) -> list[Message] | None:
        """What was added to `earlier` to make this history, or None if it was made otherwise."""
        related = self._shared is earlier._shared and self._head == earlier._head
        if related and self._length >= earlier._length:
            return self._shared[earlier._length : self._length]
        return None

    def __add__(self, more: Iterable[Message]) -> "History":
        more = tuple(more)  # It may be this very history.
        at_end = self._length == len(self._shared)
        shared = self._shared if at_end else self._shared[: self._length]
        shared += more
        return self._view(self._head, shared, len(shared))

    def __radd__(self, first: Iterable[Message]) -> list[Message]:
        return [*first, *self]

    def __len__(self) -> int:
        return len(self._head) + self._length

    def __iter__(self) -> Iterator[Message]:
        return chain(self._head, islice(self._shared, self._length))

    def __reversed__(self) -> Iterator[Message]:
        return chain(map(self._shared.__getitem__, reversed(range(self._length))), self._head[::-1])

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        skipped = len(self._head)
        position = range(skipped + self._length)[index]
        if isinstance(position, range):
            if position.step == 1 and not skipped:
                return self._shared[position.start : position.stop]
            return [self[at] for at in position]
        return self._head[position] if position < skipped else self._shared[position - skipped]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History | list | tuple) and list(self) == list(other)

    # Type checkers must not accept these. A `__getattr__` would slow down every other attribute.
    if not TYPE_CHECKING:

        @property
        def append(self) -> NoReturn:
            raise AttributeError(
                "A history is immutable: write `state.messages += [message]`, or assign a new list."
            )

        clear = copy = extend = insert = pop = remove = reverse = sort = append

    def __repr__(self) -> str:
        return repr(list(self))

    def _view(self, head: tuple[Message, ...], shared: list[Message], length: int) -> Self:
        view = object.__new__(type(self))
        view._head, view._shared, view._length = head, shared, length
        return view


def as_messages(prompt: Any, id: str | None = None) -> list[Message]:
    """Text as one user message, and a message or several as a list.

    With `id`, those that have no id get one that is made from it, and so is the same on each pass.
    """
    if isinstance(prompt, str):
        return [Message.user(prompt, id=id)]
    messages = list(prompt) if isinstance(prompt, Sequence) else [prompt]
    for message in messages:
        if not isinstance(message, Message):
            raise InvalidValueError(
                f"Models and agents take text or Messages, not a {type(message).__name__}. "
                "Turn it into text, or wrap it with Message.user(...)."
            )
    if id is None:
        return messages
    return [
        message if message.id else replace(message, id=f"{id}-{at}")
        for at, message in enumerate(messages)
    ]


Splice = list[Message | tuple[int, int]]
"""Each piece is a new message, or the start and stop of a slice of the known ones."""


def splice(known: Sequence[Message], messages: Iterable[Message]) -> Splice:
    """Describe `messages` by reference to `known`, so that no message is stored twice."""
    known, messages = list(known), list(messages)
    same = shared_start(known, messages)
    positions = {message.id or id(message): at for at, message in enumerate(known[same:], same)}
    pieces: Splice = [(0, same)] if same else []
    for message in messages[same:]:
        index = positions.get(message.id or id(message))
        if index is None or not (known[index] is message or known[index] == message):
            pieces.append(message)
        elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == index:
            pieces[-1] = (last[0], index + 1)
        else:
            pieces.append((index, index + 1))
    return pieces


def shared_start(first: Sequence[Message], second: Sequence[Message]) -> int:
    """How many of the very same messages both begin with. Often that is a whole conversation."""
    return next(compress(count(), map(is_not, first, second)), min(len(first), len(second)))


def unsplice(known: Sequence[Message], pieces: Splice) -> list[Message]:
    """The messages that `pieces` describes."""
    return [
        message
        for piece in pieces
        for message in ([piece] if isinstance(piece, Message) else known[piece[0] : piece[1]])
    ]
