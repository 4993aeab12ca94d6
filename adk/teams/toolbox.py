"""A model chooses one tool, and the caller gets that tool's own output."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from adk.agents.chat_model_agent import ChatModelAgent, Instruction
from adk.agents.handler import Handler, overriding
from adk.agents.state import AgentState
from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.messages.text import to_model_text
from graphflow.models.chat_model import ChatModel, ModelOptions, Prompt
from graphflow.models.errors import InvalidOutputError
from graphflow.runtime.user_code.context import Context
from graphflow.tools.errors import ToolError
from graphflow.tools.results import find_tool
from graphflow.tools.tool import Tool, by_name

CALL_ONE = Phrase("Answer by calling one of the tools.", "请通过调用其中一个工具来回答。")

_CHOICE = TypeAdapter(tuple[str, dict[str, Any]])


class ToolOutcome(NamedTuple):
    """The tool that a Toolbox ran, and what it returned."""

    name: str
    output: Any


class Toolbox:
    """Tools for a durable function. The model only chooses one, and never sees its result.

    Args:
        name: That of the step in which the model chooses.
        handlers: For the model's calls, such as Retry.
        max_output_retries: How often a reply with no valid call goes back to the model.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]],
        *,
        model: ChatModel,
        name: str = "toolbox",
        instruction: Instruction = "",
        handlers: Iterable[Handler] = (),
        max_output_retries: int = 2,
    ) -> None:
        check_counts(0, max_output_retries=max_output_retries)
        self._tools, handlers = by_name(tools), list(handlers)
        if not self._tools:
            raise DefinitionError("A Toolbox needs at least one tool.")
        self._picker = ChatModelAgent(
            name=name,
            model=model,
            instruction=instruction,
            tools=self._tools.values(),
            handlers=[*handlers, _Pick(self._tools, max_output_retries)],
            max_iterations=max_output_retries + 1,
            options=ModelOptions(tool_choice="required"),
        )
        for handler in overriding(handlers, "wrap_tool"):
            raise DefinitionError(
                f"{type(handler).__name__}.wrap_tool would not see the call, which a Toolbox makes "
                "itself. Put the check in the tool, or use a ChatModelAgent."
            )

    async def pick_and_run(self, ctx: Context, prompt: Prompt) -> ToolOutcome:
        """Run the one tool that the model calls for this prompt. Raises StepError."""
        said = await ctx.call(self._picker, prompt)
        try:
            name, arguments = _CHOICE.validate_json(said)
        except ValidationError:
            raise InvalidOutputError(
                f"A handler ended {self._picker.name!r} with {said!r:.200}, so no tool has run."
            ) from None
        return ToolOutcome(name, await ctx.call(self._tools[name], arguments))


class _Pick(Handler):
    """Ends the agent at its first valid call. The agent answers the invalid ones as ever."""

    def __init__(self, tools: Mapping[str, Tool], max_output_retries: int) -> None:
        self._tools, self._max_output_retries = tools, max_output_retries

    async def after_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        reply, problem = state.messages[-1], "it called no tool."
        for call in reply.tool_calls:
            try:
                find_tool(self._tools, call).__work__()._validate(call.arguments)
            except ToolError as error:
                problem = str(error)
            else:
                choice = to_model_text([call.name, call.arguments])
                # As the call's result, the choice is not streamed to the user as an answer.
                state.messages += [Message.tool(choice, tool_call_id=call.id)]
                return state.finish(choice, stop_reason="completed")
        tries = state.data.get("toolbox_tries", 0) + 1
        if tries > self._max_output_retries:
            raise InvalidOutputError(
                f"The Toolbox's model made no valid call in {tries} tries. Raise "
                f"max_output_retries, or describe the tools more clearly. The last: {problem}"
            )
        state.data["toolbox_tries"] = tries
        if not reply.tool_calls:
            state.messages += [Message.user(CALL_ONE())]
        return None
