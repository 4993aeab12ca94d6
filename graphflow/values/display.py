"""Any value as JSON data, to be shown. It need not come back, but must be left as it is."""

from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from graphflow.values.delta import Data
from graphflow.values.parts import COLLECTIONS, holds_an_iterator, named_parts

_MAX_DEPTH = 64


def to_display_json(value: Any, within: tuple[int, ...] = ()) -> Data:
    """The JSON form of a value. What has none appears as its class's name."""
    if type(value) is str:
        return value
    if id(value) not in within and len(within) < _MAX_DEPTH:
        with suppress(Exception):  # Users' serializers raise anything.
            within = (*within, id(value))
            if isinstance(value, COLLECTIONS):
                return [to_display_json(item, within) for item in value]
            if (named := named_parts(value)) and not hasattr(value, "__pydantic_serializer__"):
                return {_key(key): to_display_json(part, within) for key, part in named.items()}
            if not holds_an_iterator(value):  # pydantic would use it up.
                return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null")
    return f"<{type(value).__name__}>"


def untagged(data: Data) -> Data:
    """A stored value without the codec's tags, for a reader who does not have its classes."""
    match data:
        case {"$": _, "value": value} | {"$": _, "base64": value}:
            return value
        case {"$": _, "parts": dict(parts)}:
            return {key: untagged(part) for key, part in parts.items()}
        case {"$": _, "parts": parts}:
            return list(map(untagged, parts))
        case {"$": _, "pairs": pairs}:
            return [list(map(untagged, pair)) for pair in pairs]
    return data


def _key(key: Any) -> str:
    return key if type(key) is str else next(iter(to_jsonable_python({key: None})))
