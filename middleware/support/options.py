"""Options that name tools."""

from collections.abc import Callable, Iterable
from typing import Any

from graphflow.errors import DefinitionError
from graphflow.runtime.user_code.functions import name_of
from graphflow.tools.tool import Tool

NamedTool = str | Tool | Callable[..., Any]
NamedTools = NamedTool | Iterable[NamedTool]


def tool_names(tools: NamedTools) -> frozenset[str]:
    """The names of one tool or several, each given as itself or by its name."""
    listed = list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]
    for each in listed:
        if not isinstance(each, str | Tool) and not callable(each):
            raise DefinitionError(f"{each!r} is neither a tool nor the name of one.")
    return frozenset(each if isinstance(each, str) else name_of(each) for each in listed)
