"""What the values of a type offer under a name, for comparing types by structure."""

import dis
import inspect
from collections import abc
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any, Final

from graphflow.typecheck.fields import declared, fields_of
from graphflow.typecheck.forms import CALLABLE, UNPACKS, is_model, split
from graphflow.typecheck.inheritance import bindings_in
from graphflow.typecheck.signatures import Signature, signature_of, without_self
from graphflow.typecheck.stdlib import SPECIAL_RESULTS
from graphflow.typecheck.variables import replace

ANY_PARAMETERS = (
    Parameter("args", Parameter.VAR_POSITIONAL, annotation=Any),
    Parameter("kwargs", Parameter.VAR_KEYWORD, annotation=Any),
)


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
