"""Seeing through the wrappers that do not change which values a type has."""

from dataclasses import InitVar
from datetime import date, datetime
from functools import lru_cache
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, LiteralString, NewType

from typing_extensions import is_typeddict

from graphflow.typecheck.forms import ALIASES, QUALIFIERS, UNIONS, split
from graphflow.typecheck.postponed import resolve
from graphflow.typecheck.variables import replace

# Classes that only ask for validation. Their values, and what static checkers see, are plain.
_PYDANTIC_MARKERS = {
    "EmailStr": (str,),
    "PastDate": (date,),
    "FutureDate": (date,),
    "AwareDatetime": (datetime,),
    "NaiveDatetime": (datetime,),
    "PastDatetime": (datetime,),
    "FutureDatetime": (datetime,),
}


def members(tp: Any) -> tuple[Any, ...]:
    """The alternatives of a union, flat and unwrapped, or the one type that is no union."""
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
