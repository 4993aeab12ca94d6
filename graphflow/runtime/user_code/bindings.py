"""The values that are bound into a function: by a closure, a partial or a method."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

from pydantic import BaseModel

from graphflow.journal.traits import Unseen
from graphflow.runtime.core.component import Component
from graphflow.runtime.user_code.langchain import LangChainRetriever, is_langchain
from graphflow.values.copying import is_resource

FUNCTIONS = (partial, FunctionType, MethodType, BuiltinMethodType)


class Bindings:
    """Finds the values that are bound into functions.

    `partial(pay, name)`, `lambda: pay(name)` and `invoice.pay` are other ways to pass an argument.
    A variable counts if it belongs to one of the `callers`: the function of the enclosing step, and
    the helpers through which it starts this one. What a function takes from further out, such as a
    global or a factory's prompt, is configuration, which a deploy may change.
    """

    def __init__(self, callers: Callable[[], Iterable[CodeType]] = tuple) -> None:
        self._callers = callers
        self.left_out: list[Any] = []
        """The objects that were taken for clients."""
        self.outer_variables: list[Unseen] = []
        """The variables that were taken for configuration."""

    def of(self, fn: Any, outer: tuple[Any, ...] = ()) -> list[Any]:
        """The data in a callable. It is used by the functions in `outer`, which it may call too."""
        if is_unbound(fn):
            return []
        if any(fn is other for other in outer):
            return []
        outer = (*outer, fn)
        if isinstance(fn, partial):
            keywords = {name: self.argument(value, outer) for name, value in fn.keywords.items()}
            bound = [*self.of(fn.func, outer), *self._data(fn.args, outer)]
            return [*bound, keywords] if keywords else bound
        if isinstance(fn, FunctionType):
            return self._data(self._variables(fn), outer)
        owner = fn.__self__ if isinstance(fn, MethodType | BuiltinMethodType) else fn
        if _is_immutable_data(owner):
            return [owner]
        self.left_out.append(owner)
        return []

    def argument(self, value: Any, outer: tuple[Any, ...] = ()) -> Any:
        """What counts of an argument, which may be a function too."""
        return self.of(value, outer) if isinstance(value, FUNCTIONS) else _as_input(value)

    def of_each(self, arguments: Iterable[Any]) -> list[Any]:
        """The data among some arguments, and in those that are functions."""
        return self._data(arguments, ())

    def _data(self, values: Iterable[Any], outer: tuple[Any, ...]) -> list[Any]:
        data = []
        for value in values:
            if isinstance(value, FUNCTIONS):
                data += self.of(value, outer)
            elif inspect.isclass(value) or not is_resource(value):
                data.append(_as_input(value))
            else:
                self.left_out.append(value)
        return data

    def _variables(self, fn: FunctionType) -> Iterator[Any]:
        if isinstance(wrapped := getattr(fn, "__wrapped__", None), FunctionType):
            yield wrapped
        code = fn.__code__
        is_nested = "<" in code.co_qualname
        callers = self._callers() if is_nested else ()
        enclosing = [caller for caller in callers if _is_defined_in(code, caller)]
        defaults = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
        if enclosing:
            yield from defaults
        elif defaults and is_nested:  # As in `lambda name=name: pay(name)`.
            self.outer_variables.append(Unseen("defaults", fn, defaults))
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has not been assigned yet.
                if any(name not in caller.co_freevars for caller in enclosing):
                    yield cell.cell_contents
                elif not enclosing:
                    variable = Unseen(f"variable:{name}", cell, cell.cell_contents)
                    self.outer_variables.append(variable)


def is_top_level(fn: Any) -> bool:
    """Whether this is a function that is neither nested nor a lambda, and so has no closure."""
    return isinstance(fn, FunctionType) and "<" not in fn.__code__.co_qualname


def is_unbound(fn: Any) -> bool:
    """Whether this is a function that can have no values bound into it."""
    return is_top_level(fn) and not hasattr(fn, "__wrapped__")


def _is_defined_in(code: CodeType, outer: CodeType) -> bool:
    inside = code.co_qualname.startswith(f"{outer.co_qualname}.")
    return inside and code.co_filename == outer.co_filename


def _is_immutable_data(value: Any) -> bool:
    """A mutable object is more likely a client or a repository than a piece of data."""
    if value is None or isinstance(value, Component):
        return False
    if isinstance(value, BaseModel):
        return bool(value.model_config.get("frozen"))
    if (options := getattr(type(value), "__dataclass_params__", None)) is not None:
        return bool(options.frozen)
    return isinstance(value, Hashable) and not is_resource(value)  # Such as a Path.


def _as_input(value: Any) -> Any:
    """A LangChain retriever is a pydantic model, but its fields are configuration."""
    is_retriever = isinstance(value, BaseModel) and is_langchain(value, "BaseRetriever")
    return LangChainRetriever(value) if is_retriever else value
