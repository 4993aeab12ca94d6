"""Expanding an annotation into the types that it stands for.

That means filling in its variables, unwrapping unions, aliases and qualifiers, and resolving what
is still text.

`typing.get_type_hints` fails as a whole on one unknown name, and cannot see a class that is defined
inside a function or imported under `TYPE_CHECKING`. Here each annotation is resolved apart, such
names are found too, and a part that cannot be resolved becomes `Unresolved`.
"""

import ast
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import InitVar
from datetime import date, datetime
from functools import lru_cache
from types import CodeType, FunctionType, GenericAlias, NoneType, SimpleNamespace, UnionType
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
    LITERALS,
    QUALIFIERS,
    UNIONS,
    UNPACKS,
    Unresolved,
    describe,
    is_model,
    map_arguments,
    split,
    union,
)
from graphflow.typecheck.names import Names, annotations_of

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
    cls = tp.__origin__ if type(tp) is GenericAlias else tp
    if isinstance(cls, type) and cls.__name__ not in _PYDANTIC_MARKERS:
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
    except NameError as error:  # A `type` statement is evaluated only now.
        if sys.version_info >= (3, 14):
            from annotationlib import Format, call_evaluate_function

            return resolve(call_evaluate_function(alias.evaluate_value, Format.STRING), alias)
        return Unresolved(alias.__name__, str(error))


def class_of(tp: Any) -> type | None:
    """The class of the type's values: `list` for `list[int]`, None if there is no one class."""
    if type(tp) is type and tp.__name__ not in _PYDANTIC_MARKERS:
        return tp
    found = alternatives(tp, keep_new_types=False)
    origin = split(found[0])[0]
    if len(found) > 1 or origin is Any or not isinstance(origin, type):
        return None
    return dict if is_typeddict(origin) else origin


def resolve(annotation: Any, owner: Any) -> Any:
    """The type that an annotation means in `owner`, the function, class or alias it is part of."""
    return annotation if _is_plain(annotation) else resolve_with(annotation, Names(owner))


def _is_plain(tp: Any) -> bool:
    """Whether this is made of classes alone, as `list[int]` is, and so has no name to look up."""
    if type(tp) is type:
        return True
    origin, arguments = split(tp)
    return isinstance(origin, type) and all(map(_is_plain, arguments))


def remember_local_types(fn: Any) -> None:
    """Look up the names in a local function's annotations, while its definer is still running."""
    if type(fn) is FunctionType and "<locals>" in fn.__qualname__:
        for annotation in annotations_of(fn).values():
            if isinstance(annotation, str):
                resolve(annotation, fn)


def resolve_with(annotation: Any, names: Names) -> Any:
    """The type that an annotation means, given the names that it could see."""
    try:
        resolved = _evaluate(annotation, names, ())
    except Exception as error:  # An annotation is any expression, so it can fail in any way.
        return Unresolved(describe(annotation).strip("'\""), str(error))
    return NoneType if resolved is None else resolved


def _evaluate(tp: Any, names: Names, entered: tuple[str, ...]) -> Any:
    if type(tp) is type:
        return tp
    if isinstance(tp, ForwardRef):
        text, names = tp.__forward_arg__, names.for_reference(tp)
    elif isinstance(tp, str):
        text = tp
    else:
        return map_arguments(tp, lambda argument: _evaluate(argument, names, entered))
    if text in entered:
        # An alias that names itself stays a reference, to be followed one level at a time.
        return ForwardRef(text, module=names.globals.get("__name__"))
    return _evaluate(_evaluate_text(text, names), names, (*entered, text))


def _evaluate_text(text: str, names: Names) -> Any:
    """Evaluate as much as is known, so that `AsyncIterator[Unknown]` is still a stream."""
    try:
        return eval(_compiled(text), names.globals, names)  # type: ignore[arg-type]
    except (NameError, ImportError, AttributeError) as error:
        shown = re.sub(r"\w+", lambda word: describe(names.own.get(word[0], word[0])), text)
        unresolved = Unresolved(shown, str(error))
    match ast.parse(f"({text}\n)", mode="eval").body:
        case ast.Subscript(value=outer, slice=inner):
            origin = _evaluate_text(ast.unparse(outer), names)
            items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            with suppress(TypeError):  # The outer type is unknown, or refuses such an argument.
                if origin not in LITERALS:
                    arguments = [_evaluate_text(ast.unparse(item), names) for item in items]
                    return origin[arguments[0] if len(arguments) == 1 else tuple(arguments)]
    return unresolved


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(f"({text}\n)", "<annotation>", "eval")
