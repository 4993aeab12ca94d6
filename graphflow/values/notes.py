"""Notes on pydantic's JSON form, for what it leaves out: set fields, time zones and folds.

    {"name": "Ann", "email": null, "$:set": "10"}       a digit for each key: 0 if it was not set
    {"$:time": text, "zone": "Europe/Oslo", "fold": 1}  or "name", for a `timezone`; it may be empty

A note stands where its value does, at any depth. So the rest keeps pydantic's quick form, and a
state that gains an item differs only by that item.
"""

from collections import deque
from dataclasses import is_dataclass
from datetime import datetime, time, timedelta, timezone
from functools import lru_cache
from itertools import compress
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from graphflow.values.delta import Data
from graphflow.values.parts import SCALARS, with_part, zone_of

SET, TIME = "$:set", "$:time"
NOTE_IN_JSON = b'"$:'
"""JSON text without these bytes has no note."""

_CONTAINERS = frozenset({dict, list})
_ROWS = (list, tuple, deque)


def add_notes(value: Any, data: Data) -> Data:
    """Add the notes for a value to its fresh JSON form, which this edits and returns.

    A serializer may give the form another shape than the value's, and then a note is missed. The
    codec's trial load finds that out.
    """
    given = getattr(value, "__pydantic_fields_set__", None)  # Far quicker than `isinstance`.
    if given is not None and value.__pydantic_root_model__:
        return add_notes(value.root, data)
    if type(data) not in _CONTAINERS:
        return _noted_time(value, data) if isinstance(value, datetime | time) else data
    for key, part in _parts_by_key(value, data).items():
        if type(part) not in SCALARS and (type(data) is list or key in data):
            data[key] = add_notes(part, data[key])
    if given is not None and type(data) is dict and not given.issuperset(data):
        data[SET] = set_note(given, data)
        for key in value.__pydantic_extra__ or ():  # A delta adds keys only at the end.
            data[key] = data.pop(key)
    return data


def set_note(given: set[str], data: dict[str, Data]) -> str:
    """The note that says which of the keys of a model's form are among its set fields."""
    return "".join(["1" if key in given else "0" for key in data]).rstrip("1")


def set_fields_in(data: dict[str, Data]) -> set[str]:
    """The fields that the note in a model's form counts as set."""
    return data.keys() - (SET, *compress(data, _zeros(data[SET])))


def without_notes(data: Data) -> Data:
    """Pydantic's own form, in new lists and dicts."""
    if type(data) is list:
        return [without_notes(part) if type(part) in _CONTAINERS else part for part in data]
    if type(data) is not dict:
        return data
    if TIME in data:
        return data[TIME]
    bare = data.copy()
    bare.pop(SET, None)
    for key, part in data.items():
        if type(part) in _CONTAINERS:
            bare[key] = without_notes(part)
    return bare


def apply_notes(value: Any, data: Data) -> Any:
    """Apply the notes in `data` to the value just loaded from it, which this edits and returns."""
    given = getattr(value, "__pydantic_fields_set__", None)
    if given is not None and value.__pydantic_root_model__:
        return with_part(value, "root", apply_notes(value.root, data))
    if type(data) is dict:
        if TIME in data:
            return _restored_time(value, data) if isinstance(value, datetime | time) else value
        if given is not None and SET in data:
            given.difference_update(compress(data, _zeros(data[SET])))
    parts: dict[Any, Any] = {}
    places: dict[Any, Any] = {}  # A dict's own keys, where JSON has made text of them.
    for key, inner in data.items() if type(data) is dict else enumerate(data):
        if type(inner) in _CONTAINERS and inner:
            parts = parts or _parts_by_key(value, data)
            if key in parts and (noted := apply_notes(parts[key], inner)) is not parts[key]:
                if isinstance(value, dict) and parts is not value:
                    places = places or dict(zip(parts, value, strict=True))
                value = with_part(value, places.get(key, key), noted)
    return value


@lru_cache(maxsize=1024)
def _zeros(digits: str) -> tuple[bool, ...]:
    return tuple(digit == "0" for digit in digits)


def _parts_by_key(value: Any, data: Data) -> dict[Any, Any]:
    """The parts of a value, by the keys or indexes that they have in its JSON form."""
    if type(data) is list:
        is_row = isinstance(value, _ROWS) and len(value) == len(data)
        return dict(enumerate(value)) if is_row else {}
    if isinstance(value, dict):
        if len(value) != len(data) or all(type(key) is str for key in value):
            return value
        return dict(zip(data, value.values(), strict=True))  # JSON has made text of the keys.
    if hasattr(value, "__pydantic_fields_set__"):
        fields: dict[str, Any] = vars(value)
        return {**fields, **extras} if (extras := value.__pydantic_extra__) else fields
    return {key: getattr(value, key, None) for key in data} if is_dataclass(value) else {}


def _noted_time(value: datetime | time, text: str) -> Data:
    note: dict[str, Data] = dict(zone_of(value))
    if value.fold:
        note["fold"] = 1
    return {TIME: text, **note} if note else text


def _restored_time(value: datetime | time, note: dict[str, Data]) -> datetime | time:
    zone = value.tzinfo
    if "zone" in note:
        try:
            zone = ZoneInfo(note["zone"])
        except ZoneInfoNotFoundError:
            raise ValueError(f"this machine lacks the time zone {note['zone']!r}") from None
    elif "name" in note:
        offset = value.utcoffset() or timedelta()
        zone = timezone(offset, note["name"]) if note["name"] else timezone(offset)
    return value.replace(tzinfo=zone, fold=note.get("fold", 0))
