"""Expanding a type: filling in its variables, and unwrapping unions, aliases and qualifiers."""

from collections.abc import Mapping
from dataclasses import InitVar
from datetime import date, datetime
from functools import lru_cache
from types import NoneType, SimpleNamespace, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    LiteralString,
    NewType,
    ParamSpec,
    Self,
    TypeVar,
    TypeVarTuple,
    Unpack,
)

from typing_extensions import is_typeddict

from graphflow.typecheck.forms import (
    ALIASES,
    QUALIFIERS,
    UNIONS,
    UNPACKS,
    is_model,
    map_arguments,
    split,
    union,
)
from graphflow.typecheck.forward_refs import resolve

_VARIABLES = (TypeVar, ParamSpec, TypeVarTuple)

# Pydantic classes that only request validation. Their values are of the plain class given here.
_PYDANTIC_MARKERS = {
    "EmailStr": (str,),
    "PastDate": (date,),
    "FutureDate": (date,),
    "AwareDatetime": (datetime,),
    "NaiveDatetime": (datetime,),
    "PastDatetime": (datetime,),
    "FutureDatetime": (datetime,),
}


def is_generic(tp: Any) -> bool:
    """Whether the type has free type variables."""
    if type(tp) is type:
        return False
    if isinstance(tp, type):
        return bool(open_variables(tp))
    if isinstance(tp, list | tuple):
        return any(map(is_generic, tp))
    return isinstance(tp, _VARIABLES) or any(map(is_generic, split(tp)[1]))


def open_variables(tp: Any) -> tuple[Any, ...]:
    """The unfilled variables of a generic pydantic model, whose `Box[T]` is just `Box`."""
    return tp.__pydantic_generic_metadata__["parameters"] if is_model(tp) else ()


def upper_bound(variable: Any) -> Any:
    """The widest type that a variable can stand for."""
    if constraints := getattr(variable, "__constraints__", ()):
        return union(resolve(constraint, variable) for constraint in constraints)
    bound = getattr(variable, "__bound__", None)
    return Any if bound is None else resolve(bound, variable)


def substitute(tp: Any, bindings: Mapping[Any, Any]) -> Any:
    """The type with its variables filled in; an unbound one becomes its bound, or `Any`."""
    return replace(tp, bindings, erase=True) if is_generic(tp) else tp


def replace(tp: Any, bindings: Mapping[Any, Any], *, erase: bool = False) -> Any:
    """Replace the variables, and `Self`, in `bindings`. `erase` gives the others their bounds."""
    if type(tp) is type:
        return tp
    if isinstance(tp, _VARIABLES) or tp is Self:
        if tp in bindings or not erase:
            return bindings.get(tp, tp)
        return ... if isinstance(tp, ParamSpec) else upper_bound(tp)
    origin, arguments = split(tp)
    if origin in UNPACKS and arguments and isinstance(arguments[0], TypeVarTuple):
        return Unpack[tuple[Any, ...]] if erase else tp
    if not arguments and any(variable in bindings for variable in open_variables(tp)):
        return tp[tuple(replace(v, bindings, erase=erase) for v in open_variables(tp))]
    return map_arguments(tp, lambda argument: replace(argument, bindings, erase=erase))


def members(tp: Any) -> tuple[Any, ...]:
    """A type's alternatives: the members of a union, flattened and unwrapped, or the type alone."""
    return alternatives(tp, keep_new_types=False)


def alternatives(tp: Any, *, keep_new_types: bool = True) -> tuple[Any, ...]:
    """Like `members`, but a `NewType` stays itself."""
    if type(tp) is type and tp.__name__ not in _PYDANTIC_MARKERS:
        return (tp,)
    found: list[Any] = []
    seen: list[Any] = []  # An alias may be a member of itself.
    pending = [tp]
    while pending:
        tp = pending.pop()
        if tp in seen:
            continue
        seen.append(tp)
        if isinstance(tp, NewType) and not keep_new_types:
            pending.append(tp.__supertype__)
        elif inner := _unwrapped(tp):
            pending.extend(reversed(inner))
        else:
            found.append(tp)
    return tuple(found) or (Any,)


def _unwrapped(tp: Any) -> tuple[Any, ...]:
    """The types directly inside a union, alias or other wrapper, or () for any other type."""
    origin, arguments = split(tp)
    if tp is None:
        return (NoneType,)
    if origin in UNIONS and tp is not UnionType:
        return arguments
    if origin is Annotated or origin in QUALIFIERS:
        return arguments[:1] or (Any,)
    if isinstance(origin, ALIASES):
        bindings = dict.fromkeys(origin.__type_params__, Any)
        bindings.update(zip(origin.__type_params__, arguments, strict=False))
        return (replace(_value_of(origin), bindings) if bindings else _value_of(origin),)
    if isinstance(tp, str | ForwardRef):
        return (resolve(tp, SimpleNamespace()),)
    if type(tp) is type and tp.__module__.startswith("pydantic."):
        return _PYDANTIC_MARKERS.get(tp.__name__, ())
    if isinstance(tp, InitVar):
        return (tp.type,)
    return (str,) if tp is LiteralString else ()


@lru_cache(maxsize=256)
def _value_of(alias: Any) -> Any:
    try:
        return resolve(alias.__value__, alias)
    except NameError:  # A `type` statement is evaluated only now.
        return Any


def class_of(tp: Any) -> type | None:
    """The class of the type's values: `list` for `list[int]`, None if there is no one class."""
    if type(tp) is type and tp.__name__ not in _PYDANTIC_MARKERS:
        return tp
    first, *others = members(tp)
    origin = split(first)[0]
    if others or origin is Any or not isinstance(origin, type):
        return None
    return dict if is_typeddict(origin) else origin
