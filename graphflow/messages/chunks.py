"""Joining a stream's chunks into one value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from graphflow.errors import InvalidValueError
from graphflow.messages.concat import concat_messages
from graphflow.messages.message import Message
from graphflow.typecheck import class_of, members
from graphflow.values.classes import is_open
from graphflow.values.parts import SCALARS

T = TypeVar("T")
Concat = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class Chunks(Generic[T]):
    """The result of a stream whose chunks do not join."""

    chunks: list[T]


class UnjoinableError(InvalidValueError):
    """A stream's chunks make no one value."""


def _concat_dicts(chunks: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    by_key: dict[Any, list[Any]] = {}
    for chunk in chunks:
        for key, value in chunk.items():
            by_key.setdefault(key, []).append(value)
    return {key: _concat_entry(values) for key, values in by_key.items()}


def _concat_entry(values: list[Any]) -> Any:
    values = [value for value in values if value is not None] or [None]
    # A number or a flag in a streamed dict is a running figure, so its last value stands.
    if len(values) == 1 or all(type(value) in SCALARS - {str} for value in values):
        return values[-1]
    return concat(values)


_CONCATS: dict[type, Concat] = {
    str: "".join,
    bytes: b"".join,
    list: lambda chunks: [item for chunk in chunks for item in chunk],
    dict: _concat_dicts,
    Message: concat_messages,
}


def can_concat(chunk_type: Any) -> bool:
    """Whether chunks of this type may join without a `concat=` function."""
    alternatives = members(chunk_type)
    return any(map(is_open, alternatives)) or (
        len(alternatives) == 1 and class_of(alternatives[0]) in _CONCATS
    )


def concat(chunks: list[Any], chunk_type: Any = Any) -> Any:
    """Join strings, bytes, lists and messages, and dicts by key."""
    classes = set(map(type, chunks)) or {class_of(members(chunk_type)[0]) or object}
    for cls, join in _CONCATS.items():
        if all(issubclass(each, cls) for each in classes):
            return join(chunks)
    if len(chunks) == 1:
        return chunks[0]
    found = " and ".join(sorted(cls.__name__ for cls in classes)) if chunks else "no"
    raise UnjoinableError(
        f"A stream of {found} chunks cannot be joined into one value. "
        "Add its node with concat=, or take the stream as an AsyncIterator."
    )
