"""Expanding an annotation into the types that it stands for.

That means filling in its variables, unwrapping unions, aliases and qualifiers, and resolving what
is still text.

`typing.get_type_hints` fails as a whole on one unknown name, and cannot see a class that is defined
inside a function. Here each annotation is resolved apart, local names are found too, and one that
cannot be resolved becomes `Unresolved`.
"""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import InitVar
from datetime import date, datetime
from functools import lru_cache
from types import CodeType, NoneType, SimpleNamespace, UnionType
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
    Unresolved,
    describe,
    is_model,
    map_arguments,
    split,
    union,
)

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


def resolve(annotation: Any, owner: Any) -> Any:
    """The type that an annotation means in `owner`, the function, class or alias it is part of."""
    if type(annotation) is type:
        return annotation
    try:
        scope = _LocalNames(owner)
        resolved = _evaluate(annotation, scope, scope.globals, ())
    except Exception:  # An annotation is any expression, so it can fail in any way.
        return Unresolved(describe(annotation).strip("'\""))
    return NoneType if resolved is None else resolved


def globals_of(owner: Any) -> dict[str, Any]:
    """The globals of the module in which a function, class or alias was written."""
    return getattr(owner, "__globals__", None) or _module(getattr(owner, "__module__", None))


def _module(name: str | None) -> dict[str, Any]:
    return getattr(sys.modules.get(name or ""), "__dict__", {})


def _evaluate(
    tp: Any, scope: "_LocalNames", names: dict[str, Any], entered: tuple[str, ...]
) -> Any:
    if type(tp) is type:
        return tp
    if isinstance(tp, ForwardRef):
        text, names = tp.__forward_arg__, _module(tp.__forward_module__) or names
    elif isinstance(tp, str):
        text = tp
    else:
        return map_arguments(tp, lambda argument: _evaluate(argument, scope, names, entered))
    if text in entered:
        # An alias that names itself stays a reference, to be followed one level at a time.
        return ForwardRef(text, module=names.get("__name__"))
    found = eval(_compiled(text), names, scope)  # type: ignore[arg-type]
    return _evaluate(found, scope, names, (*entered, text))


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(f"({text}\n)", "<annotation>", "eval")


class _LocalNames:
    """The non-global names that an annotation could see, as a mapping for `eval`."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.globals = globals_of(owner)
        self.path: str = getattr(owner, "__qualname__", "")

    def __getitem__(self, name: str) -> Any:
        owner = self.owner
        for parameter in getattr(owner, "__type_params__", ()):
            if parameter.__name__ == name:
                return parameter
        if cells := getattr(owner, "__closure__", None):
            with suppress(ValueError):  # It is not in the closure, or not assigned yet.
                return cells[owner.__code__.co_freevars.index(name)].cell_contents
        if not hasattr(owner, "__code__"):
            with suppress(KeyError):
                return _declared_in(owner, name)
        if "." not in self.path:
            raise KeyError(name)
        with suppress(KeyError):
            return _declared_in(self._enclosing_class(), name)
        return self._local(name)

    def _enclosing_class(self) -> Any:
        outer, _, inner = self.path.rpartition(".")[0].rpartition(".<locals>")
        if outer and not inner:
            return None
        first, *rest = inner.removeprefix(".").split(".")
        found = self._local(first) if outer else self.globals[first]
        for name in rest:
            found = getattr(found, name, None)
        return found

    def _local(self, name: str) -> Any:
        """A variable of an enclosing function that is still running."""
        frame = inspect.currentframe() if "<locals>" in self.path else None
        while frame is not None:
            if frame.f_globals is self.globals:
                code = frame.f_code
                # Reading `f_locals` keeps all locals alive in a copy, so check the code first.
                if (
                    self.path.startswith(f"{code.co_qualname}.<locals>.")
                    and name in code.co_varnames + code.co_cellvars + code.co_freevars
                    and name in frame.f_locals
                ):
                    return frame.f_locals[name]
            frame = frame.f_back
        raise KeyError(name)


def _declared_in(owner: Any, name: str) -> Any:
    """A class or alias itself, one of its type parameters, or a type nested in it."""
    for known in (*getattr(owner, "__type_params__", ()), owner):
        if getattr(known, "__name__", None) == name:
            return known
    # Only types count: in `date: date = None` the annotation does not mean the default.
    if isinstance(owner, type):
        nested = vars(owner).get(name)
        if name not in vars(owner).get("__annotations__", ()) and (
            isinstance(nested, type) or type(nested).__module__ in ("typing", "types")
        ):
            return nested
    raise KeyError(name)
