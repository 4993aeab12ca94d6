"""Defining tools."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Unpack, overload

from graphflow.base.language import Phrase
from graphflow.base.validate import Duration, checked_seconds
from graphflow.errors import DefinitionError
from graphflow.journal.fingerprint import fingerprint
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step
from graphflow.runtime.user_code.functions import FunctionWork, name_of
from graphflow.runtime.works.policies import Policies, with_policies
from graphflow.tools.execution import Approval, ToolWork
from graphflow.tools.parameters import (
    Parameters,
    SchemaParameters,
    SignatureParameters,
    read_docstring,
)

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(Policies, total=False):
    """How a tool runs."""

    approval: Approval
    """Whether a person has to approve a call: always, or if a function of its arguments says so."""
    approval_timeout: Duration | None
    """How long an approval may take, after which the call counts as rejected."""
    idempotent: bool
    """Whether a call cut off by a crash may just run again. True, unless it has `approval`."""
    return_directly: bool
    """An agent ends with this tool's result as its output."""
    inline: bool
    """Run a sync function on the event loop, not in a thread."""


class Tool(Component[Mapping[str, Any], Any]):
    """A function that a model may call. Without `parameters`, they come from its signature."""

    def __init__(
        self,
        *,
        fn: Callable[..., Any],
        name: str | None = None,
        description: str | Phrase | None = None,
        parameters: Mapping[str, Any] | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        self.fn = fn
        self.name = name_of(fn) if name is None else name
        if not _VALID_NAME.fullmatch(self.name):
            raise DefinitionError(
                f"Providers refuse the tool name {self.name!r}. "
                "Give name= 1 to 64 ASCII letters, digits, '_' or '-'."
            )
        self.return_directly = options.pop("return_directly", False)
        approval = options.pop("approval", False)
        if not (isinstance(approval, bool) or callable(approval)):
            raise DefinitionError(
                f"approval= of {self.name!r} is True, False or a function of the arguments."
            )
        approval_timeout = options.pop("approval_timeout", None)
        if approval_timeout is not None:
            checked_seconds(approval_timeout, f"approval_timeout= of {self.name!r}")
        idempotent = options.pop("idempotent", not approval)
        by_keyword = partial(_ByKeyword, kind="tool", inline=options.pop("inline", False))

        function = by_keyword(fn, name=self.name)
        checker: Parameters
        if parameters is None:
            summary, notes = read_docstring(fn)
            bound = fn.keywords if isinstance(fn, partial) else {}
            offered = [each for each in function.parameters if each.name not in bound]
            checker = SignatureParameters(self.name, offered, notes)
        else:
            summary, checker = "", SchemaParameters(parameters)
        self._description = summary if description is None else description
        self.parameters = checker.schema

        body = with_policies(
            function,
            options,
            lambda fallback: by_keyword(getattr(fallback, "fn", fallback)),
            timeout_is_final=not idempotent,
        )
        self._work = ToolWork(
            body, self.description, checker, approval, approval_timeout, idempotent=idempotent
        )

    @property
    def description(self) -> str:
        """What the model is told about the tool."""
        return self._description() if isinstance(self._description, Phrase) else self._description

    @cached_property
    def _digest(self) -> int:
        return fingerprint([self.name, self._description, self.parameters])

    def __work__(self) -> ToolWork:
        return self._work

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


class _ByKeyword(FunctionWork):
    def perform(self, step: Step, arguments: Mapping[str, Any], /) -> Awaitable[Any]:
        return self.call(step, (), arguments)


@overload
def tool(fn: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
@overload
def tool(
    fn: Callable[..., Any],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool: ...
def tool(fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a Tool of a function. Its signature and docstring tell the model how to call it."""
    return partial(tool, **options) if fn is None else Tool(fn=fn, **options)


def by_name(tools: Iterable[Tool | Callable[..., Any]]) -> dict[str, Tool]:
    """Tools by their names, which have to differ. Plain functions become tools."""
    found: dict[str, Tool] = {}
    for each in tools:
        if not isinstance(each, Tool) and not callable(each):
            hint = (
                "Pass its as_tool()." if hasattr(each, "as_tool") else "Pass a Tool or a function."
            )
            hint = "Put it in handlers=." if hasattr(each, "wrap_tool") else hint
            raise DefinitionError(f"{each!r} is not a tool. {hint}")
        made = each if isinstance(each, Tool) else Tool(fn=each)
        if found.setdefault(made.name, made) is not made:
            raise DefinitionError(f"Two tools are named {made.name!r}. Give one another name=.")
    return found
