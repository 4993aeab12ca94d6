"""What the values of a type offer: their attributes, and the items that they yield."""

import dis
import inspect
from collections import abc
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any, Final

from graphflow.typecheck.expand import members, replace
from graphflow.typecheck.fields import declared, fields_of
from graphflow.typecheck.forms import CALLABLE, LITERALS, UNPACKS, is_model, split, union
from graphflow.typecheck.inheritance import bindings_in, derives, inherited, parameters_of
from graphflow.typecheck.signatures import Signature, signature_of, without_self
from graphflow.typecheck.stdlib import SPECIAL_RESULTS

ANY_PARAMETERS = (
    Parameter("args", Parameter.VAR_POSITIONAL, annotation=Any),
    Parameter("kwargs", Parameter.VAR_KEYWORD, annotation=Any),
)

# A class needs only the method to count as one of these. The method's result gives the item type.
_ITEM_METHODS: dict[type, str] = {
    abc.Iterable: "__iter__",
    abc.Iterator: "__iter__",
    abc.Collection: "__iter__",
    abc.Reversible: "__iter__",
    abc.AsyncIterable: "__aiter__",
    abc.AsyncIterator: "__aiter__",
}


@dataclass(frozen=True)
class Attribute:
    """The type of an attribute, which for a method is a Signature."""

    type: Any
    writable: bool = False


def attribute_of(tp: Any, name: str) -> Attribute | None:
    """What instances of a type have under this name, as far as the class shows it."""
    cls, arguments = split(tp)
    if name == "__call__" and cls is CALLABLE:
        return Attribute(_callable_signature(arguments))
    if name == "__call__" and cls is type:
        return Attribute(_constructor_signature(arguments[0] if arguments else Any))
    if field := (fields_of(tp) or {}).get(name):
        return Attribute(field.type, not field.read_only)
    for owner in cls.__mro__:
        if name in inspect.get_annotations(owner):
            annotation, qualifiers = declared(tp, name)
            return Attribute(annotation, Final not in qualifiers)
        if name in vars(owner):
            return _defined(name, vars(owner)[name], bindings_in(tp, owner))
    return Attribute(Any, writable=True) if _may_assign(cls, name) else None


def _defined(name: str, value: Any, bindings: dict[Any, Any]) -> Attribute | None:
    if isinstance(value, property | cached_property):
        getter = value.fget if isinstance(value, property) else value.func
        result = replace(signature_of(getter).returns, bindings) if getter else Any
        return Attribute(result, writable=getattr(value, "fset", True) is not None)
    function = value.__func__ if isinstance(value, classmethod | staticmethod) else value
    if isinstance(function, FunctionType):
        signature = signature_of(function).map(lambda tp: replace(tp, bindings))
        # An overloaded protocol method leaves only a placeholder behind.
        if function.__name__ == "_overload_dummy":
            return Attribute(Signature(ANY_PARAMETERS, Any, "sync"))
        return Attribute(signature if isinstance(value, staticmethod) else without_self(signature))
    if inspect.isroutine(value):
        return Attribute(Signature(ANY_PARAMETERS, SPECIAL_RESULTS.get(name, Any), "sync"))
    if value is None and name.startswith("__"):  # As in `__hash__ = None`.
        return None
    # A class-level value hints at the type, but an instance may well hold another.
    return Attribute(Any, writable=True)


def _may_assign(cls: type, name: str) -> bool:
    """Whether instances may get the attribute from code, as in `self.name = name`."""
    is_dynamic = any("__getattr__" in vars(owner) for owner in cls.__mro__)
    if is_dynamic and not is_model(cls) and not name.startswith("__"):
        return True
    return any(
        isinstance(value, FunctionType) and _stores(value.__code__, name)
        for owner in cls.__mro__
        for value in vars(owner).values()
    )


def _stores(code: CodeType, name: str) -> bool:
    return name in code.co_names and any(
        step.opname == "STORE_ATTR" and step.argval == name for step in dis.get_instructions(code)
    )


def _callable_signature(arguments: tuple[Any, ...]) -> Signature:
    takes, returns = arguments or (..., Any)
    if not isinstance(takes, list) or any(split(tp)[0] in UNPACKS for tp in takes):
        return Signature(ANY_PARAMETERS, returns, "sync")
    parameters = [
        Parameter(f"_{index}", Parameter.POSITIONAL_ONLY, annotation=tp)
        for index, tp in enumerate(takes)
    ]
    return Signature(tuple(parameters), returns, "sync")


def _constructor_signature(tp: Any) -> Signature:
    cls = split(tp)[0]
    if not isinstance(cls, type) or cls is Any or cls.__module__ == "builtins":
        return Signature(ANY_PARAMETERS, tp, "sync")
    bindings = bindings_in(tp, cls)
    return signature_of(tp).map(lambda annotation: replace(annotation, bindings))


def result_of(signature: Signature) -> Any:
    """The type of a call's result: for an `async def`, the coroutine."""
    if signature.style == "async":
        return abc.Coroutine[Any, Any, signature.returns]  # type: ignore[name-defined]
    return signature.returns


def arguments_as(tp: Any, base: type) -> tuple[Any, ...] | None:
    """The type's arguments when seen as `base`, or None if it is not a `base`.

    For example, `dict[str, int]` seen as `Iterable` gives `(str,)`. A missing argument is `Any`.
    """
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
