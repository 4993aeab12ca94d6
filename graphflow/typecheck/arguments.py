"""A type's arguments, seen as a class that it derives from or behaves like."""

from collections import abc
from types import FunctionType
from typing import Any

from graphflow.typecheck.forms import LITERALS, split, union
from graphflow.typecheck.inheritance import bindings_in, derives, inherited, parameters_of
from graphflow.typecheck.peeling import members
from graphflow.typecheck.signatures import signature_of
from graphflow.typecheck.variables import replace

# A class is one of these by having the method, whose result tells the type of its items.
_ITEM_METHODS: dict[type, str] = {
    abc.Iterable: "__iter__",
    abc.Iterator: "__iter__",
    abc.Collection: "__iter__",
    abc.Reversible: "__iter__",
    abc.AsyncIterable: "__aiter__",
    abc.AsyncIterator: "__aiter__",
}


def arguments_as(tp: Any, base: type) -> tuple[Any, ...] | None:
    """The type's arguments seen as `base`, `Any` where not given; None if it is no `base`."""
    base = split(base)[0]
    seen = [_arguments_as(member, base) for member in members(tp)]
    known = [arguments for arguments in seen if arguments is not None]
    if len(known) < len(seen) or len(set(map(len, known))) > 1:
        return None
    return known[0] if len(known) == 1 else tuple(map(union, zip(*known, strict=True)))


def _arguments_as(tp: Any, base: type) -> tuple[Any, ...] | None:
    origin, arguments = split(tp)
    if origin in LITERALS:
        return arguments_as(union(map(type, arguments)), base)
    if not isinstance(origin, type) or origin is Any:
        return None
    if (declared := inherited(tp, base)) is not None:
        return declared
    if not derives(origin, base):
        return None
    return (_item_type(tp, base),) if base in _ITEM_METHODS else (Any,) * len(parameters_of(base))


def _item_type(tp: Any, base: type) -> Any:
    cls = split(tp)[0]

    def result(name: str) -> Any:
        owner = next((c for c in cls.__mro__ if name in vars(c)), object)
        if not isinstance(method := vars(owner).get(name), FunctionType):
            return Any
        return replace(signature_of(method).returns, bindings_in(tp, owner))

    is_async = _ITEM_METHODS[base] == "__aiter__"
    if hasattr(cls, step := "__anext__" if is_async else "__next__"):
        return result(step)
    iterator = result(_ITEM_METHODS[base])
    if split(iterator)[0] is cls:
        return Any
    return (arguments_as(iterator, abc.AsyncIterable if is_async else abc.Iterable) or (Any,))[0]
