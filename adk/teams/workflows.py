"""Agents in a fixed order: one after another, side by side, or round after round."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Unpack

from adk.agents.agent import Agent
from adk.agents.chat_model_agent import AtTheLimit
from adk.agents.passed_on import AgentOptions
from adk.teams.members import Members, known, members_of, output_type_of
from adk.teams.message import TeamMessage
from adk.teams.rounds import Rounds, Until
from adk.teams.team import Meeting, Team
from graphflow.base.validate import Duration, checked_seconds
from graphflow.errors import DefinitionError


class SequentialAgent(Team[Any]):
    """Runs its agents in order. Each hears the input and the outputs before it.

    Its output is the last agent's, or that of one which calls `exit_tool` and so ends it early.
    """

    name = "sequence"

    def __init__(self, agents: Iterable[Agent[Any]], **options: Unpack[AgentOptions]) -> None:
        members = members_of(agents)
        super().__init__(members, _output_up_to(members, list(members)[-1]), **options)
        self._may_exit = any(each._may_exit for each in members.values())

    async def _lead(self, meeting: Meeting) -> Any:
        return meeting.end_with(await _in_order(meeting, self._members))


class ParallelAgent(Team[dict[str, Any]]):
    """Gives all its agents the input at once. Its output has each one's, by name.

    Args:
        timeout: For each agent.
        require_all: With False, an agent that fails or runs out of time is left out.
    """

    name = "parallel"
    _members_beneath = "gather/"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        timeout: Duration | None = None,
        require_all: bool = True,
        **options: Unpack[AgentOptions],
    ) -> None:
        members = members_of(agents)
        outputs = output_type_of(members.values())
        super().__init__(members, dict[str, outputs], **options)  # type: ignore[valid-type]
        if timeout is not None and not checked_seconds(timeout, "timeout="):
            raise DefinitionError("timeout= must be above zero, or None.")
        self._timeout, self._require_all = timeout, require_all
        self._may_exit = any(each._may_exit for each in members.values())

    async def _lead(self, meeting: Meeting) -> dict[str, Any]:
        replies = await meeting.hub.gather(timeout=self._timeout, require_all=self._require_all)
        replies = [each for each in replies if not each.error]
        meeting.publish(*replies)
        if any(each.stop_reason == "exit" for each in replies):
            meeting.stop_reason = "exit"
        return {each.sender: each.payload for each in replies}


class LoopAgent(Rounds):
    """Runs its agents in order, round after round, until one calls `exit_tool`.

    Args:
        until: Gets the replies so far after each round, and ends the loop by returning true.
        on_max_rounds: At `max_rounds`, return with that stop reason, or raise MaxIterationsError.
        output_from: The agent whose latest output is the loop's. By default, the last to speak.
    """

    name = "loop"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        until: Until | None = None,
        max_rounds: int | None = None,
        on_max_rounds: AtTheLimit = "return",
        output_from: str | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        members = members_of(agents)
        super().__init__(
            members,
            _output_up_to(members, known(members, output_from, DefinitionError))
            if output_from
            else output_type_of(members.values()),
            speakers=members,
            until=until,
            max_rounds=max_rounds,
            on_max_rounds=on_max_rounds,
            output_from=output_from,
            **options,
        )

    async def _rounds(self, meeting: Meeting) -> AsyncGenerator[bool, None]:
        while True:
            await _in_order(meeting, self._members)
            yield True


async def _in_order(meeting: Meeting, members: Members) -> TeamMessage:
    """Hear each member until one exits, and return the last reply."""
    for name in members:
        if (await meeting.hear(name)).stop_reason == "exit":
            break
    return meeting.said[-1]


def _output_up_to(members: Members, name: str) -> Any:
    """The type of this member's output, or of one who may exit before it has spoken."""
    earlier = list(members.values())[: list(members).index(name)]
    return output_type_of([members[name], *(each for each in earlier if each._may_exit)])
