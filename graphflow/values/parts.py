"""Comparing values, taking them apart one level, and putting them together again."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from operator import attrgetter, is_
from typing import Any, get_args

from pydantic import BaseModel

from graphflow.typecheck import arguments_as, fields_of

COLLECTIONS = (list, tuple, set, frozenset)
SCALARS = frozenset({str, int, float, bool, type(None)})


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal, and of the same types all the way down."""
    cls = type(a)
    if cls is not type(b):
        return False
    if a is b or cls in SCALARS:
        return a is b or a == b or (a != a and b != b)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, dict):
        return len(a) == len(b) and all(map(same, a.items(), b.items()))
    if isinstance(a, set | frozenset):
        items_of_b = {item: item for item in b}
        return a == b and all(same(item, items_of_b[item]) for item in a)
    if isinstance(a, BaseModel) and a.__pydantic_private__ != b.__pydantic_private__:
        return False
    if isinstance(a, BaseModel) or dataclasses.is_dataclass(cls):
        return same(*map(_contents(a.__class__), (a, b)))
    if isinstance(a, deque):
        return a.maxlen == b.maxlen and same(list(a), list(b))
    if isinstance(a, datetime):  # In the hour that clocks repeat, `==` is false across zones.
        return (a.replace(tzinfo=None), a.utcoffset()) == (b.replace(tzinfo=None), b.utcoffset())
    equal = a == b
    return bool(equal.all() if hasattr(equal, "all") else equal)  # Arrays compare item by item.


@lru_cache(maxsize=1024)
def _contents(cls: type) -> Callable[[Any], Any]:
    """Reads all that a model or a dataclass holds, in one call."""
    extras = ("__pydantic_extra__",) if issubclass(cls, BaseModel) else ()
    return attrgetter("__class__", *(fields_of(cls) or ()), *extras)


def attributes(record: Any) -> dict[str, Any]:
    """The fields of a model, dataclass or named tuple."""
    values = {name: getattr(record, name) for name in fields_of(type(record)) or ()}
    return values | (getattr(record, "__pydantic_extra__", None) or {})


def named_parts(value: Any) -> dict[Any, Any]:
    """A dict's entries, or a model's or a dataclass's fields. Other values have none."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if isinstance(value, dict | BaseModel) else {}


def holds_an_iterator(value: Any) -> bool:
    """Whether serializing the value would use up a part of it."""
    if type(value) in SCALARS:
        return False
    parts = value if isinstance(value, COLLECTIONS) else named_parts(value).values()
    return isinstance(value, Iterator) or any(map(holds_an_iterator, parts))


def part_type(whole: Any, key: Any) -> Any:
    """The declared type of the field, item or entry `key` of the type `whole`."""
    if (fields := fields_of(whole)) is not None:
        return fields[key].type if key in fields else Any
    if arguments := arguments_as(whole, Mapping):
        return arguments[1]
    arguments = get_args(whole)
    if len(arguments) > 1 and arguments[-1] is not ...:
        return arguments[key] if key < len(arguments) else Any
    return arguments[0] if arguments else Any


def assemble(cls: type, values: dict[str, Any]) -> Any:
    """Make a record from stored fields. They were validated before, so no validator runs."""
    fields = fields_of(cls) or {}
    if missing := [name for name, field in fields.items() if field.required and name not in values]:
        raise ValueError(f"{cls.__name__} needs {missing[0]!r}, which the stored value lacks")
    if issubclass(cls, BaseModel):
        return cls.model_construct(**values)
    if not dataclasses.is_dataclass(cls):
        return cls(**{name: values[name] for name in fields if name in values})
    record: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in values:
            object.__setattr__(record, field.name, values[field.name])
        elif field.default_factory is not dataclasses.MISSING:
            object.__setattr__(record, field.name, field.default_factory())
        else:
            object.__setattr__(record, field.name, field.default)
    return record
