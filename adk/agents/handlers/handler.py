"""Handlers: hooks into a ChatModelAgent's loop."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from adk.agents.handlers.data import HandlerData, MessageCache
from adk.agents.handlers.state import AgentState
from graphflow.errors import DefinitionError, UnstorableValueError, UsageError
from graphflow.journal.address import escape, leaf_of, numbered
from graphflow.messages.message import Message
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.user_code.context import Context
from graphflow.tools.tool import Tool
from graphflow.values.codec import Codec
from graphflow.values.fast import quick_init

_LOOKS_LIKE_A_HOOK = re.compile(r"(before|after|wrap)_(agent|model|tool|child_model)\w*")


@quick_init
@dataclass(frozen=True, slots=True)
class ToolRequest:
    """One call of a tool. A handler changes it with `dataclasses.replace`."""

    name: str
    arguments: Mapping[str, Any]
    _: KW_ONLY
    call_id: str
    tool: Tool | None = field(default=None, repr=False, compare=False)
    """The tool that was called. None if it is not in `state.tools`, or the call is malformed."""
    data: MutableMapping[str, Any] = field(repr=False, compare=False)
    """The handlers' data for this run: the same mapping as `state.data`."""

    def __step_input__(self) -> object:
        return self.name, self.arguments  # Calls that run side by side change `data` meanwhile.

    @property
    def cache(self) -> MessageCache:
        """Messages that handlers keep for the rest of the run."""
        if not isinstance(self.data, HandlerData):
            raise UsageError("This request has no cache, since its data= is not an agent's own.")
        return self.data.cache


ModelCall = Callable[[ModelRequest], Awaitable[Message]]
"""The `call` of `wrap_model`: runs the inner hooks and the model, and returns the whole reply."""
ToolInvocation = Callable[[ToolRequest], Awaitable[Message]]
"""The `call` of `wrap_tool`: runs the inner hooks and the tool, and returns the result."""


class OutputType:
    """An agent's `output_type`, as `Handler.check_output_type` gets it."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    @property
    def declared(self) -> Any:
        """The type itself. It is `str` unless the agent was given another."""
        return self._codec.declared

    def check(self, value: object, name: str) -> None:
        """Raise DefinitionError unless the agent can end with `value`, which is called `name`."""
        try:
            self._codec.dump(value, name)
        except UnstorableValueError as error:
            raise DefinitionError(f"{error} It has to be of the agent's output_type.") from None


class Handler:
    """Override the hooks you need. Runs share a handler, so keep a run's data in `state.data`."""

    tools: Sequence[Tool] = ()
    """Tools that the handler adds to its agent's."""
    encloses: ClassVar[tuple[type["Handler"], ...]] = ()
    """Handler classes whose `wrap_` hooks run inside this one's, wherever they are listed."""
    holds_replies: bool = False
    """Stream no reply until the `wrap_model` hooks have returned it, and none of a child's."""
    estimates_tokens: bool = False
    """Have the agent count `state.unreported_tokens`."""
    counts_spending: bool = False
    """Have the agent count what each model uses, for `state.spending`."""
    holds_input: bool = False
    """Keep the input out of an unfinished turn until the `before_agent` hooks have returned."""

    def __step_input__(self) -> None:
        """A handler is configuration, even if it is a dataclass."""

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

    async def before_child_model(self, ctx: Context, state: AgentState, child: AgentState) -> None:
        """Runs before each model call of an agent beneath this one's tools, at any depth.

        Of `state`, only changes to `data` are kept. A ToolError fails the child, and any other
        exception fails this agent too.
        """

    async def after_child_model(self, ctx: Context, state: AgentState, child: AgentState) -> None:
        """Runs after each reply of such an agent, before its tools."""

    async def after_agent(self, ctx: Context, state: AgentState) -> None:
        """Runs once the agent has its output."""

    def check_output_type(self, output_type: OutputType) -> None:
        """Runs when an agent is created. Raise DefinitionError to refuse its output type."""

    def data_key(self, ctx: Context) -> str:
        """A key for `state.data` that no other handler of the agent has.

        It is the class's name, numbered if the agent has several, as in "Budget" and "Budget#2".
        """
        keys = ctx.option(DataKeys)
        if key := keys and keys.get(self):
            return key
        # Another handler is calling this one's hooks. A state hook's step bears that one's name.
        in_state_hook = ctx.__guard__().step.work.kind == "hook"
        return leaf_of(ctx.address) if in_state_hook else escape(type(self).__name__)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hooks = list(filter(_LOOKS_LIKE_A_HOOK.fullmatch, vars(Handler)))
        for name in filter(_LOOKS_LIKE_A_HOOK.fullmatch, vars(cls)):
            if name not in hooks:
                raise DefinitionError(
                    f"{cls.__name__}.{name} would never be called. The hooks: {', '.join(hooks)}."
                )


class DataKeys:
    """The data keys of one agent's handlers. Its steps inherit this as a call option."""

    def __init__(self, handlers: Sequence[Handler]) -> None:
        listings = Counter(map(id, handlers))
        # An instance that is listed twice needs two keys, which its hooks' steps provide.
        self._keys = {
            id(handler): name
            for name, handler in by_stored_name(handlers).items()
            if listings[id(handler)] == 1
        }

    def get(self, handler: Handler) -> str | None:
        """The handler's key, if it is listed exactly once."""
        return self._keys.get(id(handler))


def checked_handlers(handlers: Iterable[Handler]) -> list[Handler]:
    """Refuse a `handlers=` that is not a list of handlers."""
    if not isinstance(handlers, Iterable):
        raise DefinitionError(f"handlers= takes a list, not {handlers!r}.")
    listed = list(handlers)
    for handler in listed:
        if not isinstance(handler, Handler):
            raise DefinitionError(
                f"handlers= takes Handler instances, not {handler!r}. Callbacks go in callbacks=."
            )
    return listed


def by_stored_name(handlers: Iterable[Handler]) -> dict[str, Handler]:
    """Handlers by their numbered class names. So renaming a handler's class changes addresses."""
    seen: Counter[str] = Counter()
    named = {}
    for handler in handlers:
        name = escape(type(handler).__name__)
        seen[name] += 1
        named[numbered(name, seen[name])] = handler
    return named


def overriding(handlers: Iterable[Handler], hook: str) -> list[Handler]:
    """The handlers that override this hook. The others are never called, and so cost nothing."""
    default = getattr(Handler, hook)
    return [
        handler
        for handler in handlers
        if getattr(getattr(handler, hook), "__func__", None) != default
    ]
