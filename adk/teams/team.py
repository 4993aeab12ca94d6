"""What the teams have in common: each leads its members through a hub."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

from adk.agents.agent import AgentWork, BuiltInAgent, Out_co
from adk.agents.passed_on import AgentOptions
from adk.report import Report
from adk.teams.hub import MessageHub
from adk.teams.members import Members
from adk.teams.message import TeamMessage, spoken
from graphflow.journal.address import escape
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard


class Meeting:
    """One run of a team."""

    def __init__(self, ctx: Context, members: Members, history: Sequence[Message]) -> None:
        self.ctx, self.history = ctx, history
        self.hub = MessageHub(ctx, members.values(), history=history)
        self.said: list[TeamMessage] = []
        """What members have said to all, which is what the conversation keeps."""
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

    _members_beneath = ""
    """What stands between the team's address and its members' names."""

    def __init__(self, members: Members, output_type: Any, **options: Unpack[AgentOptions]) -> None:
        super().__init__(**options)
        self._members = members
        self._work = _TeamWork(self, output_type)

    @abstractmethod
    async def _lead(self, meeting: Meeting) -> Any:
        """Return the team's output. It runs again on each resume, as a durable function does."""


class _TeamWork(AgentWork):
    reruns = True

    def __init__(self, team: Team[Any], output_type: Any) -> None:
        super().__init__(team)
        self._team, self.output_type = team, output_type

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        caller = ReplayGuard(step)
        meeting = Meeting(new_context(caller), self._team._members, [*earlier, *given])
        try:
            return await caller.supervise(self._team._lead(meeting))
        finally:
            own = [*given, *map(spoken, meeting.said)]
            step.attach(Report(messages=[*earlier, *own], own=own, stop_reason=meeting.stop_reason))

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for name, member in self._team._members.items():
            yield self._team._members_beneath + escape(name), member.__work__()
