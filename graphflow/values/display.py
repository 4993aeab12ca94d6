"""Any value as JSON data, to be shown. It need not come back, but must be left as it is."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from graphflow.values.delta import Data
from graphflow.values.parts import COLLECTIONS

_MAX_DEPTH = 64


def displayed(value: Any, within: tuple[int, ...] = ()) -> Data:
    """The JSON form of a value. What has none appears as its class's name."""
    if type(value) is str:
        return value
    if id(value) not in within and len(within) < _MAX_DEPTH:
        with suppress(Exception):  # Users' serializers raise anything.
            within = (*within, id(value))
            if isinstance(value, COLLECTIONS):
                return [displayed(item, within) for item in value]
            if (named := _named(value)) and not hasattr(value, "__pydantic_serializer__"):
                return {_key(key): displayed(part, within) for key, part in named.items()}
            if not _holds_an_iterator(value):  # pydantic would use it up.
                return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="null")
    return f"<{type(value).__name__}>"


def untagged(data: Data) -> Data:
    """A stored value without the codec's tags, for a reader who does not have its classes."""
    match data:
        case {"$": _, "value": value}:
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


def _named(value: Any) -> dict[Any, Any]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return dict(value) if isinstance(value, dict | BaseModel) else {}


def _holds_an_iterator(value: Any) -> bool:
    parts: Collection[Any] = value if isinstance(value, COLLECTIONS) else _named(value).values()
    return isinstance(value, Iterator) or any(map(_holds_an_iterator, parts))
