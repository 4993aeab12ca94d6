"""Checking handlers' options."""

from collections.abc import Callable, Iterable
from typing import Any

from graphflow.errors import DefinitionError
from graphflow.runtime.functions import name_of
from graphflow.tools.tool import Tool

NamedTool = str | Tool | Callable[..., Any]
NamedTools = NamedTool | Iterable[NamedTool]


def check_counts(**counts: int) -> None:
    """Refuse what is no whole number above zero."""
    for name, count in counts.items():
        if type(count) is not int or count < 1:
            raise DefinitionError(f"{name}= must be a whole number from 1 up, not {count!r}.")


def check_limits(**limits: int | None) -> None:
    """The same, where None stands for no limit."""
    check_counts(**{name: limit for name, limit in limits.items() if limit is not None})


def tool_names(tools: NamedTools) -> frozenset[str]:
    """The names of one tool or several, each given as itself or by its name."""
    listed = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    for each in listed:
        if not isinstance(each, str | Tool) and not callable(each):
            raise DefinitionError(f"{each!r} is neither a tool nor the name of one.")
    return frozenset(each if isinstance(each, str) else name_of(each) for each in listed)
