"""What all agents have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, TypedDict, Unpack, final

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from adk.agents.citations import leave_citations
from adk.agents.guard import Guard
from adk.agents.output import output_text
from adk.agents.rounds import MemberPrompt, keeping_rounds, stored_rounds, unmarked
from adk.errors import MaxDepthError
from adk.redactions import redacted_input
from adk.report import Report
from adk.turn_records import CUT_OFF_TEXT, MEMBER, record_said
from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError, UsageError
from graphflow.journal.address import escape, numbered
from graphflow.messages.history import History, as_messages
from graphflow.messages.message import Message
from graphflow.models.chat_model import Prompt
from graphflow.models.structured_output import StructuredOutput, TypedArguments
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import FunctionWork
from graphflow.runtime.user_code.pure import pure
from graphflow.runtime.works.cells import SESSION, UpdateWork
from graphflow.tools.tool import DelegatingTool, Tool, ToolOptions

Out_co = TypeVar("Out_co", covariant=True, default=str)

MAX_DEPTH = 20
"""How deep agents may be nested. Python's own limit on recursion is not much further."""

UNFINISHED = Phrase(
    "\n\n[The agent reached its limit before it had finished, so this answer is incomplete.]",
    "\n\n[该智能体在完成前已达到上限，因此这份答复并不完整。]",
)


class AgentOptions(TypedDict, total=False):
    """The options of `Agent`, for subclasses that pass them on."""

    name: str
    description: str
    output_key: str | None


class Agent(Component[Prompt, Out_co], Generic[Out_co]):
    """The base class of agents. Subclass it and implement `run`, which is a durable function.

    With `output_key`, the output is also put in the session, in its JSON form.
    """

    name: str = ""
    description: str = ""
    output_key: str | None = None
    is_named = True
    """Its name is its user's own: given as `name=`, set in their class, or that class's name."""
    _default_name = ""

    def __init__(
        self, *, name: str | None = None, description: str = "", output_key: str | None = None
    ) -> None:
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise DefinitionError(f"An agent's name= must be text, not {name!r}.")
        self.is_named = bool(name or self.name) or not self._default_name
        self.name = name or self.name or self._default_name or type(self).__name__
        self.description = description or self.description
        self.output_key = output_key or self.output_key

    @abstractmethod
    async def run(self, ctx: Context, messages: Sequence[Message]) -> Out_co:
        """Answer the messages. The return annotation says how the output is stored."""

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        input_type: Any = str,
        history: bool = False,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool that runs this agent on a request, after its caller's messages if `history`.

        Its one argument is `request`. With `input_type` it takes that type's fields, and the agent
        gets them as JSON.
        """
        name = self.__work__().name if name is None else name
        typed: TypedArguments[Any] | None = None
        if input_type is not str:
            typed = TypedArguments(name, StructuredOutput.storable(input_type, "input_type"))

        async def ask(ctx: Context, request: str) -> Any:
            if history:
                step = ctx.__guard__().step
                asked = Message.user(request, id=step.key[:16])
                return await delegate(ctx, self, [*_callers_history(step), asked])
            return await delegate(ctx, self, request)

        async def ask_typed(ctx: Context, /, **arguments: Any) -> Any:
            assert typed is not None
            return await ask(ctx, typed.to_text(arguments))

        ask.__annotations__["return"] = self.__work__().output_type
        ask_typed.__annotations__["return"] = self.__work__().output_type
        return DelegatingTool(
            self.__work__(),
            typed,
            fn=pure(ask_typed) if typed else pure(ask),
            name=name,
            description=self.description if description is None else description,
            **options,
        )

    def last_stop_reason(self, ctx: Context) -> str:
        """Why this agent ended when `ctx.call` last ran it, such as "completed" or "exit"."""
        caller = ctx.__guard__().step
        if (address := _last_address(caller, self)) is None:
            raise UsageError(f"Step {ctx.address!r} has not called {self!r}. Use ctx.call first.")
        return caller.run.cells.latest(_stop_reason_cell(address)) or "completed"

    def __work__(self) -> "AgentWork":
        return self._work

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @cached_property
    def _work(self) -> "AgentWork":
        return _CustomWork(self)


class BuiltInAgent(Agent[Out_co]):
    """An agent that brings its own work, and so never calls `run`."""

    @final
    async def run(self, ctx: Context, messages: Sequence[Message]) -> Out_co:
        """Answer the messages, as a child of `ctx`'s step. To start a run, use a Runner."""
        return await ctx.call(self, messages)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "run" in vars(cls):
            raise DefinitionError(
                f"{cls.__name__}.run would never be called. Subclass Agent, and call the "
                f"{cls.__bases__[0].__name__} from its run() with ctx.call."
            )


class AgentWork(Work[Prompt, Any]):
    """Turns an agent's input into messages, and stores its output key and its stop reason."""

    kind = "agent"
    input_type = Prompt
    may_exit = False
    """It is known to be able to end with the stop reason "exit"."""
    may_run_out = False
    """It was told to return at its limit of turns or rounds, though it has not finished."""
    last_members: frozenset[str] = frozenset()
    """The names of the members whose output and stop reason become its own."""
    member_names: frozenset[str] = frozenset()
    """The agents whose tool rounds its conversation keeps."""
    checks_replies = False
    """It has a guard of its own for what its members say."""
    input_guards: Sequence[Guard] = ()
    """The guards that check its input, or that of one of its members."""
    handoffs: frozenset[str] = frozenset()
    """The tools with which it hands over to another agent."""

    def __init__(self, agent: Agent[Any]) -> None:
        self.name, self._output_key = agent.name or type(agent).__name__, agent.output_key
        self.is_named, self.details = agent.is_named, {"description": agent.description}

    async def perform(self, step: Step, prompt: Prompt, /) -> Any:
        given = as_messages(prompt, id=step.key[:16])
        is_member = isinstance(prompt, MemberPrompt) or _is_placed(step)
        checked = given if is_member else unmarked(given)
        if step.parent is not None:
            _check_depth(step)
            checked = await redacted_input(step, checked)
        if checked is not given and checked != given:
            prompt = given = MemberPrompt(checked) if is_member else checked
        in_turn = is_member and is_in_turn(step)
        if in_turn and not step.replay.is_stored:
            record_said(step, MEMBER, ())
        if remote := step.run_elsewhere(self, prompt):
            return await remote
        step.defer_stop(self.container)
        earlier = History(step.run.conversation if step.parent is None else ())
        try:
            with keeping_rounds(step, given) if is_member else nullcontext():
                output = await self.answer(step, earlier, given)
        except BaseException:
            if in_turn:
                _record_cut_off_text(step)
            raise
        report = step.attached(Report)
        if self._output_key is not None and not (report and report.handed_over):
            entry = {self._output_key: to_jsonable_python(output)}
            await step.child(":output_key", UpdateWork(SESSION)).execute(lambda old: old | entry)
        if report is not None:
            record_stop_reason(step, report.stop_reason)
            leave_citations(step, report)
        return output

    @abstractmethod
    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        """Answer the conversation so far and the new messages, and attach a Report to the step."""


class _CustomWork(AgentWork):
    reruns = True

    def __init__(self, agent: Agent[Any]) -> None:
        super().__init__(agent)
        self._run = FunctionWork(agent.run, "agent", context=True)
        self.output_type, self.state_type = self._run.output_type, self._run.state_type
        self.deps_types, self.fn = self._run.deps_types, agent.run

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        output = self._run.value_of(await self._run.perform(step, [*earlier, *given]))
        if step.parent is None:
            said = output if isinstance(output, Message) else Message.assistant(output_text(output))
            step.attach(Report(messages=[*earlier, *given, said], own=[*given, said]))
        return output


def _callers_history(tool: Step) -> Sequence[Message]:
    """The messages of the agent whose model called the tool, before the reply that did so."""
    for above in tool.lineage():
        if (history := above.attached(History)) is not None:
            return history[:-1]
        if above.work.kind == "agent":
            break
    raise Abort(
        UsageError(
            f"The tool {tool.work.name!r} has history=True, but no ChatModelAgent has called it. "
            "Leave that out, or give the messages to the agent itself."
        )
    )


async def delegate(ctx: Context, agent: Agent[Any], request: Prompt) -> Any:
    """Run an agent for a model, which sees no stop reason and so is told of an unfinished text."""
    output = await ctx.call(agent, request)
    if agent.__work__().may_run_out and isinstance(output, str):
        ran_out = agent.last_stop_reason(ctx) in ("max_iterations", "max_rounds")
        return output + UNFINISHED() if ran_out else output
    return output


def last_rounds(ctx: Context, agent: Agent[Any]) -> list[Message]:
    """The agent's tool rounds when `ctx.call` last gave it a MemberPrompt, even if it failed."""
    caller = ctx.__guard__().step
    address = _last_address(caller, agent)
    return [] if address is None else stored_rounds(caller, address)


def _last_address(caller: Step, agent: Agent[Any]) -> str | None:
    count = caller.count(name := escape(agent.__work__().name))
    return f"{caller.address}/{numbered(name, count)}" if count else None


def is_in_turn(member: Step) -> bool:
    """Whether nothing but teams stand between a member and its run's conversation."""
    durability = member.run.durability
    if durability is None or durability.conversation_id is None or member.parent is None:
        return False
    works = (step.work for step in member.lineage() if step.work.kind == "agent" or not step.parent)
    return all(
        isinstance(team, AgentWork) and work.name in team.member_names
        for work, team in pairwise(works)
    )


def _record_cut_off_text(member: Step) -> None:
    """Keep the text that a member had streamed, if that was becoming the run's answer."""
    report, works = member.attached(Report), (step.work for step in member.lineage())
    is_held = any(isinstance(work, AgentWork) and work.checks_replies for work in works)
    if report and report.messages and not is_held and reports_stop_reason(member):
        last, said = report.messages[-1], {message.id for message in report.own}
        if last.finish_reason == "cancelled" and last.id not in said:
            record_said(member, CUT_OFF_TEXT, [replace(last, name=member.work.name)])


def _is_placed(agent: Step) -> bool:
    """Whether it is the root of a child run, and so may be a member of a team in the parent."""
    durability = agent.run.durability
    return agent.parent is None and durability is not None and durability.is_child


def reports_stop_reason(step: Step) -> bool:
    """Whether an agent's stop reason becomes the run's.

    Only then may it end with an incomplete output. Anywhere else that would pass for a whole one.
    """
    if (parent := step.parent) is None:
        return step.run.durability is not None and not step.run.durability.is_child
    is_last = isinstance(parent.work, AgentWork) and step.work.name in parent.work.last_members
    return is_last and reports_stop_reason(parent)


def _check_depth(step: Step) -> None:
    names: list[str] = []
    above: Step | None = step
    while above is not None:
        if above.work.kind == "agent":
            names.append(above.work.name)
        above = above.parent
    if len(names) > MAX_DEPTH:
        # As a tool's error, it would only make the model at every level try again.
        raise Abort(
            MaxDepthError(
                f"Agents are nested more than {MAX_DEPTH} deep (... > {' > '.join(names[3::-1])}). "
                "An agent that reaches itself through its tools or sub-agents needs a way to stop."
            )
        )


def record_stop_reason(step: Step, stop_reason: str) -> None:
    """Store an agent's stop reason for `last_stop_reason`. It commits with the step's result."""
    if step.parent is not None and stop_reason != "completed":
        step.write_cell(_stop_reason_cell(step.address), stop_reason)


def _stop_reason_cell(address: str) -> str:
    return f"{address}:stop_reason"
