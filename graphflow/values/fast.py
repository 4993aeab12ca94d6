"""Shortcuts for hot paths. Each gives exactly what pydantic or `dataclasses` would, only sooner.

- Direct writers store common values without the trial load by which the codec proves that a value
  comes back. They cover only types that no user's validator or serializer can be attached to:
  JSON's own, and Graphflow's dataclasses. For any other value they raise `NotDirect`. Unlike
  pydantic, they leave out a usage's counters that are 0.
- Native types load from Python data, without a detour through JSON text. The loaded value shares
  its strings with the data, which keeps the update of a large state cheap.
- `quick_init` speeds up the frozen dataclasses that are made once for every streamed token or turn.

`tests/values/test_fast_paths.py` checks each against the general way.
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar, get_args, get_origin

from graphflow.typecheck import class_of, fields_of, members
from graphflow.values.delta import Data
from graphflow.values.notes import SET, TIME
from graphflow.values.parts import SCALARS

T = TypeVar("T")
Writer = Callable[[Any], Data]

_MAX_DEPTH = 32
_RESERVED_KEYS = frozenset({"$", SET, TIME})
_WRITER_BY_CLASS: dict[type, Writer] = {}
_ALWAYS_WRITTEN = object()
"""Stands for the default of a field that is never left out."""
# A writer is generated, as a dataclass's methods are, since a loop over fields takes twice as long.
_WRITER_START = """
def write(record):
    if type(record) is not cls:
        raise NotDirect
    data = {}
"""
_WRITER_FIELD = """
    if (value := record.{name}) is not default_{name}:
        if value:
            data["{name}"] = {written}
        elif type(value) is not type(default_{name}):
            raise NotDirect
"""


class NotDirect(Exception):
    """A direct writer cannot vouch for this value, so the codec must take the general way."""


def write_directly(cls: type) -> None:
    """Make a writer for one of our dataclasses. It leaves out fields that have an empty default."""
    names: dict[str, Any] = {"cls": cls, "NotDirect": NotDirect}
    source = _WRITER_START
    for field in dataclasses.fields(cls):
        names[f"default_{field.name}"] = _empty_default(field)
        names[f"write_{field.name}"] = writer_for(field.type) or _refuse
        written = f"write_{field.name}(value)"
        if field.type is str:
            written = f"value if type(value) is str and value.isascii() else {written}"
        source += _WRITER_FIELD.format(name=field.name, written=written)
    exec(f"{source}    return data", names)
    _WRITER_BY_CLASS[cls] = names["write"]


def writer_for(declared: Any) -> Writer | None:
    """The writer of a type, if it has one."""
    origin, arguments = get_origin(declared), get_args(declared)
    if declared is Any:
        return _write_json
    if declared is str:
        return _write_text
    if declared is int:
        return _write_int
    if declared is bool:
        return partial(_write_exactly, bool)
    if origin is Literal:
        return partial(_write_literal, arguments)
    if origin in (dict, Mapping) and arguments == (str, Any):
        return partial(_write_exactly, dict)
    is_sequence = origin is list or (origin is tuple and arguments[1:] == (...,))
    if is_sequence and arguments and (write_item := writer_for(arguments[0])):
        return partial(_write_sequence, origin, write_item)
    for cls, write in _WRITER_BY_CLASS.items():
        if declared in (cls, cls | None):
            return write
        if declared == cls | tuple[int, int]:
            return partial(_write_record_or_span, write)
    return None


def _empty_default(field: "dataclasses.Field[Any]") -> Any:
    """The default of a field, if that is empty."""
    default = {} if field.default_factory is dict else field.default
    return _ALWAYS_WRITTEN if default else default


def _write_json(value: Any, depth: int = 0) -> Data:
    cls = type(value)
    if cls is str:
        return _write_text(value)
    if value is None or cls is bool or (cls is int and value.bit_length() < 64):
        return value
    if cls is float and math.isfinite(value):
        return value
    if depth < _MAX_DEPTH and cls is list:
        return [_write_json(item, depth + 1) for item in value]
    if depth < _MAX_DEPTH and cls is dict and _RESERVED_KEYS.isdisjoint(value):
        return {_write_text(key): _write_json(item, depth + 1) for key, item in value.items()}
    raise NotDirect


def _write_text(value: Any) -> str:
    if type(value) is not str:
        raise NotDirect
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise NotDirect from None
    return value


def _write_int(value: Any) -> int:
    if type(value) is not int or value.bit_length() >= 64:
        raise NotDirect
    return value


def _write_exactly(cls: type, value: Any) -> Data:
    if type(value) is not cls:
        raise NotDirect
    return _write_json(value)


def _write_literal(choices: tuple[Any, ...], value: Any) -> Data:
    if type(value) is not str or value not in choices:
        raise NotDirect
    return value


def _write_sequence(cls: Any, write_item: Writer, value: Any) -> Data:
    if type(value) is not cls:
        raise NotDirect
    return list(map(write_item, value))


def _write_record_or_span(write_record: Writer, value: Any) -> Data:
    if type(value) is tuple and len(value) == 2:
        return list(map(_write_int, value))
    return write_record(value)


def _refuse(value: Any) -> Data:
    raise NotDirect


def is_native(declared: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether pydantic reads this type from Python data just as it does from JSON text.

    That holds for JSON's own types and records of them, but not for a union, where the two modes
    may choose different members.
    """
    alternatives = [member for member in members(declared) if member is not type(None)]
    if len(alternatives) != 1:
        return False
    (member,) = alternatives
    cls = class_of(member)
    if member is Any or cls is object or cls in SCALARS or member in within:
        return True
    if get_origin(member) is Literal:
        return all(type(choice) in SCALARS for choice in get_args(member))
    if cls is list or (cls is dict and get_args(member)[:1] == (str,)):
        parts = list(get_args(member))
    elif (fields := fields_of(member)) is not None:
        parts = [field.type for field in fields.values()]
    else:
        return False
    return all(is_native(part, (*within, member)) for part in parts)


def copy_containers(data: Data) -> Data:
    """The same data in new lists and dicts."""
    if type(data) is dict:
        return {
            key: part if type(part) in SCALARS else copy_containers(part)
            for key, part in data.items()
        }
    if type(data) is list:
        return [part if type(part) in SCALARS else copy_containers(part) for part in data]
    return data


def quick_init(cls: type[T]) -> type[T]:
    """Fill the slots directly. That takes half the time of `object.__setattr__` for each field.

    The class must have slots, and no `__post_init__`. Only the body of its `__init__` changes.
    """
    slow: Any = cls.__init__
    parameters = inspect.signature(slow).parameters
    names: dict[str, Any] = {}
    lines = []
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        name = value = field.name
        names[f"set_{name}"] = getattr(cls, name).__set__
        if field.default_factory is not dataclasses.MISSING:
            names |= {f"new_{name}": field.default_factory, "UNSET": parameters[name].default}
            value = f"new_{name}() if {name} is UNSET else {name}"
        lines.append(f"set_{name}(self, {value})")
    bare = [inspect.Parameter(name, parameter.kind) for name, parameter in parameters.items()]
    exec(f"def __init__{inspect.Signature(bare)}: {'; '.join(lines)}", names)
    quick = names["__init__"]
    for attribute in ("__defaults__", "__kwdefaults__", "__annotations__", "__qualname__"):
        setattr(quick, attribute, getattr(slow, attribute))
    cls.__init__ = quick  # type: ignore[method-assign]
    return cls
