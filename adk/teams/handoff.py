"""Agents that pass a conversation on to each other."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from adk.agents.agent import Agent
from adk.agents.chat_model_agent import ChatModelAgent
from adk.agents.passed_on import AgentOptions
from adk.errors import MaxIterationsError
from adk.teams.members import Members, introduce, known, members_of, output_type_of, tool_name
from adk.teams.team import Meeting, Team
from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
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

    The first agent starts. In a conversation, the one who gave the last answer does, unless it
    could not hand on.

    Args:
        routes: To whom each agent may hand over. By default, every ChatModelAgent may to all.
        max_handoffs: One more in a run raises MaxIterationsError.
    """

    name = "handoff_team"

    def __init__(
        self,
        agents: Iterable[Agent[Any]],
        *,
        routes: Mapping[str, Iterable[str]] | None = None,
        max_handoffs: int = 10,
        **options: Unpack[AgentOptions],
    ) -> None:
        check_counts(max_handoffs=max_handoffs)
        members = members_of(agents)
        if routes is None:
            able = [name for name, agent in members.items() if isinstance(agent, ChatModelAgent)]
            routes = {name: [other for other in members if other != name] for name in able}
        self._targets = {name: _targets(members, name, to) for name, to in routes.items() if to}
        equipped = {name: self._equip(members, name) for name in members}
        super().__init__(equipped, output_type_of(members.values()), **options)
        self._max_handoffs = max_handoffs
        self._may_exit = any(each._may_exit for each in members.values())

    async def _lead(self, meeting: Meeting) -> Any:
        path = [self._first(meeting.history)]
        while len(path) <= self._max_handoffs + 1:
            reply = await meeting.hub.send(path[-1])
            name = self._targets.get(reply.sender, {}).get(reply.stop_reason)
            if name is None:
                meeting.publish(reply)
                return meeting.end_with(reply)
            meeting.hub.broadcast(HANDED_OVER(sender=reply.sender, name=name, note=reply.text))
            path.append(name)
        raise MaxIterationsError(
            f"{self.name!r} had no answer after {self._max_handoffs} hand-offs "
            f"({' > '.join(path[-6:])}). Raise max_handoffs, or narrow routes."
        )

    def _first(self, history: Sequence[Message]) -> str:
        last = next((each.name for each in reversed(history) if each.role == "assistant"), "")
        return last if last in self._targets else next(iter(self._members))

    def _equip(self, members: Members, name: str) -> Agent[Any]:
        agent = members[name]
        if name not in self._targets:
            return agent
        if not isinstance(agent, ChatModelAgent):
            raise DefinitionError(f"Only a ChatModelAgent can hand over: take {name!r} off routes.")
        targets = self._targets[name].items()
        return agent._with_handoffs([_tool(tool, introduce(members, to)) for tool, to in targets])


def _targets(members: Members, name: str, to: Iterable[str]) -> dict[str, str]:
    """An agent's hand-off tools by name, and where each leads."""
    known(members, name, DefinitionError)
    names = [
        known(members, each, DefinitionError) for each in ([to] if isinstance(to, str) else to)
    ]
    return {f"transfer_to_{tool_name(each)}": each for each in names}


def _tool(name: str, about: str) -> Tool:
    literal = about.replace("{", "{{").replace("}", "}}")
    description = Phrase(*(text + literal for text in TRANSFER))
    return Tool(fn=_note, name=name, description=description, return_directly=True, inline=True)


def _note(note: str = "") -> str:
    return note
