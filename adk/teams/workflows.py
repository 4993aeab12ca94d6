"""Agents in a fixed order: one after another, side by side, or round after round."""

from collections.abc import Iterable
from typing import Any, Unpack

from adk.agents.agent import Agent
from adk.agents.chat_model_agent import AtTheLimit
from adk.teams.members import Members, members_of, output_type_of
from adk.teams.message import TeamMessage
from adk.teams.team import AgentOptions, Meeting, Rounds, Team, Until
from graphflow.runtime.waits import Duration


class SequentialAgent(Team[Any]):
    """Runs its agents in order. Each hears the input and the outputs before it.

    Its output is the last agent's, or that of one which calls `exit_tool` and so ends it early.
    """

    def __init__(self, agents: Iterable[Agent[Any]], **options: Unpack[AgentOptions]) -> None:
        members = members_of(agents)
        *earlier, last = members.values()
        possible_ends = [last, *(each for each in earlier if each._may_exit)]
        super().__init__(members, output_type_of(possible_ends), **options)
        self._may_exit = any(each._may_exit for each in possible_ends)

    async def _lead(self, meeting: Meeting) -> Any:
        return meeting.end_with((await _in_order(meeting, self._members))[-1])


class ParallelAgent(Team[dict[str, Any]]):
    """Gives all its agents the input at once. Its output has each one's, by name.

    Args:
        timeout: For each agent.
        require_all: With False, an agent that fails or runs out of time is left out.
    """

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
        self._work.prefix = "gather/"
        self._timeout, self._require_all = timeout, require_all
        self._may_exit = any(each._may_exit for each in members.values())

    async def _lead(self, meeting: Meeting) -> dict[str, Any]:
        replies = await meeting.hub.gather(timeout=self._timeout, require_all=self._require_all)
        meeting.publish(*replies)
        if any(each.stop_reason == "exit" for each in replies):
            meeting.stop_reason = "exit"
        return {each.sender: each.payload for each in replies if not each.error}


class LoopAgent(Rounds):
    """Runs its agents in order, round after round, until one calls `exit_tool`.

    Args:
        until: Gets the replies so far after each round, and ends the loop by returning true.
        on_max_rounds: At `max_rounds`, return with that stop reason, or raise MaxIterationsError.
        output_from: The agent whose latest output is the loop's. By default, the last to speak.
    """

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
        super().__init__(members, (), until, max_rounds, on_max_rounds, output_from, options)

    async def _round(self, meeting: Meeting, standing: list[TeamMessage]) -> list[TeamMessage]:
        return await _in_order(meeting, self._members)


async def _in_order(meeting: Meeting, members: Members) -> list[TeamMessage]:
    replies = []
    for name in members:
        replies.append(await meeting.hear(name))
        if replies[-1].stop_reason == "exit":
            break
    return replies
