"""Handlers: hooks into a ChatModelAgent's loop."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from adk.agents.state import AgentState
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.user_code.context import Context
from graphflow.tools.tool import Tool
from graphflow.values.codec import Codec

_LOOKS_LIKE_A_HOOK = re.compile(r"(before|after|wrap)_(agent|model|tool)\w*")


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """One call of a tool. A handler changes it with `dataclasses.replace`."""

    name: str
    arguments: Mapping[str, Any]
    _: KW_ONLY
    call_id: str
    tool: Tool | None = field(default=None, repr=False, compare=False)
    """The tool that the model called. None if it is not on offer, or the call is garbled."""
    data: MutableMapping[str, Any] = field(repr=False, compare=False)
    """The handlers' data for this run: the same mapping as `state.data`."""


ModelCall = Callable[[ModelRequest], Awaitable[Message]]
ToolInvocation = Callable[[ToolRequest], Awaitable[Message]]


class Handler:
    """Override the hooks you need. Runs share a handler, so keep a run's data in `state.data`."""

    tools: Sequence[Tool] = ()
    """Tools that the handler adds to its agent's."""
    encloses: ClassVar[tuple[type["Handler"], ...]] = ()
    """Kinds of handler that this one's wrappers go around, even if they are listed before it."""
    holds_replies: bool = False
    """Stream nothing of a reply until the `wrap_model` hooks have returned it."""

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        """Runs once, before the first model call."""

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        """Runs before each model call."""

    async def wrap_model(self, ctx: Context, request: ModelRequest, call: ModelCall) -> Message:
        """Return the model's reply. `await call(request)` asks it, and reads it to the end."""
        return await call(request)

    async def after_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        """Runs after each reply. The last message then decides which tools are called."""

    async def wrap_tool(self, ctx: Context, request: ToolRequest, call: ToolInvocation) -> object:
        """Return the tool's result: the message from `await call(request)`, or any value."""
        return await call(request)

    async def after_agent(self, ctx: Context, state: AgentState) -> None:
        """Runs once the agent has its output."""

    def _check_output_type(self, outputs: Codec) -> None:
        """Raise DefinitionError if the handler cannot serve an agent with this typed output."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hooks = list(filter(_LOOKS_LIKE_A_HOOK.fullmatch, vars(Handler)))
        for name in filter(_LOOKS_LIKE_A_HOOK.fullmatch, vars(cls)):
            if name not in hooks:
                raise DefinitionError(
                    f"{cls.__name__}.{name} would never be called. The hooks: {', '.join(hooks)}."
                )


def overriding(handlers: Iterable[Handler], hook: str) -> list[Handler]:
    """The handlers that have this hook. The others cost a run nothing."""
    default = getattr(Handler, hook)
    return [each for each in handlers if getattr(getattr(each, hook), "__func__", None) != default]


def wrappers(handlers: Iterable[Handler], hook: str) -> list[Any]:
    """The handlers' wrapping methods, the outermost first."""
    ordered: list[Handler] = []
    for handler in overriding(handlers, hook):
        enclosed = (at for at, other in enumerate(ordered) if isinstance(other, handler.encloses))
        ordered.insert(next(enclosed, len(ordered)), handler)
    return [getattr(handler, hook) for handler in ordered]
