"""A model that directs other agents."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from typing_extensions import TypeForm

from adk.agents.agent import Agent, Out_co, delegate, is_in_turn, last_rounds
from adk.agents.chat_model_agent import ChatModelAgent, ChatOptions, Instruction, LoopWork
from adk.agents.handlers.handler import Handler
from adk.agents.lasting import nearest_agent
from adk.agents.output import output_text
from adk.agents.rounds import MemberPrompt, without_endings
from adk.redactions import REDACTIONS, redacted
from adk.report import Report
from adk.teams.members import describe_member, members_of, tool_name
from adk.teams.message import history_of
from adk.teams.team import GUARDRAIL
from adk.turn_records import MESSAGES_CODEC, REQUEST, is_whole_turn, record_said
from graphflow.base.language import Phrase
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.messages.private import kept_for, private_to
from graphflow.models.chat_model import ChatModel
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.scope import Cell
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.tool import DelegatingTool, Tool

YOU_LEAD = Phrase(
    "You lead a team, whose members you call as tools. A member sees only the request that you "
    "write, so make it complete. Check what comes back, and then give the answer yourself.",
    "你带领一个团队，可以像调用工具一样调用各位成员。成员只能看到你写的请求，因此请求必须完整。"
    "请核对返回的结果，然后亲自给出答案。",
)


@dataclass(frozen=True, slots=True)
class _Past:
    """The members' private messages from before this run of the supervisor."""

    messages: list[Message]


class _SupervisorWork(LoopWork):
    """Keeps the members' private messages from the loop, and adds the new ones to its Report."""

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        step.attach(past := _Past([said for said in (*earlier, *given) if private_to(said)]))
        try:
            return await super().answer(step, History(_own(earlier)), _own(given))
        finally:
            if (report := step.attached(Report)) is not None:
                calls = step.run.cells.latest(_calls_cell(step)).values()
                own = _with_calls(report.own, calls, step)
                private = [*past.messages, *filter(private_to, own)]
                step.attach(replace(report, own=own, private=private))


class Supervisor(ChatModelAgent[Out_co]):
    """A ChatModelAgent whose tools are agents, and which otherwise takes the same options.

    Each answer or failure comes back to it, and agents that it calls together run side by side.
    Each agent remembers its earlier requests, tool rounds and answers.
    """

    _default_name = "supervisor"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        model: ChatModel,
        instruction: Instruction = "",
        tools: Iterable[Tool | Callable[..., Any]] = (),
        handlers: Iterable[Handler] = (),
        output_type: TypeForm[Out_co] = str,  # type: ignore[assignment]
        **options: Unpack[ChatOptions],
    ) -> None:
        members = members_of(agents)
        team = [
            _member_tool(agent, tool_name(member), describe_member(members, member))
            for member, agent in members.items()
        ]
        super().__init__(
            model=model,
            instruction=instruction or _default_instruction,
            tools=[*team, *tools],
            handlers=handlers,
            output_type=output_type,
            **options,
        )
        self._work.member_names = frozenset(members)

    def _work_class(self) -> type[LoopWork]:
        return _SupervisorWork


def _member_tool(agent: Agent[Any], name: str, description: str) -> Tool:
    async def ask(ctx: Context, request: str) -> Any:
        durability = ctx.__guard__().step.run.durability
        if durability is not None and durability.began_in_format_1:
            return await delegate(ctx, agent, request)  # Its stored steps were given only that.
        return await _MemberCall(ctx, agent, request).run()

    ask.__annotations__["return"] = agent.__work__().output_type
    return DelegatingTool(agent.__work__(), fn=pure(ask), name=name, description=description)


class _MemberCall:
    """One request to a member, which the member remembers with its tool rounds and its answer.

    A finished call is not entered again on a replay, so it leaves those messages in a cell.
    """

    def __init__(self, ctx: Context, agent: Agent[Any], request: str) -> None:
        self._ctx, self._agent, self._name = ctx, agent, agent.__work__().name
        self._step = ctx.__guard__().step
        self._supervisor = nearest_agent(self._step)
        self._cell = Cell(_calls_cell(self._supervisor), None)
        self._request = Message.user(request, id=self._step.key[:16])

    async def run(self) -> Any:
        ctx, agent, request = self._ctx, self._agent, self._request
        prompt = MemberPrompt([*self._remembered(), request], request.text)
        self._record(REQUEST, request)
        try:
            output = await delegate(ctx, agent, prompt)
        except Abort:
            raise
        except BaseException:
            if last_rounds(ctx, agent):  # Its tools have run, whether or not it goes on later.
                self._remember()
            raise
        # A guardrail does not check what its agent remembers, so a refused request must not stay.
        if last_rounds(ctx, agent) or agent.last_stop_reason(ctx) != GUARDRAIL:
            answer = Message.assistant(output_text(output), id=f"{request.id}-end")
            self._record(":answer", answer)
            self._remember(answer)
        return output

    def _remembered(self) -> Iterable[Message]:
        past, calls = self._supervisor.attached(_Past), self._ctx.__guard__().snapshot(self._cell)
        new = (said for call in calls.values() for said in _messages_of(call, self._step))
        return history_of(self._name, [*(past.messages if past else ()), *new])

    def _remember(self, *answer: Message) -> None:
        step, cells = self._step, self._step.run.cells
        rounds = without_endings(last_rounds(self._ctx, self._agent), frozenset())
        said = [*redacted([self._request], cells.latest(REDACTIONS)), *rounds, *answer]
        messages = [kept_for(message, self._name) for message in said]
        history = next(filter(None, (above.attached(History) for above in step.lineage())))
        call = {"reply": history[-1].id, "messages": MESSAGES_CODEC.dump(messages, "the messages")}
        step.write_cell(self._cell.key, cells.latest(self._cell.key) | {step.address: call})

    def _record(self, name: str, message: Message) -> None:
        """Put a message in the turn, in case the run never completes."""
        if is_whole_turn(self._supervisor) or is_in_turn(self._supervisor):
            record_said(self._step, name, [kept_for(message, self._name)])


def _calls_cell(supervisor: Step) -> str:
    return f"{supervisor.address}:calls"


def _messages_of(call: dict[str, Any], reader: Step) -> list[Message]:
    messages: list[Message] = load(MESSAGES_CODEC, call["messages"], reader.address)
    return messages


def _own(messages: Iterable[Message]) -> list[Message]:
    return [message for message in messages if not private_to(message)]


def _with_calls(own: Sequence[Message], calls: Iterable[Any], supervisor: Step) -> list[Message]:
    """Put each call's messages after the round that made it, so that a rewind drops both."""
    by_reply: dict[str, list[Message]] = {}
    for call in calls:
        by_reply.setdefault(call["reply"], []).extend(_messages_of(call, supervisor))
    messages: list[Message] = []
    due: list[Message] = []
    for message in own:
        if message.role != "tool":
            messages += due
            due = by_reply.pop(message.id, [])
        messages.append(message)
    return [*messages, *due, *(said for rest in by_reply.values() for said in rest)]


async def _default_instruction(ctx: object) -> str:
    return YOU_LEAD()
