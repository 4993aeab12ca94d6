"""Agents that pass a conversation on to each other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from adk.agents.agent import Agent, BuiltInAgent, last_rounds
from adk.agents.chat_model_agent import ChatModelAgent, LoopWork
from adk.errors import MaxIterationsError
from adk.teams.members import (
    Members,
    any_may_exit,
    checked_member,
    describe_member,
    members_of,
    output_type_of,
    tool_name,
)
from adk.teams.message import TeamMessage
from adk.teams.team import Team, TeamOptions, TeamRun
from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.messages.private import without_private
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.tool import Tool

TRANSFER = Phrase(
    "Hand the conversation over to this agent. It does not see your tools' results, so put what "
    "it needs in `note`. ",
    "把对话转交给此智能体。它看不到你的工具结果，请把它需要的信息写在 `note` 中。",
)
HANDED_OVER = Phrase(
    "{sender} has handed the conversation over to {name}, who now answers the user. {note}",
    "{sender} 已把对话转交给 {name}，现在由其回答用户。{note}",
)


class HandoffTeam(Team[Any]):
    """One agent has the conversation, and either answers or hands it to another by name.

    The first agent starts. In a conversation's later runs, the agent that gave the last answer
    starts, unless it has no routes. If a reply hands over to several agents, they answer in turn.

    Args:
        routes: To whom each agent may hand over. By default, every ChatModelAgent may to all.
        max_handoffs: The most hand-offs in a run. One more raises MaxIterationsError.
    """

    _default_name = "handoff_team"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        routes: Mapping[str, Iterable[str]] | None = None,
        max_handoffs: int = 10,
        **options: Unpack[TeamOptions],
    ) -> None:
        check_counts(max_handoffs=max_handoffs)
        members = members_of(agents)
        if routes is None:
            able = [name for name, agent in members.items() if isinstance(agent, ChatModelAgent)]
            routes = {name: [other for other in members if other != name] for name in able}
        self._targets = {name: _targets(members, name, to) for name, to in routes.items() if to}
        with_tools = {name: self._with_tools(members, name) for name in members}
        super().__init__(
            with_tools,
            output_type_of(members.values()),
            may_exit=any_may_exit(members),
            last_members=members,
            shows_every_reply=True,
            **options,
        )
        self._max_handoffs = max_handoffs

    async def _coordinate(self, team_run: TeamRun) -> Any:
        # The members that have yet to speak, each with what it is told when its turn comes.
        waiting: dict[str, list[str]] = {self._first_member(team_run.history): []}
        path: list[str] = []
        answers: list[TeamMessage] = []
        while waiting:
            path.append(name := next(iter(waiting)))
            if len(path) > self._max_handoffs + 1:
                raise MaxIterationsError(
                    f"{self.name!r} had no answer after {self._max_handoffs} hand-offs "
                    f"({' > '.join(path[-6:])}). Raise max_handoffs, or narrow routes."
                )
            team_run.hub.broadcast(*waiting.pop(name))
            reply = await team_run.hub.send(name)
            if reply.stop_reason not in self._targets.get(name, {}):
                answers.append(await team_run.publish(reply))
                continue
            text, notes = self._handed_over(team_run, reply)
            if text:
                await team_run.publish(TeamMessage(text, payload=text, sender=name))
            for target, note in notes:
                told = HANDED_OVER(sender=name, name=target, note=note)
                waiting.setdefault(target, []).append(told)
        return team_run.end_with(_joined(answers))

    def _handed_over(
        self, team_run: TeamRun, reply: TeamMessage
    ) -> tuple[str, list[tuple[str, str]]]:
        """What a member said as it handed over, and to whom that was, each with a note."""
        targets, notes = self._targets[reply.sender], list[tuple[str, str]]()
        rounds = last_rounds(team_run.ctx, self._members[reply.sender])
        for message in reversed(without_private(rounds)):
            if message.role != "tool" and notes:
                return message.text, notes[::-1]
            if message.name in targets and not message.is_error:
                notes.append((targets[message.name], message.text))
        return "", [(targets[reply.stop_reason], reply.text)]  # Format 1 stored no more.

    def _first_member(self, history: Sequence[Message]) -> str:
        said = reversed(without_private(history))
        last = next((message.name for message in said if message.role == "assistant"), "")
        return last if last in self._targets else next(iter(self._members))

    def _with_tools(self, members: Members, name: str) -> Agent[Any]:
        agent = members[name]
        if name not in self._targets:
            return agent
        if not isinstance(agent, ChatModelAgent):
            raise DefinitionError(f"Only a ChatModelAgent can hand over: take {name!r} off routes.")
        targets = self._targets[name].items()
        return _WithHandoffs(
            agent, [_handoff_tool(tool, describe_member(members, to)) for tool, to in targets]
        )


class _WithHandoffs(BuiltInAgent[Any]):
    """A member with its hand-off tools. The user's agent is left as it is, for use elsewhere."""

    def __init__(self, agent: ChatModelAgent[Any], tools: Sequence[Tool]) -> None:
        work = agent.__work__()
        assert isinstance(work, LoopWork)
        super().__init__(name=work.name, description=agent.description, output_key=agent.output_key)
        self.is_named = work.is_named
        self._work = work.with_handoffs(self, tools)


def _joined(answers: list[TeamMessage]) -> TeamMessage:
    """The last answer, with the texts of the others if all are text, and any unusual ending."""
    reasons = (answer.stop_reason for answer in answers if answer.stop_reason != "completed")
    joined = replace(answers[-1], stop_reason=next(reasons, "completed"))
    if len(answers) > 1 and all(isinstance(answer.payload, str) for answer in answers):
        return replace(joined, payload="\n\n".join(answer.payload for answer in answers))
    return joined


def _targets(members: Members, name: str, to: Iterable[str]) -> dict[str, str]:
    """An agent's hand-off tools by name, and where each leads."""
    checked_member(members, name, DefinitionError)
    names = [
        checked_member(members, target, DefinitionError)
        for target in ([to] if isinstance(to, str) else to)
    ]
    return {f"transfer_to_{tool_name(target)}": target for target in names}


def _handoff_tool(name: str, about: str) -> Tool:
    literal = about.replace("{", "{{").replace("}", "}}")
    description = Phrase(*(text + literal for text in TRANSFER))
    return Tool(fn=_note, name=name, description=description, return_directly=True, inline=True)


@pure
def _note(note: str = "") -> str:
    return note
