"""The agent that lets a chat model call tools until it has an answer."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

from typing_extensions import TypeForm

from adk.agents.agent import Agent, AgentOptions, AgentWork, BuiltInAgent, Out_co
from adk.agents.guard import Guard
from adk.agents.handlers.children import watchers_of
from adk.agents.handlers.handler import DataKeys, Handler, OutputType, checked_handlers
from adk.agents.handlers.hooks import PHASES, hooks_of, wrappers_of
from adk.agents.loop import AtTheLimit, Loop, LoopConfig
from adk.agents.output import EXIT
from adk.agents.request_prefix import RequestPrefix
from adk.agents.tool_step import TOOL_RUN
from graphflow.base.language import Language, Languages, checked_language
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.journal.address import escape
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.models.answer_tool import AnswerTool
from graphflow.models.chat_model import (
    NO_OPTIONS,
    ChatModel,
    ModelOptions,
    checked_options,
)
from graphflow.models.hosted_tools import HostedTool, split_hosted_tools
from graphflow.models.structured_output import StructuredOutput
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import FunctionWork
from graphflow.tools.tool import AnyTool, DelegatingTool, Tool, tools_by_name
from graphflow.typecheck import signature_of, union
from graphflow.values.codec import codec_for

Instruction = str | Callable[[Context], str | Awaitable[str]]


class ChatOptions(AgentOptions, total=False):
    """The options of `ChatModelAgent` that its subclasses pass on unchanged."""

    max_iterations: int
    on_max_iterations: AtTheLimit
    max_output_retries: int
    options: ModelOptions
    parallel_tools: bool
    language: Language | None


class ChatModelAgent(BuiltInAgent[Out_co]):
    """Asks `model`, runs the tools that it calls, and asks again, until it answers.

    Args:
        instruction: Literal text, or a function of the Context that is called as the run starts.
        tools: Functions and Tools, and hosted tools such as WebSearch(), which the vendor runs.
        max_iterations: The most model calls in a run, not counting retries.
        on_max_iterations: At that limit, raise MaxIterationsError or return the last text (None,
            if the output is typed).
        output_type: Any type that pydantic validates.
        max_output_retries: How often an answer that is not of that type goes back to the model.
        parallel_tools: Whether one reply's calls run side by side, or one after another.
        language: The language of Graphflow's own texts for the model, also in child agents.
    """

    _default_name = "agent"

    def __init__(
        self,
        *,
        model: ChatModel,
        name: str | None = None,
        description: str = "",
        instruction: Instruction = "",
        tools: Iterable[AnyTool | HostedTool] = (),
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
        self.name = ""  # Stored runs are named by `name=` alone, never by a subclass's attribute.
        super().__init__(name=name, description=description, output_key=output_key)
        if not isinstance(tools, Iterable):
            raise DefinitionError(f"tools= takes a list, not {tools!r}.")
        own_tools, hosted = split_hosted_tools(tools)
        if hosted:
            options = checked_options(options) | ModelOptions(hosted_tools=hosted)
        handlers = checked_handlers(handlers)
        _check(model, on_max_iterations)
        check_counts(max_iterations=max_iterations)
        check_counts(0, max_output_retries=max_output_retries)
        typed = output_type is not str
        answer = (
            AnswerTool(StructuredOutput.storable(output_type, "output_type")) if typed else None
        )
        added = [tool for handler in handlers for tool in handler.tools]
        added += [answer] if answer else []
        may_be_none = typed and on_max_iterations == "return"
        config = LoopConfig(
            model=model,
            options=checked_options(options),
            tools=list(tools_by_name([*own_tools, *added]).values()),
            hooks={phase: hooks_of(handlers, method) for phase, method in PHASES.items()},
            data_keys=DataKeys(handlers) if handlers else None,
            watchers=watchers_of(handlers),
            holds_input=any(handler.holds_input for handler in handlers),
            holds_replies=any(handler.holds_replies for handler in handlers),
            estimates_tokens=any(handler.estimates_tokens for handler in handlers),
            counts_spending=any(handler.counts_spending for handler in handlers),
            input_guards=[h for h in handlers if isinstance(h, Guard) and h.holds_input],
            model_wrappers=wrappers_of(handlers, "wrap_model"),
            tool_wrappers=wrappers_of(handlers, "wrap_tool"),
            parallel_tools=parallel_tools,
            max_iterations=max_iterations,
            on_max_iterations=on_max_iterations,
            answer=answer,
            max_output_retries=max_output_retries,
            output_codec=codec_for(union([output_type, None]) if may_be_none else output_type),
        )
        for handler in handlers:
            handler.check_output_type(OutputType(config.output_codec))
        self._work = self._work_class()(
            self,
            config,
            instruction if isinstance(instruction, str) else _InstructionWork(instruction),
            language and checked_language(language),
        )

    def _work_class(self) -> "type[LoopWork]":
        return LoopWork


class LoopWork(AgentWork):
    """The work of a ChatModelAgent."""

    container = True
    commit = "later"

    def __init__(
        self,
        agent: Agent[Any],
        config: LoopConfig,
        instruction: "str | _InstructionWork",
        language: Language | None,
    ) -> None:
        super().__init__(agent)
        self.config, self._instruction, self._language = config, instruction, language
        self.output_type, self.holds_input = config.output_codec.declared, config.holds_input
        self._prefix = RequestPrefix(
            instruction if isinstance(instruction, str) else "", config.tools
        )
        self.helpers = tuple(tool.__work__() for tool in config.tools)
        self.deps_types = () if isinstance(instruction, str) else instruction.deps_types
        self.input_guards, self.handoffs = config.input_guards, config.handoffs
        self.may_exit = any(tool.name == EXIT for tool in config.tools)
        self.may_run_out = config.on_max_iterations == "return"

    def with_handoffs(self, agent: Agent[Any], tools: Sequence[Tool]) -> "LoopWork":
        """A work for `agent` that also has these tools. Each ends it, with a note as its output."""
        config = replace(
            self.config,
            tools=list(tools_by_name([*self.config.tools, *tools]).values()),
            handoffs=frozenset(tool.name for tool in tools),
            output_codec=codec_for(union([self.output_type, str])),
        )
        work = type(self)(agent, config, self._instruction, self._language)
        work.member_names = self.member_names
        return work

    def callees(self) -> Iterator[tuple[str, str, Work[Any, Any]]]:
        for tool in self.config.tools:
            if isinstance(tool, DelegatingTool):
                address = f"tools/{tool.name}/{TOOL_RUN}/{escape(tool.callee.name)}"
                yield tool.name, address, tool.callee

    def definition(self) -> object:
        config, instruction = self.config, self._instruction
        return [
            super().definition(),
            instruction if isinstance(instruction, str) else instruction.definition(),
            config.model.__work__().definition(),
            [tool.name for tool in config.tools],
        ]

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        token = Languages.of_agent.set(self._language or Languages.of_agent.get())
        try:
            prefix = self._prefix
            if not isinstance(self._instruction, str):
                prefix = RequestPrefix(await self._instruction.text(step), self.config.tools)
            return await Loop(self.config, step, prefix, earlier).run(given)
        finally:
            Languages.of_agent.reset(token)


class _InstructionWork(FunctionWork):
    """Calls an instruction function, and again on each resume, so that a deploy can change it.

    The result is not stored. Only the start is, so that every call sees the same session.
    """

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


def _check(model: object, at_the_limit: str) -> None:
    if not isinstance(model, ChatModel):
        raise DefinitionError(f"model= takes a ChatModel, such as OpenAIChatModel, not {model!r}.")
    if at_the_limit not in get_args(AtTheLimit):
        raise DefinitionError(f'on_max_iterations is "raise" or "return", not {at_the_limit!r}.')
