"""Writing the commonest values as data without a trial load, since their types prove it needless.

Each writer gives exactly what pydantic would, or raises NotDirect. It knows only types that no
user's validator or serializer can be attached to: JSON's own, and the framework's dataclasses.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, Literal, get_args, get_origin

from graphflow.values.delta import Data

Writer = Callable[[Any], Data]

_DEEPEST = 32
_RECORDS: dict[type, Writer] = {}


class NotDirect(Exception):
    """The value needs the general way."""


def write_directly(cls: type, *, sparse: bool) -> None:
    """Make a writer for one of our dataclasses. A `sparse` one leaves its empty fields out."""
    fields = dataclasses.fields(cls)
    values_of = attrgetter(*(field.name for field in fields))
    plan = [
        (field.name, _default_of(field) if sparse else NotDirect, writer_for(field.type) or _refuse)
        for field in fields
    ]

    def write(record: Any) -> Data:
        if type(record) is not cls:
            raise NotDirect
        data = {}
        for (name, default, write_field), value in zip(plan, values_of(record), strict=False):
            if value is default:
                continue
            if value or not sparse:
                data[name] = write_field(value)
            elif type(value) is not type(default):
                raise NotDirect
        return data

    _RECORDS[cls] = write


def writer_for(declared: Any) -> Writer | None:
    """The writer of a type, if it has one."""
    origin, arguments = get_origin(declared), get_args(declared)
    if declared is Any:
        return _json
    if declared in (str, int, bool):
        return partial(_exactly, declared)
    if origin is Literal:
        return partial(_one_of, arguments)
    if origin in (dict, Mapping) and arguments == (str, Any):
        return partial(_exactly, dict)
    is_a_row = origin is list or (origin is tuple and arguments[1:] == (...,))
    if is_a_row and arguments and (write_item := writer_for(arguments[0])):
        return partial(_row, origin, write_item)
    return next((write for cls, write in _RECORDS.items() if declared in (cls, cls | None)), None)


def _default_of(field: "dataclasses.Field[Any]") -> Any:
    """The default of a field, if that is empty."""
    default = {} if field.default_factory is dict else field.default
    return NotDirect if default else default


def _json(value: Any, depth: int = 0) -> Data:
    cls = type(value)
    if cls is str:
        return value if value.isascii() else _text(value)
    if value is None or cls is bool or (cls is int and value.bit_length() < 64):
        return value
    if cls is float and math.isfinite(value):
        return value
    if depth < _DEEPEST and cls is list:
        return [_json(item, depth + 1) for item in value]
    if depth < _DEEPEST and cls is dict and "$" not in value:
        return {_exactly(str, key): _json(item, depth + 1) for key, item in value.items()}
    raise NotDirect


def _text(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise NotDirect from None
    return value


def _exactly(cls: type, value: Any) -> Data:
    if type(value) is not cls:
        raise NotDirect
    return _json(value)


def _one_of(choices: tuple[Any, ...], value: Any) -> Data:
    if type(value) is not str or value not in choices:
        raise NotDirect
    return value


def _row(cls: Any, write_item: Writer, value: Any) -> Data:
    if type(value) is not cls:
        raise NotDirect
    return [write_item(item) for item in value]


def _refuse(value: Any) -> Data:
    raise NotDirect
