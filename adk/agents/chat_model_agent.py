"""The agent that lets a chat model call tools until it has an answer."""

import copy
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from typing_extensions import TypeForm

from adk.agents.agent import Agent, AgentWork, BuiltInAgent, Out_co
from adk.agents.answer import EXIT, final_answer_tool
from adk.agents.handler import Handler, ToolRequest, wrappers
from adk.agents.hooks import PHASES, Hook, hooks_of
from adk.agents.loop import Loop
from adk.agents.wrapping import Wrapper
from graphflow.base.language import Language, Languages, checked_language
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.models.chat_model import (
    NO_OPTIONS,
    ChatModel,
    ModelOptions,
    ModelRequest,
    checked_options,
)
from graphflow.models.structured_output import StructuredOutput
from graphflow.runtime.core.step import Step
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import FunctionWork
from graphflow.tools.tool import Tool, by_name
from graphflow.typecheck import signature_of, union
from graphflow.values.codec import Codec, codec_for

Instruction = str | Callable[[Context], str | Awaitable[str]]
AtTheLimit = Literal["raise", "return"]


class ChatModelAgent(BuiltInAgent[Out_co]):
    """Asks `model`, runs the tools that it calls, and asks again, until it answers.

    Args:
        instruction: Literal text, or a function of the Context that is called as the run starts.
        max_iterations: The most model calls in a run, retries aside.
        on_max_iterations: At that limit, raise MaxIterationsError or return the last text (None,
            if the output is typed).
        output_type: Any type that pydantic validates. The model gives it through a tool.
        max_output_retries: How often an answer that is not of that type goes back to the model.
        parallel_tools: Whether one reply's calls run side by side, or one after another.
        language: Of all that Graphflow itself says to the model, here and in agents beneath.
    """

    def __init__(
        self,
        *,
        model: ChatModel,
        name: str = "agent",
        description: str = "",
        instruction: Instruction = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        handlers: Iterable[Handler] = (),
        max_iterations: int = 20,
        on_max_iterations: AtTheLimit = "raise",
        output_type: TypeForm[Out_co] = str,  # type: ignore[assignment]
        max_output_retries: int = 2,
        output_key: str | None = None,
        options: ModelOptions = NO_OPTIONS,
        parallel_tools: bool = True,
        language: Language | None = None,
    ) -> None:
        super().__init__(name=name, description=description, output_key=output_key)
        if not (isinstance(tools, Iterable) and isinstance(handlers, Iterable)):
            odd = handlers if isinstance(tools, Iterable) else tools
            raise DefinitionError(f"tools= and handlers= each take a list, not {odd!r}.")
        handlers = list(handlers)
        _check(model, handlers, on_max_iterations)
        check_counts(max_iterations=max_iterations)
        check_counts(0, max_output_retries=max_output_retries)
        typed = output_type is not str
        answer = StructuredOutput.storable(output_type, "output_type") if typed else None
        added = [each for handler in handlers for each in handler.tools]
        added += [final_answer_tool(answer)] if answer else []
        may_be_none = typed and on_max_iterations == "return"
        setup = Setup(
            model=model,
            options=checked_options(options),
            tools=list(by_name([*tools, *added]).values()),
            hooks={phase: hooks_of(handlers, method) for phase, method in PHASES.items()},
            model_wrappers=wrappers(handlers, "wrap_model"),
            tool_wrappers=wrappers(handlers, "wrap_tool"),
            parallel_tools=parallel_tools,
            max_iterations=max_iterations,
            on_max_iterations=on_max_iterations,
            answer=answer,
            max_output_retries=max_output_retries,
            outputs=codec_for(union([output_type, None]) if may_be_none else output_type),
        )
        for handler in handlers if typed else ():
            handler._check_output_type(setup.outputs)
        self._may_exit = any(each.name == EXIT for each in setup.tools)
        self._work: _LoopWork = _LoopWork(
            self, setup, instruction, language and checked_language(language)
        )

    def _with_handoffs(self, tools: Sequence[Tool]) -> Self:
        """A copy that also has these tools, each of which ends it with text for its output."""
        agent, setup = copy.copy(self), self._work._setup
        agent._work = work = copy.copy(self._work)
        vars(work).pop("codec", None)
        work.output_type = union([work.output_type, str])
        work._setup = replace(
            setup,
            tools=list(by_name([*setup.tools, *tools]).values()),
            handoffs=frozenset(each.name for each in tools),
            outputs=work.codec,
        )
        return agent


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """An agent's options, in the form that its loop uses."""

    model: ChatModel
    options: ModelOptions
    tools: list[Tool]
    hooks: dict[str, dict[str, Hook]]
    model_wrappers: list[Wrapper[ModelRequest]]
    tool_wrappers: list[Wrapper[ToolRequest]]
    parallel_tools: bool
    max_iterations: int
    on_max_iterations: AtTheLimit
    answer: StructuredOutput[Any] | None
    max_output_retries: int
    outputs: Codec
    handoffs: frozenset[str] = frozenset()
    """The names of the tools that pass the turn on. Each is a stop reason too."""


class _LoopWork(AgentWork):
    container = True
    commit = "later"

    def __init__(
        self, agent: Agent[Any], setup: Setup, instruction: Instruction, language: Language | None
    ) -> None:
        super().__init__(agent)
        self._setup, self._language, self.output_type = setup, language, setup.outputs.declared
        self._instruction = instruction if isinstance(instruction, str) else _Instruct(instruction)

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        token = Languages.of_agent.set(self._language or Languages.of_agent.get())
        try:
            instruction = self._instruction
            if not isinstance(instruction, str):
                instruction = await instruction.text(step)
            return await Loop(self._setup, step, instruction, earlier).run(given)
        finally:
            Languages.of_agent.reset(token)


class _Instruct(FunctionWork):
    """Runs on every resume too, so a deploy can change the text. It sees the same session."""

    commit = "never"
    observed = False
    container = True
    strict = False

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn) or not signature_of(fn).parameters:
            raise DefinitionError(
                f"instruction= takes text or a function of the Context, not {fn!r}."
            )
        super().__init__(fn, "hook", context=True)

    async def text(self, parent: Step) -> str:
        step = parent.child(":instruction", self)
        if step.replay.started is None:
            step.keep_for_retry()
            step.mark_started(version=step.version)
        text = await step.execute(None)
        if not isinstance(text, str):
            raise InvalidValueError(f"The instruction function returned {text!r:.80}, not text.")
        return text


def _check(model: object, handlers: list[Handler], at_the_limit: str) -> None:
    if not isinstance(model, ChatModel):
        raise DefinitionError(f"model= takes a ChatModel, such as OpenAIChatModel, not {model!r}.")
    for handler in handlers:
        if not isinstance(handler, Handler):
            raise DefinitionError(
                f"handlers= takes Handler instances, not {handler!r}. Observers go in callbacks=."
            )
    if at_the_limit not in get_args(AtTheLimit):
        raise DefinitionError(f'on_max_iterations is "raise" or "return", not {at_the_limit!r}.')
