"""The fields of pydantic models, dataclasses, TypedDicts and named tuples."""

import dataclasses
import inspect
from dataclasses import MISSING, dataclass
from functools import lru_cache
from typing import Annotated, Any, NotRequired, Required

from typing_extensions import NoExtraItems, ReadOnly, is_typeddict

from graphflow.typecheck.expand import members, replace
from graphflow.typecheck.forms import BOTTOMS, QUALIFIERS, Unresolved, is_model, split
from graphflow.typecheck.forward_refs import resolve
from graphflow.typecheck.inheritance import bases_of, bindings_in, is_named_tuple


@dataclass(frozen=True)
class Field:
    """A field's type, and whether a value must be given for it."""

    type: Any
    required: bool
    read_only: bool = dataclasses.field(default=False, compare=False, repr=False)


class _Incomplete(Exception):
    """Returns fields without caching them, since an unresolved name may be defined later."""


def fields_of(tp: Any) -> dict[str, Field] | None:
    """The fields of a record type by name, or None for any other type. Do not change them."""
    tp, *others = members(tp)
    if others or not isinstance(split(tp)[0], type):
        return None
    try:
        return _complete_fields(tp)
    except _Incomplete as incomplete:
        return dict(incomplete.args[0])
    except TypeError:  # Annotated metadata need not be hashable.
        return _read(tp)


@lru_cache(maxsize=1024)
def _complete_fields(tp: Any) -> dict[str, Field] | None:
    fields = _read(tp)
    if fields and any(isinstance(field.type, Unresolved) for field in fields.values()):
        raise _Incomplete(fields)
    return fields


def _read(tp: Any) -> dict[str, Field] | None:
    cls = split(tp)[0]
    if is_model(cls):
        return _model_fields(tp)
    if is_typeddict(cls):
        return _keys(tp)
    if dataclasses.is_dataclass(cls):
        return _dataclass_fields(tp)
    if is_named_tuple(cls):
        optional = cls._field_defaults
        return {n: Field(declared(tp, n)[0], n not in optional, True) for n in cls._fields}
    return None


def _model_fields(tp: Any) -> dict[str, Field]:
    cls = split(tp)[0]
    frozen = cls.model_config.get("frozen", False)
    bindings = bindings_in(tp, cls)
    return {
        name: Field(
            replace(resolve(info.annotation, _owner(cls, name)), bindings),
            info.is_required(),
            frozen or bool(info.frozen),
        )
        for name, info in cls.model_fields.items()
    }


def _dataclass_fields(tp: Any) -> dict[str, Field]:
    cls = split(tp)[0]

    def is_required(field: dataclasses.Field[Any]) -> bool:
        # In a pydantic dataclass, what looks like a default may be a `Field()` without one.
        if info := getattr(cls, "__pydantic_fields__", {}).get(field.name):
            return field.init and bool(info.is_required())
        return field.init and field.default is MISSING and field.default_factory is MISSING

    frozen = cls.__dataclass_params__.frozen
    return {
        field.name: Field(declared(tp, field.name)[0], is_required(field), frozen)
        for field in dataclasses.fields(cls)
    }


def _keys(tp: Any) -> dict[str, Field]:
    cls = split(tp)[0]
    fields = {}
    for name, annotation in cls.__annotations__.items():
        # A TypedDict copies its bases' annotations, whose variables are still the bases' own.
        for base in bases_of(tp):
            if getattr(split(base)[0], "__annotations__", {}).get(name, MISSING) is annotation:
                fields[name] = (fields_of(base) or {})[name]
                break
        else:
            # `__required_keys__` misses a `NotRequired` or `Required` in a string annotation.
            key_type, qualifiers = declared(tp, name)
            by_default = name in cls.__required_keys__ and NotRequired not in qualifiers
            fields[name] = Field(
                key_type, by_default or Required in qualifiers, ReadOnly in qualifiers
            )
    return fields


def extra_items(tp: Any) -> Any:
    """The type of the keys that a TypedDict allows beyond its own, or None if it allows none."""
    cls = split(tp)[0]
    extra = getattr(cls, "__extra_items__", NoExtraItems)
    if extra is not NoExtraItems:
        return None if extra in BOTTOMS else replace(resolve(extra, cls), bindings_in(tp, cls))
    if getattr(cls, "__pydantic_config__", {}).get("extra") == "allow":
        return Any
    inherited = (extra_items(base) for base in bases_of(tp) if is_typeddict(split(base)[0]))
    return next((extra for extra in inherited if extra is not None), None)


def declared(tp: Any, name: str) -> tuple[Any, set[Any]]:
    """The annotated type of an attribute, and the qualifiers, such as `Final`, around it."""
    owner = _owner(split(tp)[0], name)
    annotation = resolve(inspect.get_annotations(owner).get(name, Any), owner)
    if isinstance(annotation, Unresolved):
        outermost = annotation.text.partition("[")[0].rpartition(".")[2]
        return annotation, {q for q in QUALIFIERS if q.__name__ == outermost}
    qualifiers: set[Any] = set()
    return replace(_unqualified(annotation, qualifiers), bindings_in(tp, owner)), qualifiers


def _owner(cls: type, name: str) -> type:
    return next((base for base in cls.__mro__ if name in inspect.get_annotations(base)), cls)


def _unqualified(tp: Any, qualifiers: set[Any]) -> Any:
    origin, arguments = split(tp)
    if origin in QUALIFIERS:
        qualifiers.add(origin)
        return _unqualified(arguments[0], qualifiers) if arguments else Any
    if origin is Annotated:
        return Annotated[_unqualified(arguments[0], qualifiers), *arguments[1:]]
    return tp
