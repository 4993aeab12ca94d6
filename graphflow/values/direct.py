"""Pydantic's JSON form of common types, written and read without pydantic.

The codec proves by a trial load that a value comes back. That is needless for a type to which no
user's validator or serializer is attached, once each part has exactly its declared class. A `Form`
checks that as it goes, and otherwise raises `NotDirect`. Its result shares its strings with its
argument, which keeps the update of a large state cheap.

Unlike pydantic, a form leaves out a usage's counters that are 0. `tests/values/test_fast_paths.py`
checks the rest against the general way.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, compress, repeat, starmap
from operator import contains
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from graphflow.values.columns import MANY, are_all, call_each, column_of
from graphflow.values.delta import Data
from graphflow.values.notes import SET, TIME
from graphflow.values.parts import SCALARS

RESERVED_KEYS = frozenset({"$", SET, TIME})
_MAX_DEPTH = 32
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
    """A form cannot vouch for this value or data, so the codec must take the general way."""


class Form(NamedTuple):
    """Turns the values of one type into data, and back."""

    write: Callable[[Any], Data]
    read: Callable[[Data], Any]
    read_many: Callable[[list[Data]], list[Any]] | None = None
    """Reads a long list sooner than `read` would. It returns that very list if nothing changes."""

    def read_each(self, items: list[Data]) -> list[Any]:
        """The values of a list's items. That may be the list itself."""
        if self.read_many is not None and len(items) >= MANY:
            return self.read_many(items)
        return list(map(self.read, items))


_OWN_FORMS: dict[type, Form] = {}


def store_directly(*classes: type) -> None:
    """Give our own slotted dataclasses a form, which leaves out fields with an empty default."""
    for cls in classes:
        names: dict[str, Any] = {"cls": cls, "NotDirect": NotDirect}
        source, forms = _WRITER_START, {}
        for field in dataclasses.fields(cls):
            names[f"default_{field.name}"] = _empty_default(field)
            forms[field.name] = form_for(field.type) or _REFUSED
            names[f"write_{field.name}"] = forms[field.name].write
            written = f"write_{field.name}(value)"
            if field.type is str:
                written = f"value if type(value) is str and value.isascii() else {written}"
            source += _WRITER_FIELD.format(name=field.name, written=written)
        exec(f"{source}    return data", names)
        read = partial(_read_own, cls, {name: form.read for name, form in forms.items()})
        read_many = None if hasattr(cls, "__post_init__") else partial(_read_many_own, cls, forms)
        _OWN_FORMS[cls] = Form(names["write"], read, read_many)


def own_form(cls: type) -> Form | None:
    """The form of a class, if it is one of ours that has one."""
    return _OWN_FORMS.get(cls)


def form_for(
    declared: Any, of_class: Callable[[type], Form | None] = lambda cls: None
) -> Form | None:
    """The form of a type, if it has one. `of_class` is asked for that of a user's class."""
    origin, arguments = get_origin(declared), get_args(declared)
    if isinstance(declared, type):
        return _BUILTIN_FORMS.get(declared) or _OWN_FORMS.get(declared) or of_class(declared)
    if origin is Literal:
        check = partial(_literal, {choice for choice in arguments if type(choice) is str})
        return Form(check, check)
    if origin in (dict, Mapping) and arguments[:1] == (str,) and len(arguments) == 2:
        entry = form_for(arguments[1], of_class)
        return entry and Form(partial(_entries, entry.write), partial(_entries, entry.read))
    if arguments and (origin is list or (origin is tuple and arguments[1:] == (...,))):
        item = form_for(arguments[0], of_class)
        return item and Form(
            partial(_write_items, origin, item.write), partial(_read_items, origin, item)
        )
    if origin in (Union, UnionType) and len(arguments) == 2:
        first, second = arguments
        if second is NoneType and (form := form_for(first, of_class)):
            return Form(partial(_optional, form.write), partial(_optional, form.read))
        if second == tuple[int, int] and (form := _OWN_FORMS.get(first)):
            return Form(
                partial(_or_span, tuple, list, form.write),
                partial(_or_span, list, tuple, form.read),
            )
    return None


def _empty_default(field: "dataclasses.Field[Any]") -> Any:
    """The default of a field, if that is empty."""
    default = {} if field.default_factory is dict else field.default
    return _ALWAYS_WRITTEN if default else default


def _read_own(cls: type, readers: dict[str, Callable[[Data], Any]], data: Data) -> Any:
    if type(data) is not dict:
        raise NotDirect
    try:
        return cls(**{name: readers[name](part) for name, part in data.items()})
    except (KeyError, TypeError):  # It has a field too many or too few.
        raise NotDirect from None


def _read_many_own(cls: type, forms: dict[str, Form], rows: list[Data]) -> list[Any]:
    if not are_all(dict, rows) or not forms.keys() >= (stored := set(chain.from_iterable(rows))):
        raise NotDirect
    records: list[Any] = list(map(object.__new__, repeat(cls, len(rows))))
    for field in dataclasses.fields(cls):
        name, fill = field.name, getattr(cls, field.name).__set__
        has = list(map(contains, rows, repeat(name))) if name in stored else [False]
        if not all(has):
            call_each(fill, records, _defaults(field))
        if name in stored:
            column = forms[name].read_each(column_of(compress(rows, has), name))
            call_each(fill, compress(records, has), column)
    return records


def _defaults(field: "dataclasses.Field[Any]") -> Iterator[Any]:
    if field.default_factory is not dataclasses.MISSING:
        return starmap(field.default_factory, repeat(()))
    if field.default is dataclasses.MISSING:
        raise NotDirect
    return repeat(field.default)


def _write_json(value: Any, depth: int = 0) -> Data:
    cls = type(value)
    if cls is str:
        return value if value.isascii() else _write_text(value)
    if value is None or cls is bool or (cls is int and value.bit_length() < 64):
        return value
    if cls is float and math.isfinite(value):
        return value
    if depth < _MAX_DEPTH and cls is list:
        if _is_ascii(value):
            return value.copy()
        return [_write_json(item, depth + 1) for item in value]
    if depth < _MAX_DEPTH and cls is dict and RESERVED_KEYS.isdisjoint(value):
        return {_write_text(key): _write_json(item, depth + 1) for key, item in value.items()}
    raise NotDirect


def _read_json(data: Data) -> Any:
    if type(data) is list:
        return [part if type(part) in SCALARS else _read_json(part) for part in data]
    if type(data) is dict:
        if not RESERVED_KEYS.isdisjoint(data):
            raise NotDirect
        return {
            key: part if type(part) in SCALARS else _read_json(part) for key, part in data.items()
        }
    return data


def _write_text(value: Any) -> str:
    if type(value) is not str:
        raise NotDirect
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise NotDirect from None
    return value


def _read_text(data: Data) -> str:
    if type(data) is not str:
        raise NotDirect
    return data


def _read_texts(items: list[Data]) -> list[str]:
    if not are_all(str, items):
        raise NotDirect
    return items


def _is_ascii(items: list[Any]) -> bool:
    return are_all(str, items) and all(map(str.isascii, items))


def _int(value: Any) -> int:
    if type(value) is not int or value.bit_length() >= 64:
        raise NotDirect
    return value


def _ints(items: list[Data]) -> list[int]:
    if not are_all(int, items) or max(map(int.bit_length, items)) >= 64:
        raise NotDirect
    return items


def _float(value: Any) -> float:
    if type(value) is not float or not math.isfinite(value):
        raise NotDirect
    return value


def _bool(value: Any) -> bool:
    if type(value) is not bool:
        raise NotDirect
    return value


def _literal(choices: set[str], value: Any) -> str:
    if type(value) is not str or value not in choices:
        raise NotDirect
    return value


def _optional(convert: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else convert(value)


def _write_items(cls: Any, write: Callable[[Any], Data], items: Any) -> list[Data]:
    if type(items) is not cls:
        raise NotDirect
    return list(items if write is _write_text and _is_ascii(items) else map(write, items))


def _read_items(cls: Any, item: Form, items: Data) -> Any:
    if type(items) is not list:
        raise NotDirect
    return cls(item.read_each(items))


def _entries(convert: Callable[[Any], Any], entries: Any) -> dict[str, Any]:
    if type(entries) is not dict or not RESERVED_KEYS.isdisjoint(entries):
        raise NotDirect
    return {_write_text(key): convert(part) for key, part in entries.items()}


def _or_span(given: Any, made: Any, convert: Callable[[Any], Any], value: Any) -> Any:
    return made(map(_int, value)) if type(value) is given and len(value) == 2 else convert(value)


def _refuse(value: Any) -> Data:
    raise NotDirect


_REFUSED = Form(_refuse, _refuse)
_BUILTIN_FORMS: dict[Any, Form] = {
    Any: Form(_write_json, _read_json),
    object: Form(_write_json, _read_json),
    str: Form(_write_text, _read_text, _read_texts),
    int: Form(_int, _int, _ints),
    float: Form(_float, _float),
    bool: Form(_bool, _bool),
}
