"""Events as the feed holds them: [kind, seq, address, *fields]."""

from dataclasses import fields
from functools import cache
from typing import Any, get_args

from graphflow.errors import UnstorableValueError
from graphflow.messages.message import Message
from graphflow.runtime.observe.events import Event
from graphflow.values.codec import Codec, codec_for
from graphflow.values.delta import Data
from graphflow.values.display import to_display_json

_CLASSES = {cls.kind: cls for cls in get_args(Event)}


def pack(event: Event) -> list[Data]:
    """A user's value travels in its JSON form, unless it is a message."""
    packed: list[Data] = [event.kind]
    for name, codec in _codecs(event.kind):
        value = getattr(event, name)
        if codec.declared is Any and not isinstance(value, str | Message):
            value = to_display_json(value)
        try:
            packed.append(codec.dump(value))
        except UnstorableValueError:  # The run fails on that too, and says why.
            packed.append(to_display_json(value))
    return packed


def unpack(packed: list[Any]) -> Event:
    """The event that `pack` was given, with any value of a user's in its JSON form."""
    kind, *values = packed
    pairs = zip(_codecs(kind), values, strict=False)  # A later field has a default.
    event: Event = _CLASSES[kind](*(_load(codec, data) for (_, codec), data in pairs))
    return event


@cache
def _codecs(kind: str) -> list[tuple[str, Codec]]:
    return [(field.name, codec_for(field.type)) for field in fields(_CLASSES[kind])]


def _load(codec: Codec, data: Data) -> Any:
    try:
        return codec.load(data)
    except ValueError:  # A client need not know every type that its workers have registered.
        return data
