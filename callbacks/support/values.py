"""Showing a run's values without touching them, and without trusting their text."""

import json
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from graphflow.messages.message import Message

MAX_DEPTH = 32


def as_data(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A value as JSON data. What is no data appears as its class's name.

    pydantic alone would use up any iterator in the value, and so change the run.
    """
    if isinstance(value, str):
        return value
    if id(value) in within or len(within) == MAX_DEPTH:
        return "..."
    try:
        return _taken_apart(value, (*within, id(value)))
    except Exception:  # A user's class may raise anything, which must not cost the rest.
        return _class_name(value)


def as_json(value: Any) -> str:
    """A value as JSON text."""
    try:
        return json.dumps(as_data(value), ensure_ascii=False)
    except ValueError:  # An integer with more digits than Python will print.
        return json.dumps(_class_name(value))


def printable(text: str) -> str:
    """Text on one line, with whatever a terminal would act on spelled out as an escape."""
    text = " ".join(text.split())
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _taken_apart(value: Any, within: tuple[int, ...]) -> Any:
    if (named := _named_parts(value)) is not None:
        data = {str(name): as_data(part, within) for name, part in named.items()}
        return {key: part for key, part in data.items() if part} if type(value) is Message else data
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray | range):
        return [as_data(item, within) for item in value]
    if isinstance(value, Iterable):
        return _class_name(value)
    return to_jsonable_python(value, inf_nan_mode="strings", fallback=_class_name)


def _named_parts(value: Any) -> Mapping[Any, Any] | None:
    """A mapping's items or an object's fields, less those that it keeps out of its repr."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        declared = type(value).model_fields
        return {name: part for name, part in value if name not in declared or declared[name].repr}
    if is_dataclass(value) and not isinstance(value, type):
        shown = [field.name for field in fields(value) if field.repr]
        return {name: getattr(value, name, None) for name in shown}
    return None


def _class_name(value: Any) -> str:
    return f"<{type(value).__name__}>"
