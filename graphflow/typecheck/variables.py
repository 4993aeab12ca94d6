"""Finding and replacing type variables."""

from collections.abc import Mapping
from typing import Any, ParamSpec, Self, TypeVar, TypeVarTuple, Unpack

from graphflow.typecheck.forms import UNPACKS, is_model, map_arguments, split, union
from graphflow.typecheck.postponed import resolve

_VARIABLES = (TypeVar, ParamSpec, TypeVarTuple)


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
    """The variables of a pydantic model, for which `Box[T]` is the very class `Box`."""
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
    """The type with the given variables, and `Self` if given, replaced."""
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
