"""Direct forms for users' dataclasses, models and TypedDicts, where they only hold their fields."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import repeat
from types import MemberDescriptorType
from typing import Any, get_origin

from pydantic import BaseModel, PydanticUserError

from graphflow.typecheck import class_of, fields_of, type_adapter
from graphflow.values.classes import is_own
from graphflow.values.columns import (
    Row,
    are_all,
    column_of,
    has_no_slots,
    have_keys,
    new_records,
    set_column,
)
from graphflow.values.delta import Data
from graphflow.values.direct import RESERVED_KEYS, Form, NotDirect, form_for
from graphflow.values.notes import SET, set_fields_in, set_note
from graphflow.values.parts import new_model, new_models

_Converters = list[tuple[str, Callable[[Any], Any]]]

# What a core schema may say of a record that only holds its fields. Anything else, such as a
# validator, a constraint or a setting of a later pydantic, leaves the record to pydantic.
_PARTS = {"schema", "items_schema", "keys_schema", "values_schema", "definitions", "choices"}
_REMARKS = {
    *("cls", "ref", "schema_ref", "metadata", "name", "model_name", "dataclass_name"),
    *("default", "default_factory", "default_factory_takes_data", "required", "kw_only"),
    *("validation_alias", "serialization_alias", "frozen", "slots", "variadic_item_index"),
    *("expected", "title", "validate_by_name", "validate_by_alias", "serialize_by_alias"),
    *("from_attributes", "microseconds_precision"),
}
_EXTRAS = ("ignore", "forbid")
_SETTINGS: dict[str, tuple[Any, ...]] = {
    "type": (
        *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"),
        *("typed-dict", "typed-dict-field", "definitions", "definition-ref", "default"),
        *("any", "none", "str", "bytes", "int", "float", "bool", "literal", "nullable", "union"),
        *("list", "tuple", "set", "frozenset", "dict"),
        *("date", "datetime", "time", "timedelta", "decimal", "uuid"),
    ),
    "strict": (False,),
    "extra_behavior": _EXTRAS,
    "extra_fields_behavior": _EXTRAS,
    "init": (True,),
    "computed_fields": ([],),
    **dict.fromkeys(["custom_init", "root_model", "post_init", "collect_init_only"], (False,)),
}


def form_with_records(declared: Any, general: Callable[[Any], Form]) -> Form | None:
    """The form of a type that has users' records in it, if it has one.

    A record with a direct list, such as a state, is worth a form even if other fields have none.
    Those get the one that `general` makes.
    """
    known: dict[type, Form | None] = {}

    def of_class(cls: type) -> Form | None:
        if cls not in known:
            known[cls] = None  # A class that holds itself has none.
            known[cls] = _record_form(cls, of_class, None)
        return known[cls]

    form = form_for(declared, of_class)
    if form is None and isinstance(declared, type):
        return _record_form(declared, of_class, general)
    return form


def has_our_serializer(node: dict[str, Any]) -> bool:
    """Whether a core schema is that of a class like `Message`, which leaves out empty fields."""
    serializer = node.get("serialization", {}).get("function")
    return is_own(node["cls"]) and getattr(serializer, "__module__", "") == node["cls"].__module__


def _record_form(
    cls: type, of_class: Callable[[type], Form | None], general: Callable[[Any], Form] | None
) -> Form | None:
    fields = fields_of(cls)
    if not fields or is_own(cls) or not _only_holds_fields(cls):
        return None
    direct = {name: form_for(field.type, of_class) for name, field in fields.items()}
    has_list = any(direct[name] and get_origin(fields[name].type) is list for name in fields)
    forms: dict[str, Form] = {}
    for name, form in direct.items():
        if form is None:
            if general is None or not has_list:
                return None
            form = general(fields[name].type)
        forms[name] = form
    writers = [(name, form.write) for name, form in forms.items()]
    readers = [(name, form.read) for name, form in forms.items()]
    if issubclass(cls, BaseModel):
        read = partial(_read_model, cls, readers)
        return Form(
            partial(_write_model, cls, writers), read, partial(_read_models, cls, forms, read)
        )
    if dataclasses.is_dataclass(cls):
        read = partial(_read_dataclass, cls, readers)
        read_many = partial(_read_dataclasses, cls, forms, read) if has_no_slots(cls) else None
        return Form(partial(_write_dataclass, cls, writers), read, read_many)
    if class_of(cls) is dict:
        return Form(partial(_typed_dict, writers), partial(_typed_dict, readers))
    return None


@lru_cache(maxsize=1024)
def _only_holds_fields(cls: Any) -> bool:
    names = fields_of(cls) or {}
    members = [vars(base)[name] for base in cls.__mro__ for name in names if name in vars(base)]
    descriptors = {type(member) for member in members if hasattr(member, "__get__")}
    is_dict = class_of(cls) is dict
    if not is_dict and (descriptors - {MemberDescriptorType} or cls.__new__ is not object.__new__):
        return False
    try:
        adapter = type_adapter(cls)
    except PydanticUserError:
        return False
    is_complete = adapter.pydantic_complete
    return is_complete and RESERVED_KEYS.isdisjoint(names) and _is_bare(adapter.core_schema, cls)


def _is_bare(node: Any, cls: type) -> bool:
    """Whether a part of a class's core schema adds nothing to what its annotations say."""
    if not isinstance(node, dict):
        return all(_is_bare(part, cls) for part in node if not isinstance(part, str))
    if (other := node.get("cls", cls)) is not cls:  # That class is asked when it is reached.
        return has_our_serializer(node) if is_own(other) else "serialization" not in node
    for key, part in node.items():
        if key == "fields":
            is_bare = _is_bare(part.values() if isinstance(part, dict) else part, cls)
        elif key in _PARTS or key == "config":
            is_bare = _is_bare(part, cls)
        else:
            is_bare = key in _REMARKS or part in _SETTINGS.get(key, ())
        if not is_bare:
            return False
    return True


def _write_model(cls: Any, writers: _Converters, model: Any) -> Data:
    if type(model) is not cls or model.__pydantic_extra__ or model.__pydantic_private__:
        raise NotDirect
    fields, given, data = model.__dict__, model.__pydantic_fields_set__, {}
    try:
        for name, write in writers:
            data[name] = write(fields[name])
    except KeyError:
        raise NotDirect from None
    if given != data.keys():
        if not given.issubset(data):
            raise NotDirect
        data[SET] = set_note(given, data)
    return data


def _read_model(cls: type[BaseModel], readers: _Converters, data: Data) -> Any:
    if type(data) is not dict:
        raise NotDirect
    has_note = SET in data
    fields = _read_fields(readers, data, len(data) - has_note)
    return new_model(cls, fields, set_fields_in(data) if has_note else set(fields))


def _read_models(
    cls: type, forms: dict[str, Form], read: Callable[[Data], Any], items: list[Data]
) -> list[Any]:
    rows = _new_rows(items)
    notes = list(map(dict.pop, rows, repeat(SET), repeat("")))
    if not (are_all(str, notes) and _read_columns(forms, rows)):
        return list(map(read, items))
    given = {note: set_fields_in({**rows[0], SET: note}) for note in set(notes)}
    return new_models(cls, rows, map(given.__getitem__, notes))


def _write_dataclass(cls: type, writers: _Converters, record: Any) -> Data:
    if type(record) is not cls:
        raise NotDirect
    try:
        return {name: write(getattr(record, name)) for name, write in writers}
    except AttributeError:
        raise NotDirect from None


def _read_dataclass(cls: type, readers: _Converters, data: Data) -> Any:
    if type(data) is not dict:
        raise NotDirect
    record: Any = object.__new__(cls)
    for name, part in _read_fields(readers, data, len(data)).items():
        object.__setattr__(record, name, part)  # It may be frozen.
    return record


def _read_dataclasses(
    cls: type, forms: dict[str, Form], read: Callable[[Data], Any], items: list[Data]
) -> list[Any]:
    rows = _new_rows(items)
    return new_records(cls, rows) if _read_columns(forms, rows) else list(map(read, items))


def _new_rows(items: list[Data]) -> list[Row]:
    if not are_all(dict, items):
        raise NotDirect
    return list(map(dict.copy, items))


def _read_columns(forms: dict[str, Form], rows: list[Row]) -> bool:
    """Replace the data in the rows by values, if they have just the fields, in their order."""
    if not have_keys(rows, list(forms)):
        return False
    for name, form in forms.items():
        if (column := form.read_each(stored := column_of(rows, name))) is not stored:
            set_column(rows, name, column)
    return True


def _typed_dict(converters: _Converters, entries: Any) -> dict[str, Any]:
    if type(entries) is not dict:
        raise NotDirect
    converted = _read_fields(converters, entries, len(entries))
    if list(converted) != list(entries):  # Pydantic's form has the keys in their declared order.
        raise NotDirect
    return converted


def _read_fields(readers: _Converters, data: dict[str, Data], count: int) -> dict[str, Any]:
    """The fields, if the data has just those. Defaults and errors are left to pydantic."""
    if count != len(readers):
        raise NotDirect
    fields = {}
    try:
        for name, read in readers:
            fields[name] = read(data[name])
    except KeyError:
        raise NotDirect from None
    return fields
