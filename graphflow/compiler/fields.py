"""Reading a part of a value, by a path that is checked against the value's type."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Never

from graphflow.base.hints import suggest
from graphflow.compiler.dicts import keys_of
from graphflow.compiler.flow import Flow
from graphflow.errors import InvalidValueError
from graphflow.scheduler.joins import ABSENT, Path
from graphflow.scheduler.stages import Convert
from graphflow.typecheck import (
    Fit,
    Signature,
    arguments_as,
    class_of,
    describe,
    fields_of,
    fits,
    members,
    union,
)
from graphflow.typecheck.attributes import attribute_of
from graphflow.typecheck.fields import extra_items
from graphflow.typecheck.forms import is_any


def read(flow: Flow, path: Path, *, may_lack: bool = False) -> None:
    """Narrow a flow to its part at `path`. With `may_lack`, an optional key may be absent."""
    whole = flow.giver
    for depth, name in enumerate(path, 1):
        if flow.type is Never:
            return
        found = [_part(member, name) for member in members(flow.type)]
        known = [each for each in found if each is not None]
        lacks = f"{flow.giver} gives {describe(flow.type)}, which %s {name!r}."
        if not known:
            refuse_field(flow, lacks % "has no field", flow.type, name)
            flow.type = Never
            return
        key = (keys_of(flow.type) or {}).get(name)
        optional = may_lack and key is not None and not key.required
        if not optional and (len(known) < len(found) or not all(sure for _, sure in known)):
            flow.doubt(lacks % "may lack", (flow.type,))
        flow.stages.append(Convert(partial(_read, name, flow.giver, flow.nodes[-1], optional)))
        flow.type = union(tp for tp, _ in known)
        flow.giver = f"{'.'.join(path[:depth])!r} of {whole}"


def refuse_field(flow: Flow, message: str, owner: Any, name: str) -> None:
    """Report that a type has no such field."""
    names = [field for member in members(owner) for field in fields_of(member) or ()]
    hint = "A path leads through models, dataclasses, TypedDicts and dicts with text keys."
    hint = suggest(name, names, "Its fields are") if names else hint
    flow.report.add("unknown-field", flow.site, message, hint, flow.nodes, [owner])


def value_type_of(tp: Any) -> Any:
    """The type under any text key of a mapping, or None if the type has no such keys."""
    if is_any(tp) or tp is object:
        return Any
    if keys_of(tp) is not None:
        return extra_items(tp)
    key, value = arguments_as(tp, Mapping) or (Never, None)
    return None if fits(str, key) is Fit.NO else value


def _part(tp: Any, name: str) -> tuple[Any, bool] | None:
    """The type of a part, and whether every value has it."""
    if field := (fields_of(tp) or {}).get(name):
        return field.type, field.required or keys_of(tp) is None
    if (value_type := value_type_of(tp)) is not None:
        return value_type, False
    cls = class_of(tp)
    if cls is None or cls.__module__ == "builtins" or name.startswith("_"):
        return None
    attribute = attribute_of(tp, name)
    if attribute is None or isinstance(attribute.type, Signature):
        return None
    return attribute.type, True


def _read(name: str, giver: str, taker: str, optional: bool, value: Any) -> Any:
    part = value.get(name, ABSENT) if isinstance(value, Mapping) else getattr(value, name, ABSENT)
    if part is ABSENT and not optional:
        found = "None" if value is None else f"a {type(value).__name__} without it"
        raise InvalidValueError(f"{taker!r} reads {name!r}, but {giver} gave {found}.")
    return part
