"""Taking a type apart, rebuilding it and printing it, however it was written."""

import typing
from collections import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Never, Union, get_args, get_origin

import typing_extensions


def _from_both_modules(*names: str) -> tuple[Any, ...]:
    """The objects of these names in `typing` and `typing_extensions`, which may differ."""
    modules = (typing, typing_extensions)
    return tuple({getattr(m, name) for m in modules for name in names if hasattr(m, name)})


ALIASES = _from_both_modules("TypeAliasType")
BOTTOMS = _from_both_modules("Never", "NoReturn")
LITERALS = _from_both_modules("Literal")
QUALIFIERS = _from_both_modules("Required", "NotRequired", "ReadOnly", "Final", "ClassVar")
UNPACKS = _from_both_modules("Unpack")
UNIONS = (Union, UnionType)
CALLABLE: Any = abc.Callable


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something absent at run time. It counts as `Any`."""

    text: str
    reason: str = field(default="", compare=False)

    @property
    def problem(self) -> str:
        """What is wrong and how to fix it, as the end of a sentence about who uses the type."""
        return (
            f"the type {self.text!r}, which is not known at run time"
            f"{f' ({self.reason})' if self.reason else ''}. Import it outside `if TYPE_CHECKING`, "
            "or define it at the top level of its module."
        )

    def __get_pydantic_core_schema__(self, *_: Any) -> Any:
        return {"type": "any"}


def is_any(tp: Any) -> bool:
    """Whether the type says nothing about its values."""
    return tp is Any or isinstance(tp, Unresolved)


def has_unresolved(types: Iterable[Any]) -> bool:
    """Whether any of these types, or any of their arguments, is not known at run time."""
    for tp in types:
        if type(tp) is not type and (isinstance(tp, Unresolved) or has_unresolved(split(tp)[1])):
            return True
    return False


def is_model(tp: Any) -> bool:
    """Whether this is a pydantic model class."""
    return isinstance(tp, type) and "__pydantic_generic_metadata__" in vars(tp)


def split(tp: Any) -> tuple[Any, tuple[Any, ...]]:
    """`(list, (int,))` for `list[int]`, and `(tp, ())` for what has no arguments."""
    if type(tp) is type:
        return tp, ()
    if type(tp) is GenericAlias:  # `get_args` would take ten times as long.
        return tp.__origin__, tp.__args__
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
    """The union of the types, without duplicates. It is `Never` if empty, and `Any` absorbs all."""
    distinct: list[Any] = []
    for tp in types:
        if is_any(tp):
            return tp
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


def describe(tp: Any) -> str:
    """The type as source code without module prefixes, such as `list[Ticket] | None`."""
    match tp:
        case str(text) | Unresolved(text) | ForwardRef(__forward_arg__=text):
            return text
        case list() | tuple():
            return f"[{', '.join(map(describe, tp))}]"
    if tp is None or tp is NoneType:
        return "None"
    if tp is ...:
        return "..."
    origin, arguments = split(tp)
    if origin is Annotated:
        return describe(arguments[0])
    if origin in UNIONS:
        return " | ".join(map(describe, arguments))
    if origin in UNPACKS and arguments:
        return f"*{describe(arguments[0])}"
    name = "*" * is_starred(tp) + (getattr(origin, "__name__", None) or repr(origin))
    if arguments:
        return f"{name}[{', '.join(map(_constant if origin in LITERALS else describe, arguments))}]"
    return "tuple[()]" if getattr(tp, "__args__", None) == () and origin is tuple else name


def _constant(value: Any) -> str:
    return f"{type(value).__name__}.{value.name}" if isinstance(value, Enum) else repr(value)
