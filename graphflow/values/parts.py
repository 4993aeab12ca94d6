"""Comparing values, taking them apart one level, and putting them together again."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, time, timezone
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import repeat
from operator import attrgetter, eq, is_
from sys import getsizeof
from typing import Any, get_args
from zoneinfo import ZoneInfo

from pydantic import BaseModel
from pydantic_core import TzInfo

from graphflow.errors import UnstorableValueError
from graphflow.typecheck import arguments_as, class_of, fields_of
from graphflow.values.columns import Row, call_each, new_records

COLLECTIONS = (list, tuple, set, frozenset)
_ROWS = (*COLLECTIONS, deque)
SCALARS = frozenset({str, int, float, bool, type(None)})
MAX_DEPTH = 100
# A slot's own setter takes half the time of `object.__setattr__`.
_set_fields, _set_given, _set_extras, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)


class LostFieldError(ValueError):
    """Stored data has a field that its class does not, so loading it would drop a value."""

    def __init__(self, path: str) -> None:
        super().__init__(f"it has the field {path!r}, which the class no longer has")


@cache
def secret_classes() -> tuple[type, ...]:
    """The classes of pydantic's secrets. Their module is slow to load, so that waits until now."""
    from pydantic import Secret, SecretBytes, SecretStr

    return Secret, SecretStr, SecretBytes


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal, of the same types, and alike in what `==` overlooks.

    That is a dict's order, a model's set fields, a time's zone and fold, a Decimal's exponent and
    the sign of a zero, all the way down.
    """
    if a is b:
        return True
    cls: Any = type(a)
    if cls is str:
        return type(b) is str and a == b
    compare = _comparison_for(cls)
    return type(a) is type(b) and compare(a, b)


@lru_cache(maxsize=1024)
def _comparison_for(cls: type) -> Callable[[Any, Any], bool]:
    if cls in (int, bytes):
        return eq
    if cls is float:
        return lambda a, b: (a == b and a != 0) or repr(a) == repr(b)
    if issubclass(cls, complex | Decimal):
        return lambda a, b: repr(a) == repr(b)
    if issubclass(cls, BaseModel):
        return partial(_same_models, _reader(cls, "__pydantic_extra__"))
    if dataclasses.is_dataclass(cls):
        return partial(_same_fields, _reader(cls, "__class__"))
    if issubclass(cls, list | tuple):
        return _same_items
    if issubclass(cls, deque):
        return lambda a, b: a.maxlen == b.maxlen and _same_items(a, b)
    if issubclass(cls, defaultdict):
        return lambda a, b: a.default_factory == b.default_factory and _same_entries(a, b)
    if issubclass(cls, dict):
        return _same_entries
    if issubclass(cls, set | frozenset):
        return _same_members
    return _same_times if issubclass(cls, datetime | time) else _equal


def _same_items(a: Collection[Any], b: Collection[Any]) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


def _same_entries(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> bool:
    return _same_items(a.keys(), b.keys()) and _same_items(a.values(), b.values())


def _same_members(a: set[Any], b: set[Any]) -> bool:
    items_of_b = {item: item for item in b}
    return a == b and all(same(item, items_of_b[item]) for item in a)


def _reader(cls: type, last: str) -> Callable[[Any], Any]:
    """Reads a record's fields and one more attribute in one call. It always gives a tuple."""
    return attrgetter("__class__", *(fields_of(cls) or ()), last)


def _same_fields(read: Callable[[Any], Any], a: Any, b: Any) -> bool:
    return _same_items(read(a), read(b))


def _same_models(read: Callable[[Any], Any], a: BaseModel, b: BaseModel) -> bool:
    return (
        a.__pydantic_fields_set__ == b.__pydantic_fields_set__
        and a.__pydantic_private__ == b.__pydantic_private__
        and _same_items(read(a), read(b))
    )


def _same_times(a: datetime | time, b: datetime | time) -> bool:
    # Not `==` alone: in the hour that clocks repeat, that is false across zones.
    if a.replace(tzinfo=None) != b.replace(tzinfo=None) or a.fold != b.fold:
        return False
    return a.utcoffset() == b.utcoffset() and zone_of(a) == zone_of(b)


def _equal(a: Any, b: Any) -> bool:
    equal = a == b
    if not hasattr(equal, "all"):
        return bool(equal)
    # Arrays compare item by item, whatever their shapes and types.
    alike = all(getattr(a, name, None) == getattr(b, name, None) for name in ("shape", "dtype"))
    return alike and bool(equal.all())


def zone_of(value: datetime | time) -> dict[str, str]:
    """What tells a time's zone from others with its offset. It is empty if nothing does."""
    zone = value.tzinfo
    if zone is None or type(zone) is TzInfo:
        return {}
    if isinstance(zone, ZoneInfo) and zone.key:
        return {"zone": zone.key}
    if (offset := zone.utcoffset(None)) is None:
        return {"rules": repr(zone)}  # Another library's, which nothing could make again.
    # Python's zones and pydantic's print differently, and a prompt may be built from that text.
    name = "" if repr(zone) == repr(timezone(offset)) else value.tzname()
    return {} if name is None else {"name": name}


def is_record(value: Any) -> bool:
    """Whether this is an instance of a model or a dataclass."""
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value))


def is_collection(value: Any) -> bool:
    """Whether this is a sequence or a set of items, and not text, bytes or a range."""
    if isinstance(value, _ROWS):
        return True
    is_atom = isinstance(value, str | bytes | bytearray | memoryview | range)
    return not is_atom and isinstance(value, Sequence | Set)


def named_parts(value: Any) -> dict[Any, Any]:
    """A dict's entries, or the fields of a model, dataclass or named tuple. Others have none."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, BaseModel):  # Not by getattr, at which an ORM's row may run a query.
        held, extras = vars(value), value.__pydantic_extra__ or {}
        return {name: held[name] for name in type(value).model_fields if name in held} | extras
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else {}


def parts_of(value: Any) -> Collection[Any]:
    """What is directly in a value: its fields, its keys and their values, or its items."""
    if is_record(value):
        return named_parts(value).values()
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    return value if is_collection(value) else ()


def walk(value: Any, leaves: set[Any] | frozenset[Any] = SCALARS) -> Iterator[Any]:
    """Yield the value and all that is in it, each object once, but for the classes in `leaves`."""
    pending, seen = [value], {}
    while pending:
        if type(part := pending.pop()) not in leaves and id(part) not in seen:
            seen[id(part)] = part  # Kept, so that no other object takes its id.
            yield part
            if not leaves.issuperset(map(type, parts := parts_of(part))):
                pending += parts


def size_of(value: Any) -> int:
    """Roughly how many bytes of memory a value and its parts take."""
    if type(value) in SCALARS:
        return getsizeof(value)
    containers = [(part, parts_of(part)) for part in walk(value)]
    return sum(getsizeof(whole) + sum(map(getsizeof, parts)) for whole, parts in containers)


def holds(value: Any, classes: tuple[type, ...]) -> bool:
    """Whether the value, or any part of it, is of one of these classes."""
    return any(isinstance(part, classes) for part in walk(value))


def limit_depth(depth: int, path: str) -> None:
    """Refuse a part that lies too deep in a value to be stored."""
    if depth > MAX_DEPTH:
        where = path if len(path) <= 80 else f"{path[:80]}..."
        raise UnstorableValueError(
            f"{where} contains itself, or is nested more than {MAX_DEPTH} deep."
        )


def with_part(whole: Any, place: Any, part: Any) -> Any:
    """Put a part at a key, an index or a field. That edits `whole`, unless it is a tuple."""
    if isinstance(whole, tuple):
        index = place if isinstance(place, int) else list(named_parts(whole)).index(place)
        return tuple.__new__(type(whole), (*whole[:index], part, *whole[index + 1 :]))
    if isinstance(whole, list | deque | dict):
        whole[place] = part
    elif isinstance(whole, BaseModel) and place in (extra := whole.model_extra or {}):
        extra[place] = part
    else:
        object.__setattr__(whole, place, part)  # It may be frozen, or validate assignments.
    return whole


def key_type(whole: Any) -> Any:
    """The declared type of a mapping's keys."""
    return (arguments_as(whole, Mapping) or (Any,))[0]


def part_type(whole: Any, key: Any) -> Any:
    """The declared type of the field, item or entry `key` of the type `whole`."""
    if (fields := fields_of(whole)) is not None:
        return fields[key].type if key in fields else Any
    cls, arguments = class_of(whole) or object, get_args(whole)
    if cls is dict and arguments:  # The commonest mapping, and a search of bases is slow.
        return arguments[1]
    if issubclass(cls, Mapping):
        return (arguments_as(whole, Mapping) or (Any, Any))[1]
    if len(arguments) > 1 and arguments[-1] is not ...:
        return arguments[key] if key < len(arguments) else Any
    return arguments[0] if arguments else Any


def assemble(cls: type, values: dict[str, Any], set_fields: Iterable[str]) -> Any:
    """Make a record from stored fields. They were validated before, so no validator runs."""
    fields = fields_of(cls) or {}
    takes_extras = issubclass(cls, BaseModel) and cls.model_config.get("extra") == "allow"
    extras = {name: value for name, value in values.items() if name not in fields}
    if extras and not takes_extras:
        raise LostFieldError(f"{cls.__name__}.{next(iter(extras))}")
    if missing := [name for name, field in fields.items() if field.required and name not in values]:
        raise ValueError(f"{cls.__name__} needs {missing[0]!r}, which the stored value lacks")
    if issubclass(cls, BaseModel):
        return _assemble_model(cls, values, extras if takes_extras else None, set_fields)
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


def new_model(
    cls: type[BaseModel],
    fields: dict[str, Any],
    set_fields: set[str],
    extras: dict[str, Any] | None = None,
) -> BaseModel:
    """A model that holds these very objects, and has no private attributes."""
    model = cls.__new__(cls)
    _set_fields(model, fields)
    _set_given(model, set_fields)
    _set_extras(model, extras)
    _set_private(model, None)
    return model


def new_models(cls: type, rows: Sequence[Row], set_fields: Iterable[set[str]]) -> list[Any]:
    """Like `new_model` for each row, with no extras and a copy of its set fields."""
    models = new_records(cls, rows)
    call_each(_set_given, models, map(set, set_fields))
    call_each(_set_extras, models, repeat(None))
    call_each(_set_private, models, repeat(None))
    return models


def _assemble_model(
    cls: type[BaseModel],
    values: dict[str, Any],
    extras: dict[str, Any] | None,
    set_fields: Iterable[str],
) -> BaseModel:
    """As `model_construct` would, but that takes one field's name for another's alias."""
    fields: dict[str, Any] = {}
    for name, field in cls.model_fields.items():
        if name in values:
            fields[name] = values[name]
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    model = new_model(cls, fields, set(values), extras)
    if cls.__pydantic_post_init__:
        model.model_post_init(None)  # It makes the private attributes, and may assign to fields.
        fields.update({name: values[name] for name in cls.model_fields if name in values})
    object.__setattr__(model, "__pydantic_fields_set__", set(set_fields))
    return model
