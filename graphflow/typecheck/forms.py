"""Taking a type apart and putting it together again, whichever way it was spelt."""

import typing
from collections import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Never, Union, get_args, get_origin

import typing_extensions


def _spellings(*names: str) -> tuple[Any, ...]:
    modules = (typing, typing_extensions)
    return tuple({getattr(m, name) for m in modules for name in names if hasattr(m, name)})


ALIASES = _spellings("TypeAliasType")
BOTTOMS = _spellings("Never", "NoReturn")
LITERALS = _spellings("Literal")
QUALIFIERS = _spellings("Required", "NotRequired", "ReadOnly", "Final", "ClassVar")
UNPACKS = _spellings("Unpack")
UNIONS = (Union, UnionType)
CALLABLE: Any = abc.Callable


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something absent at run time. It counts as `Any`."""

    text: str


def is_any(tp: Any) -> bool:
    """Whether the type says nothing about its values."""
    return tp is Any or isinstance(tp, Unresolved)


def is_model(tp: Any) -> bool:
    """Whether this is a pydantic model class."""
    return isinstance(tp, type) and "__pydantic_generic_metadata__" in vars(tp)


def split(tp: Any) -> tuple[Any, tuple[Any, ...]]:
    """`(list, (int,))` for `list[int]`, and `(tp, ())` for what has no arguments."""
    if type(tp) is type:
        return tp, ()
    # Subscripting a pydantic model makes a class, which `get_origin` does not see through.
    if is_model(tp):
        generic = tp.__pydantic_generic_metadata__
        return generic["origin"] or tp, generic["args"]
    return get_origin(tp) or tp, get_args(tp)


def map_arguments(tp: Any, change: Callable[[Any], Any]) -> Any:
    """The type with `change` applied to each type directly in it; itself if none changes."""
    if isinstance(tp, list | tuple):  # The parameters of a Callable.
        items = [change(item) for item in tp]
        return tp if all(new is old for new, old in zip(items, tp, strict=True)) else items
    origin, arguments = split(tp)
    if not arguments or origin in LITERALS:
        return tp
    count = 1 if origin is Annotated else len(arguments)
    changed = (*map(change, arguments[:count]), *arguments[count:])
    if all(new is old for new, old in zip(changed, arguments, strict=True)):
        return tp
    if origin in UNIONS:
        return union(changed)
    rebuilt = origin[changed[0] if len(changed) == 1 else changed]
    return next(iter(rebuilt)) if is_starred(tp) else rebuilt


def is_starred(tp: Any) -> bool:
    """Whether this is `*tuple[...]`."""
    return getattr(tp, "__unpacked__", False) is True


def union(types: Iterable[Any]) -> Any:
    """The union of the types, without duplicates: `Never` of none, and `Any` if one is."""
    distinct: list[Any] = []
    for tp in types:
        if is_any(tp):
            return Any
        if tp not in distinct and tp not in BOTTOMS:
            distinct.append(NoneType if tp is None else tp)
    if len(distinct) < 2:
        return distinct[0] if distinct else Never
    try:
        return Union[tuple(distinct)]  # noqa: UP007
    except TypeError:  # In older Pythons a union cannot hold unhashable metadata.
        return Union[tuple(map(_without_metadata, distinct))]  # noqa: UP007


def _without_metadata(tp: Any) -> Any:
    origin, arguments = split(tp)
    if origin is Annotated:
        return _without_metadata(arguments[0])
    return map_arguments(tp, _without_metadata)


def literal(value: Any) -> Any:
    """The type whose only value is this one."""
    return NoneType if value is None else Literal[value]
