"""Defining tools."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import Any, Unpack, get_args, overload

from graphflow.base.language import Phrase
from graphflow.base.validate import Duration, checked_seconds
from graphflow.errors import DefinitionError
from graphflow.journal.fingerprint import fingerprint
from graphflow.messages.chunks import Chunks
from graphflow.messages.message import Message
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.functions import FunctionWork, name_of
from graphflow.runtime.user_code.langchain import LangChainRetriever, is_langchain
from graphflow.runtime.works.limits import Limits
from graphflow.runtime.works.policies import Policies, with_policies
from graphflow.tools.docstrings import read_docstring
from graphflow.tools.execution import Approval, Approver, ToolExecutionWork
from graphflow.tools.langchain import LangChainRunnable, LangChainTool
from graphflow.tools.methods import ToolMethod, is_unbound_method
from graphflow.tools.outcomes import leaves_outcome_unknown
from graphflow.tools.parameters import (
    Parameters,
    SchemaParameters,
    SignatureParameters,
)

_VALID_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ToolOptions(Policies, total=False):
    """How a tool runs."""

    approval: Approval
    """Whether a person has to approve a call: always, or if a function of its arguments says so."""
    approver: Approver
    """Who may answer its approvals and unknown outcomes on a server: staff, or also the user."""
    approval_timeout: Duration | None
    """How long an approval may take, after which the call counts as rejected."""
    idempotent: bool
    """Whether a call of unknown outcome may just run again. True, unless it has `approval`."""
    return_directly: bool
    """An agent ends with this tool's result as its output."""
    inline: bool
    """Run a sync function on the event loop, not in a thread."""


class Tool(Component[Mapping[str, Any], Any]):
    """A function that a model may call. Without `parameters`, they come from its signature."""

    delegates = False
    """Whether it only hands a request to an agent, so that its result is that agent's output."""
    _placeable = True
    _checker: Parameters | None = None
    _limits: Callable[[int | None, float | None], Limits] = Limits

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
        self._may_need_approval = bool(approval)
        approver = options.pop("approver", "staff")
        if approver not in get_args(Approver):
            raise DefinitionError(f'approver= of {self.name!r} is "staff" or "user".')
        approval_timeout = options.pop("approval_timeout", None)
        if approval_timeout is not None:
            checked_seconds(approval_timeout, f"approval_timeout= of {self.name!r}")
        is_declared = "idempotent" in options
        idempotent = options.pop("idempotent", not approval)
        by_keyword = partial(_KeywordFunctionWork, kind="tool", inline=options.pop("inline", False))

        function = by_keyword(fn, name=self.name)
        function.is_idempotent = is_declared and idempotent
        checker: Parameters
        if parameters is None:
            summary, descriptions = read_docstring(fn)
            bound = fn.keywords if isinstance(fn, partial) else {}
            offered = [param for param in function.parameters if param.name not in bound]
            checker = SignatureParameters(self.name, offered, descriptions)
        else:
            summary, checker = "", self._checker or SchemaParameters(parameters)
        self._description = summary if description is None else description
        self.parameters = checker.schema

        body = with_policies(
            function,
            options,
            lambda fallback: by_keyword(getattr(fallback, "fn", fallback)),
            self._limits,
            is_final=lambda error: not idempotent and leaves_outcome_unknown(error),
        )
        self._work = ToolExecutionWork(
            body,
            self.description,
            checker,
            approval,
            approval_timeout,
            for_user=approver == "user",
            idempotent=idempotent,
            placeable=self._placeable,
        )

    @property
    def description(self) -> str:
        """What the model is told about the tool."""
        return self._description() if isinstance(self._description, Phrase) else self._description

    @property
    def may_need_approval(self) -> bool:
        """Whether a person has to approve some or all of its calls."""
        return self._may_need_approval

    @cached_property
    def fingerprint(self) -> int:
        """A checksum of what the model is told: the name, the description and the parameters."""
        return fingerprint([self.name, self._description, self.parameters])

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments as the function would get them. Raises ToolArgumentsError."""
        return self._work.validate(arguments)

    def __work__(self) -> ToolExecutionWork:
        return self._work

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


class TypedTool(Tool):
    """A tool whose arguments `checker` describes and validates, if one is given."""

    def __init__(self, checker: Parameters | None, **options: Any) -> None:
        self._checker = checker
        super().__init__(parameters=checker.schema if checker else None, **options)


class DelegatingTool(TypedTool):
    """A tool that only calls an agent, and usually has that agent's name.

    Placing that name on other machines moves the agent. The tool, and so its approval, stays with
    the calling run.
    """

    delegates = True
    _placeable = False

    def __init__(
        self, callee: Work[Any, Any], checker: Parameters | None = None, **options: Any
    ) -> None:
        super().__init__(checker, **options)
        self.callee = callee


class _MethodTool(Tool):
    """One instance's tool. It shares the `limits` of its method with the other instances'."""

    def __init__(self, fn: Callable[..., Any], limits: Callable[..., Limits], **options: Any):
        self._limits = limits
        super().__init__(fn=fn, **options)


class _KeywordFunctionWork(FunctionWork):
    """Calls a function with the items of its input as keyword arguments."""

    def perform(self, step: Step, arguments: Mapping[str, Any], /) -> Awaitable[Any]:
        return self.call(step, (), arguments)

    def result_of(self, chunks: list[Any]) -> Any:
        """Only pieces of a text are joined for a model. Rows would fuse into a false one."""
        are_text = all(isinstance(chunk, str | bytes | Message) for chunk in chunks)
        if are_text and (chunks or self.output_type is str):
            return super().result_of(chunks)
        return Chunks(chunks)

    def input_problem(self, source_type: Any) -> str | None:
        return None  # Its keyword parameters do get the input, so none of that is dropped.


@overload
def tool(fn: Callable[..., Any] | LangChainRunnable, /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[..., Any]], Tool]: ...
@overload
def tool(
    fn: Callable[..., Any] | LangChainRunnable,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Tool: ...
def tool(fn: Any = None, /, **options: Any) -> Any:
    """Make a Tool of a function. Its signature and docstring tell the model how to call it.

    On a method, each instance gets a tool of its own.

    A tool or a retriever from LangChain may stand in for the function.
    """
    if is_unbound_method(fn):
        return ToolMethod(fn, partial(_MethodTool, limits=cache(Limits), **options))
    if is_langchain(fn, "BaseTool"):
        own = {"description": fn.description, "return_directly": fn.return_direct}
        fn = LangChainTool(fn)
        options = {**own, "parameters": fn.parameters, **options}
    elif is_langchain(fn, "BaseRetriever"):
        fn = LangChainRetriever(fn)
    return partial(tool, **options) if fn is None else Tool(fn=fn, **options)


AnyTool = Tool | Callable[..., Any] | LangChainRunnable
"""What can be made a Tool."""


def tools_by_name(tools: Iterable[AnyTool]) -> dict[str, Tool]:
    """Tools by their names, which have to differ. Plain functions become tools."""
    found: dict[str, Tool] = {}
    for given in tools:
        is_foreign = is_langchain(given, "BaseTool") or is_langchain(given, "BaseRetriever")
        if not (isinstance(given, Tool) or callable(given) or is_foreign):
            hint = (
                "Pass its as_tool()." if hasattr(given, "as_tool") else "Pass a Tool or a function."
            )
            hint = "Put it in handlers=." if hasattr(given, "wrap_tool") else hint
            raise DefinitionError(f"{given!r} is not a tool. {hint}")
        made = given if isinstance(given, Tool) else tool(given)
        if found.setdefault(made.name, made) is not made:
            raise DefinitionError(f"Two tools are named {made.name!r}. Give one another name=.")
    return found
