"""Types in the words that a user would write."""

from enum import Enum
from types import NoneType
from typing import Annotated, Any, ForwardRef

from graphflow.typecheck.forms import LITERALS, UNIONS, UNPACKS, Unresolved, is_starred, split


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
