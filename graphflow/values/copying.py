"""Private copies of plain data, so that one step's edit to its input reaches no other."""

import copy
import dataclasses
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from functools import cached_property, lru_cache
from operator import attrgetter, is_
from types import NoneType
from typing import Any

from pydantic import BaseModel

from graphflow.values.columns import (
    MANY,
    Row,
    are_all,
    column_of,
    has_no_slots,
    have_keys,
    new_records,
    set_column,
)
from graphflow.values.parts import SCALARS, new_model, new_models, same

IMMUTABLE: set[Any] = {*SCALARS, bytes}
_INDEXED = (dict, list, deque)
_CONTAINERS = (*_INDEXED, set, bytearray)
_COPY_MODEL = BaseModel.__copy__
_COPY_HOOKS = (
    *("__copy__", "__new__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__"),
)
"""The methods by which a class decides what `copy.copy` makes of it."""


def never_copy(*classes: type) -> None:
    """Declare that nothing edits instances of these classes, although they hold dicts."""
    IMMUTABLE.update(classes)


def is_resource(value: Any) -> bool:
    """Whether an object is equal only to itself, as a client, a lock or a function is."""
    compare: Any = type(value).__eq__
    return compare is object.__eq__ and value is not None and not isinstance(value, Enum)


def is_editable(value: Any) -> bool:
    """Whether this is a list, a dict or the like, or a record that holds no resource."""
    return isinstance(value, _CONTAINERS) or _is_plain_record(value)


def entries_of(mapping: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A mapping, without the empty entries that a defaultdict gains when it is only read."""
    factory = mapping.default_factory if isinstance(mapping, defaultdict) else None
    if factory not in (list, set, dict, int, float, str):
        return mapping
    return {key: item for key, item in mapping.items() if type(item) is not factory or item}


def copy_data(value: Any) -> Any:
    """A copy of the lists, dicts, sets, dataclasses and models in a value. The rest is shared."""
    if type(value) in IMMUTABLE:
        return value
    if type(value) in (dict, list) and _is_flat(value):
        return value.copy()  # Such as a row, which is worth a shortcut.
    return Copier(notes_edits=False).copy(value)


class Copier:
    """Copies plain data, and can tell afterwards whether the copies were edited.

    The objects in `shared` are not copied. Nor is a dataclass or a model that holds a resource:
    that is a service, whose callers expect it to keep its changes.
    """

    __slots__ = ("_copies", "_made", "_notes_edits", "_shallow")

    def __init__(self, shared: Iterable[object] = (), *, notes_edits: bool = True) -> None:
        self._copies: dict[int, Any] = {id(value): value for value in shared} if shared else {}
        self._notes_edits = notes_edits
        self._shallow: list[Any] = []
        """The copies that still hold their originals' parts. Recursion would limit the depth."""
        self._made: list[tuple[Any, list[Any]]] = []
        """Each mutable copy, and what it held when it was made."""

    def copy(self, value: Any) -> Any:
        """The copy of a value. An object that is met twice is copied once."""
        result = self._begin_copy(value)
        while self._shallow:
            made = self._shallow.pop()
            if not isinstance(made, _INDEXED):
                self._copy_fields(made)
            elif not (_is_flat(made) or self._copy_table(made)):
                for key, item in made.items() if isinstance(made, dict) else enumerate([*made]):
                    if type(item) not in IMMUTABLE:
                        made[key] = self._begin_copy(item)
            if self._notes_edits:
                self._made.append((made, _parts_of(made)))
        return result

    def has_lost_edits(self, result: Any) -> bool:
        """Whether a copy has been edited that is no part of `result`."""
        edited = {id(made) for made, parts in self._made if not _holds(made, parts)}
        pending, seen = [result], set()
        while edited and pending:
            if type(part := pending.pop()) not in IMMUTABLE and id(part) not in seen:
                seen.add(id(part))
                edited.discard(id(part))
                pending += _parts_of(part)
        return bool(edited)

    def _begin_copy(self, value: Any) -> Any:
        if (made := self._copies.get(id(value))) is not None:
            return made
        if type(value) is dict or type(value) is list:
            made = value.copy()
        elif type(value) in IMMUTABLE:
            return value
        elif not self._notes_edits and (made := _copy_of_flat_model(value)) is not None:
            self._copies[id(value)] = made
            return made
        elif isinstance(value, tuple):
            items = [self._begin_copy(item) for item in value]
            return value if all(map(is_, items, value)) else tuple.__new__(type(value), items)
        elif is_editable(value):
            made = copy.copy(value)
        else:
            return value
        self._copies[id(value)] = made
        self._shallow.append(made)
        return made

    def _copy_table(self, items: Any) -> bool:
        """Copy the items in place, if this is a long list of records that are all alike."""
        if self._notes_edits or type(items) is not list or len(items) < MANY:
            return False
        cls = type(items[0])
        if not are_all(cls, items) or (rows := _rows_of(cls, items)) is None:
            return False
        if not have_keys(rows, names := list(rows[0])):
            return False
        columns = {name: column_of(rows, name) for name in names}
        columns = {name: column for name, column in columns.items() if not _is_flat(column)}
        if not columns and _is_frozen(cls):
            return True  # Nothing in them can change.
        if any(any(map(is_resource, column)) for column in columns.values()):
            return False
        copies = dict(zip(map(id, items), _from_rows(cls, rows, items), strict=True))
        if len(copies) < len(items) or not copies.keys().isdisjoint(self._copies.keys()):
            return False  # An item is met twice.
        self._copies |= copies
        for name, column in columns.items():
            set_column(rows, name, map(self._begin_copy, column))
        items[:] = copies.values()
        return True

    def _copy_fields(self, record: Any) -> None:
        extras = getattr(record, "__pydantic_extra__", None) or {}
        for name, item in _fields_of(record).items():
            if name in extras:
                extras[name] = self._begin_copy(item)
            elif type(item) not in IMMUTABLE:
                object.__setattr__(record, name, self._begin_copy(item))  # It may be frozen.


def _is_flat(container: Any) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return IMMUTABLE.issuperset(map(type, items))


def _copy_of_flat_model(value: Any) -> BaseModel | None:
    """What the general way makes of a model that holds only scalars, in a fifth of the time."""
    cls = type(value)
    if getattr(cls, "__copy__", None) is not _COPY_MODEL:
        return None
    if value.__pydantic_extra__ is not None or value.__pydantic_private__ is not None:
        return None
    if not SCALARS.issuperset(map(type, (fields := value.__dict__).values())):
        return None
    return new_model(cls, fields.copy(), value.__pydantic_fields_set__.copy())


def _rows_of(cls: Any, records: list[Any]) -> list[Row] | None:
    """A copy of the attributes of each record, if those are all that there is to copy."""
    if cls is dict:
        return list(map(dict.copy, records))
    if not _is_copied_by_fields(cls):
        return None
    if issubclass(cls, BaseModel):
        for hidden in ("__pydantic_extra__", "__pydantic_private__"):
            if not are_all(NoneType, map(attrgetter(hidden), records)):
                return None
    elif list(vars(records[0])) != [field.name for field in dataclasses.fields(records[0])]:
        return None
    attributes: Iterable[Any] = map(vars, records)
    return list(map(dict.copy, attributes)) if vars(records[0]) else None


def _from_rows(cls: type, rows: list[Row], originals: list[Any]) -> list[Any]:
    if issubclass(cls, BaseModel):
        return new_models(cls, rows, map(attrgetter("__pydantic_fields_set__"), originals))
    return rows if cls is dict else new_records(cls, rows)


def _is_frozen(cls: Any) -> bool:
    if issubclass(cls, BaseModel):
        return bool(cls.model_config.get("frozen"))
    options = vars(cls).get("__dataclass_params__")  # A subclass takes further attributes.
    return options is not None and bool(options.frozen)


@lru_cache(maxsize=1024)
def _is_copied_by_fields(cls: type) -> bool:
    if issubclass(cls, BaseModel):
        is_plain = cls.__copy__ is _COPY_MODEL and cls.__new__ is object.__new__
    else:
        has_hook = any(hook in vars(base) for base in cls.__mro__[:-1] for hook in _COPY_HOOKS)
        is_plain = dataclasses.is_dataclass(cls) and has_no_slots(cls) and not has_hook
    return is_plain and cls not in IMMUTABLE and not _cached_properties(cls)


def _is_plain_record(value: Any) -> bool:
    fields = _fields_of(value)
    return bool(fields) and not any(map(is_resource, fields.values()))


def _fields_of(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        # An ORM's row keeps its session's state in here, which makes it a service.
        private = (value.__pydantic_private__ or {}).items()
        resources = {name: item for name, item in private if is_resource(item)}
        return {**_uncached(value), **(value.__pydantic_extra__ or {}), **resources}
    if dataclasses.is_dataclass(type(value)):
        slots = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
        return {**slots, **_uncached(value)}
    return {}


def _uncached(record: Any) -> dict[str, Any]:
    """The attributes, but for those that a cached property sets when it is only read."""
    cls: type = type(record)
    attributes, cached = getattr(record, "__dict__", {}), _cached_properties(cls)
    return {name: item for name, item in attributes.items() if name not in cached}


@lru_cache(maxsize=1024)
def _cached_properties(cls: type) -> set[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return {name for name, member in members if isinstance(member, cached_property)}


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, dict):
        entries = value if type(value) is dict else entries_of(value)
        return [*entries, *entries.values()]
    if isinstance(value, list | deque | tuple | set | frozenset | bytearray):
        return list(value)
    return list(_fields_of(value).values())


def _holds(made: Any, parts: Collection[Any]) -> bool:
    """Whether a copy still holds these very parts. Equal scalars count as the same."""
    now = _parts_of(made)
    return len(now) == len(parts) and all(
        new is old or (type(new) in SCALARS and same(new, old))
        for new, old in zip(now, parts, strict=True)
    )
