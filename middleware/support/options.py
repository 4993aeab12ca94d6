"""Options that name tools, or that are functions."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from graphflow import DefinitionError, Tool, tool

A = TypeVar("A")
T = TypeVar("T")
NamedTool = str | Tool | Callable[..., Any]
NamedTools = NamedTool | Iterable[NamedTool]


def tool_names(tools: NamedTools) -> frozenset[str]:
    """The names of one tool or several, each given as itself or by its name."""
    listed = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    return frozenset(map(_name_of, listed))


def _name_of(named: object) -> str:
    if isinstance(named, str):
        return named
    if isinstance(named, Tool):
        return named.name
    if callable(named):
        return tool(named).name
    raise DefinitionError(f"{named!r} is neither a tool nor the name of one.")


async def call_option(fn: Callable[[A], T | Awaitable[T]], argument: A) -> T:
    """Call a user's function, which may be sync or async."""
    result = fn(argument)
    return await result if inspect.isawaitable(result) else result
