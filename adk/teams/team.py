"""What the teams have in common: each leads its members through a hub."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypedDict, Unpack, get_args

from adk.agents.agent import Agent, AgentWork, BuiltInAgent, Out_co
from adk.agents.chat_model_agent import AtTheLimit
from adk.agents.report import Report
from adk.errors import MaxIterationsError
from adk.teams.hub import MessageHub
from adk.teams.members import Members, known, members_of, output_type_of
from adk.teams.message import TeamMessage, spoken
from graphflow.errors import DefinitionError
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.runtime.address import escape
from graphflow.runtime.caller import Caller
from graphflow.runtime.context import Context
from graphflow.runtime.step import Step
from graphflow.runtime.tasks import resolved
from graphflow.runtime.work import Work

Until = Callable[[Sequence[TeamMessage]], object | Awaitable[object]]


class AgentOptions(TypedDict, total=False):
    """The options that every agent has."""

    name: str
    description: str
    output_key: str | None


class Meeting:
    """One run of a team."""

    def __init__(self, ctx: Context, members: Members, history: Sequence[Message]) -> None:
        self.ctx, self.history = ctx, history
        self.hub = MessageHub(ctx, members.values(), history=history)
        self.said: list[TeamMessage] = []
        """What members have said to all, which is what the conversation keeps."""
        self.sent_back: tuple[str, str] | None = None
        """A member who is to speak again, and what it is told."""
        self.stop_reason = "completed"

    def publish(self, *replies: TeamMessage) -> None:
        """Let everyone hear these replies."""
        self.said += replies
        self.hub.broadcast(*replies)

    async def hear(self, name: str) -> TeamMessage:
        """Let a member speak to all."""
        self.publish(reply := await self.hub.send(name))
        return reply

    def end_with(self, reply: TeamMessage) -> Any:
        """Make a member's output and stop reason the team's."""
        self.stop_reason = reply.stop_reason
        return reply.payload


class Team(BuiltInAgent[Out_co]):
    """An agent that is made of agents."""

    def __init__(self, members: Members, output_type: Any, **options: Unpack[AgentOptions]) -> None:
        super().__init__(**options)
        self._members = members
        self._work: _TeamWork = _TeamWork(self, output_type)

    @abstractmethod
    async def _lead(self, meeting: Meeting) -> Any:
        """Return the team's output. It runs again on each resume, as a durable function does."""


class _TeamWork(AgentWork):
    reruns = True
    prefix = ""
    """What stands between the team's address and its members' names."""

    def __init__(self, team: Team[Any], output_type: Any) -> None:
        super().__init__(team)
        self._team, self.output_type = team, output_type

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        caller = Caller(step)
        meeting = Meeting(Context(caller), self._team._members, [*earlier, *given])
        try:
            return await caller.supervise(self._team._lead(meeting))
        finally:
            own = [*given, *map(spoken, meeting.said)]
            step.report = Report(
                messages=[*earlier, *own], own=own, stop_reason=meeting.stop_reason
            )

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for name, member in self._team._members.items():
            yield self.prefix + escape(name), member.__work__()


class Rounds(Team[Any]):
    """A team that goes on until a condition holds, a member exits, or it reaches its limit."""

    def __init__(
        self,
        speakers: Members,
        others: Iterable[Agent[Any]],
        until: Until | None,
        max_rounds: int | None,
        on_max_rounds: AtTheLimit,
        output_from: str | None,
        options: AgentOptions,
    ) -> None:
        members = members_of([*speakers.values(), *others])
        super().__init__(members, output_type_of(speakers.values()), **options)
        if not (until is None or callable(until)):
            raise DefinitionError(f"until= takes a function of the messages so far, not {until!r}.")
        if max_rounds is not None:
            check_limit("max_rounds", max_rounds)
        elif until is None and not any(each._may_exit for each in speakers.values()):
            raise DefinitionError(
                f"{self.name!r} would never end. Give it max_rounds= or until=, or give one of "
                "its agents adk.exit_tool."
            )
        if on_max_rounds not in get_args(AtTheLimit):
            raise DefinitionError(f'on_max_rounds is "raise" or "return", not {on_max_rounds!r}.')
        self._speakers, self._until = speakers, until
        self._max_rounds, self._on_max_rounds = max_rounds, on_max_rounds
        self._output_from = output_from and known(speakers, output_from, DefinitionError)

    @abstractmethod
    async def _round(self, meeting: Meeting, standing: list[TeamMessage]) -> list[TeamMessage]:
        """Hold one round, and return those of its replies that stand."""

    async def _lead(self, meeting: Meeting) -> Any:
        standing: list[TeamMessage] = []
        rounds = 0
        while rounds != self._max_rounds:
            rounds += 1
            if replies := await self._round(meeting, standing):
                standing += replies
                if replies[-1].stop_reason == "exit" or await self._is_over(meeting, standing):
                    return self._output(standing)
        if self._on_max_rounds == "raise" or not standing:
            what = "had not finished" if standing else "had every reply vetoed"
            raise MaxIterationsError(
                f"{self.name!r} {what} after {rounds} rounds. Raise max_rounds, and resume the run."
            )
        meeting.stop_reason = "max_rounds"
        return self._output(standing)

    async def _is_over(self, meeting: Meeting, standing: list[TeamMessage]) -> bool:
        async def decide(until: Until) -> bool:
            return bool(await resolved(until(tuple(standing))))

        return self._until is not None and await meeting.ctx.step("until", decide, self._until)

    def _output(self, standing: list[TeamMessage]) -> Any:
        chosen = [each for each in standing if each.sender == self._output_from]
        return (chosen or standing)[-1].payload


def check_limit(option: str, limit: object) -> None:
    """Refuse a limit that could never be reached."""
    if not isinstance(limit, int) or limit < 1:
        raise DefinitionError(f"{option}= must be a whole number of at least 1, not {limit!r}.")
