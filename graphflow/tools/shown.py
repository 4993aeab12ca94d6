"""A tool's arguments as the person who approves them sees them: all that it will run with.

They are shown after validation, with the defaults at every depth, and under the names by which a
model or an Edit gives them. A type's serializers and `repr=False` hide nothing here, since someone
would then approve what they have not seen. Only values that may be the program's own keys are
masked: secrets, and hidden fields that code has filled in, whose values are in no schema.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Set
from itertools import chain, repeat
from typing import Any

from pydantic import AliasChoices, BaseModel

from graphflow.values.copying import is_resource
from graphflow.values.display import to_display_json
from graphflow.values.parts import SCALARS, same, secret_classes
from graphflow.values.schema import validator_class
from graphflow.values.schema_parts import referred_to

_MASK = "**********"
_LEFT_OUT: Any = object()
"""Stands for a part that the call does not give."""


def as_shown(value: Any, given: Any = _LEFT_OUT) -> Any:
    """A validated value as JSON data. `given` is what it was made from."""
    if type(value) in SCALARS:
        return to_display_json(value)
    if isinstance(value, (*secret_classes(), bytes)) and isinstance(given, str):
        return given
    if getattr(type(value), "__pydantic_root_model__", False):
        return as_shown(value.root, given)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
        return dict(_shown_fields(value, given))
    if isinstance(value, Mapping):
        keys = (next(iter(to_display_json({key: None}))) for key in value)
        return {
            key: as_shown(part, _part(given, key))
            for key, part in zip(keys, value.values(), strict=True)
            if not is_resource(part) or _part(given, key) is not _LEFT_OUT
        }
    if isinstance(value, list | tuple):
        sources = chain(given if isinstance(given, list | tuple) else (), repeat(_LEFT_OUT))
        return list(map(as_shown, value, sources))
    if isinstance(value, Set):
        return sorted(map(as_shown, value), key=repr)
    return to_display_json(value)


def with_schema_defaults(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """JSON data with the defaults that its JSON Schema declares, at every depth."""
    if not isinstance(value, dict | list):
        return value
    for part in _applying(schema, root, value):
        if isinstance(value, dict):
            value = dict(value)
            for name, inner in part.get("properties", {}).items():
                if name in value:
                    value[name] = with_schema_defaults(value[name], inner, root)
                elif isinstance(inner, Mapping) and "default" in inner:
                    value[name] = inner["default"]
        else:
            value = [with_schema_defaults(item, part.get("items"), root) for item in value]
    return value


def agreeing_parts(first: Any, second: Any) -> Any:
    """The parts on which two validations agree. The others differ each time, as a fresh id does."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: agreeing_parts(part, second.get(key)) for key, part in first.items()}
    if isinstance(first, list) and isinstance(second, list):
        return list(map(agreeing_parts, first, second))
    return first if first == second else None


def to_run_with(approved: Any, shown: Any, now: Any, given: Any) -> Any:
    """What to validate, so that the tool gets the `approved` arguments.

    A part that is as it was `shown` goes back to what was `given`, or a validator would rewrite it
    twice. A default that is different `now`, such as a fresh id, keeps the value that was shown.
    """
    forms = approved, shown, now, given
    if approved == shown == now:
        return given
    if all(isinstance(form, Mapping) for form in forms):
        parts = {key: part for key, part in given.items() if key not in shown}
        parts |= {key: to_run_with(*(_part(form, key) for form in forms)) for key in approved}
        return {key: part for key, part in parts.items() if part is not _LEFT_OUT}
    if all(isinstance(form, list) and len(form) == len(approved) for form in forms):
        return list(map(to_run_with, *forms))
    return given if approved == shown and given is not _LEFT_OUT else _unmasked(approved)


def _unmasked(data: Any) -> Any:
    """Leave out the fields that were masked, so that they get their defaults."""
    if isinstance(data, dict):
        return {key: _unmasked(part) for key, part in data.items() if part != _MASK}
    return list(map(_unmasked, data)) if isinstance(data, list) else data


def _part(whole: Any, key: Any) -> Any:
    return whole.get(key, _LEFT_OUT) if isinstance(whole, Mapping) else _LEFT_OUT


def _shown_fields(record: Any, given: Any) -> Iterator[tuple[str, Any]]:
    cls, displayed = type(record), to_display_json(record)
    fields: dict[str, Any] = {}
    if dataclasses.is_dataclass(cls):
        fields = {field.name: field for field in dataclasses.fields(cls)}
    for name, field in (fields | getattr(cls, "__pydantic_fields__", {})).items():
        alias = getattr(field, "validation_alias", None)
        aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
        keys = [key for key in (*aliases, name) if isinstance(key, str)]
        key = next((key for key in keys if _part(given, key) is not _LEFT_OUT), keys[0])
        part, source = getattr(record, name, None), _part(given, key)
        is_from_code = source is _LEFT_OUT and not same(part, field.default)
        by_type = _part(displayed, getattr(field, "serialization_alias", None) or name)
        if is_from_code and (by_type is _LEFT_OUT or (type(part) is str and by_type != part)):
            yield key, _MASK
        else:
            yield key, as_shown(part, source)
    for name, part in (getattr(record, "model_extra", None) or {}).items():
        yield name, as_shown(part, _part(given, name))


def _applying(schema: Any, root: Mapping[str, Any], value: Any) -> Iterator[Mapping[str, Any]]:
    """A schema, and those that it refers to or that describe this value among its choices."""
    from referencing import Registry

    validator = validator_class(root)(root, registry=Registry())
    waiting, seen = [schema], set()
    while waiting:
        if not isinstance(part := waiting.pop(), Mapping) or id(part) in seen:
            continue
        seen.add(id(part))
        yield part
        choices = (*part.get("anyOf", ()), *part.get("oneOf", ()))
        fitting = (choice for choice in choices if validator.evolve(schema=choice).is_valid(value))
        waiting += (*part.get("allOf", ()), next(fitting, None), referred_to(part, root))
