"""What the teams have in common: each coordinates its members through a MessageHub."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Unpack

from adk.agents.agent import Agent, AgentOptions, AgentWork, BuiltInAgent, Out_co
from adk.report import Report
from adk.teams.hub import MessageHub
from adk.teams.members import Members
from adk.teams.message import TeamMessage, to_message
from graphflow.journal.address import escape
from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard


class _TeamHub(MessageHub):
    def _input_of(self, name: str) -> object:
        """Return None, since a team's members need no digest of what they have heard.

        A team sends only its own input, stored replies, and its configuration.
        """
        return None


class TeamRun:
    """One run of a team."""

    def __init__(self, ctx: Context, members: Members, history: Sequence[Message]) -> None:
        self.ctx, self.history = ctx, history
        self.hub: MessageHub = _TeamHub(ctx, members.values(), history=history)
        self.published: list[TeamMessage] = []
        """The replies that all members have been given. The conversation keeps only these."""
        self.stop_reason = "completed"

    def publish(self, *replies: TeamMessage) -> None:
        """Give these replies to every member."""
        self.published += replies
        self.hub.broadcast(*replies)

    async def ask_and_publish(self, name: str) -> TeamMessage:
        """Ask a member, and give its reply to every member."""
        self.publish(reply := await self.hub.send(name))
        return reply

    def set_stop_reason(self, stop_reason: str) -> None:
        """Say why the team ends, if it has not simply completed."""
        self.stop_reason = stop_reason

    def end_with(self, reply: TeamMessage) -> Any:
        """Make a member's output and stop reason the team's."""
        self.stop_reason = reply.stop_reason
        return reply.payload


class Team(BuiltInAgent[Out_co]):
    """An agent that is made of agents.

    Args:
        may_exit: A member's call of `exit_tool` may become the team's own stop reason.
        member_prefix: What comes between the team's address and a member's name.
    """

    def __init__(
        self,
        members: Members,
        output_type: Any,
        *,
        may_exit: bool = False,
        member_prefix: str = "",
        **options: Unpack[AgentOptions],
    ) -> None:
        super().__init__(**options)
        self._members = members
        self._work = _TeamWork(
            self, members, self._coordinate, output_type, may_exit, member_prefix
        )

    @abstractmethod
    async def _coordinate(self, team_run: TeamRun) -> Any:
        """Return the team's output. It runs again on each resume, as a durable function does."""


class _TeamWork(AgentWork):
    reruns = True

    def __init__(
        self,
        team: Agent[Any],
        members: Members,
        coordinate: Callable[[TeamRun], Awaitable[Any]],
        output_type: Any,
        may_exit: bool,
        member_prefix: str,
    ) -> None:
        super().__init__(team)
        self._members, self._coordinate, self._member_prefix = members, coordinate, member_prefix
        self.output_type, self.may_exit = output_type, may_exit

    async def answer(self, step: Step, earlier: History, given: list[Message]) -> Any:
        guard = ReplayGuard(step)
        team_run = TeamRun(new_context(guard), self._members, [*earlier, *given])
        try:
            return await guard.supervise(self._coordinate(team_run))
        finally:
            own = [*given, *map(to_message, team_run.published)]
            step.attach(
                Report(messages=[*earlier, *own], own=own, stop_reason=team_run.stop_reason)
            )

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for name, member in self._members.items():
            yield self._member_prefix + escape(name), member.__work__()
