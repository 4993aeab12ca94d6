"""Marking the functions that a rehearsal may run."""

import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any, TypeVar, cast
from weakref import WeakSet

from graphflow.errors import DefinitionError

F = TypeVar("F", bound=Callable[..., Any])

# Not an attribute, which `functools.wraps` would copy to a wrapper that may have effects.
_MARKED: WeakSet[Callable[..., Any]] = WeakSet()
_MARKED_CODE: WeakSet[CodeType] = WeakSet()


def pure(fn: F, /) -> F:
    """Say that a function's own code has no effect outside its run, so that rehearsals run it.

    It may be a node, a tool, a step or a hook. The tools and steps that it starts are not included.
    """
    if not callable(fn):
        raise DefinitionError(f"pure() takes a function, not {fn!r:.80}. Put @pure below @tool.")
    marked = fn if inspect.isfunction(fn) else partial(fn)
    _MARKED.add(marked)
    # Not a decorator's wrapper, whose code all the functions with that decorator share.
    if code := getattr(inspect.unwrap(fn), "__code__", None):
        _MARKED_CODE.add(code)
    return cast(F, marked)


def is_pure(fn: Callable[..., Any]) -> bool:
    """Whether `pure` has marked this callable, or the function that it stands for."""
    if isinstance(fn, partial):
        return fn in _MARKED or is_pure(fn.func)
    own = fn.__func__ if inspect.ismethod(fn) else fn
    own = own if inspect.isfunction(own) else type(fn).__call__
    return own in _MARKED


def is_pure_code(code: CodeType) -> bool:
    """Whether `pure` has marked a function with this code."""
    return code in _MARKED_CODE
