"""The agents of a team, by name."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

from adk.agents.agent import Agent
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.journal.fingerprint import fingerprint
from graphflow.typecheck import union

Members = Mapping[str, Agent[Any]]

_FIT_FOR_A_TOOL = re.compile(r"[A-Za-z0-9_-]{1,52}")


def members_of(agents: Iterable[Agent[Any]]) -> Members:
    """Agents by their names, which have to differ."""
    # A set may have another order in the process that resumes the run.
    if not isinstance(agents, Iterable) or isinstance(agents, Set | Mapping):
        raise DefinitionError(f"A team takes a list of agents, not {agents!r}.")
    members: dict[str, Agent[Any]] = {}
    for agent in agents:
        if not isinstance(agent, Agent):
            raise DefinitionError(
                f"A team's members are agents, and {agent!r} is not one. To bring in a graph or a "
                "function, subclass Agent and call it from run()."
            )
        name = agent.__work__().name
        if name in members:
            raise DefinitionError(f"Two members are named {name!r}. Give each its own name=.")
        members[name] = agent
    if not members:
        raise DefinitionError("A team needs at least one agent.")
    return members


def checked_member(
    members: Members, name: object, error: type[Exception] = InvalidValueError
) -> str:
    """Refuse what is not a member's name."""
    if not isinstance(name, str) or name not in members:
        raise error(f"{name!r:.80} is not a member's name. The names are {list(members)}.")
    return name


def output_type_of(agents: Iterable[Agent[Any]]) -> Any:
    """The type of what any of these agents may answer."""
    return union(agent.__work__().output_type for agent in agents)


def any_may_exit(members: Members) -> bool:
    """Whether one of these agents is known to be able to end with the stop reason "exit"."""
    return any(agent.__work__().may_exit for agent in members.values())


def describe_member(members: Members, name: str) -> str:
    """A member's name and description, by which a model chooses it."""
    return ": ".join(filter(None, [name, members[name].description]))


def tool_name(name: str) -> str:
    """A member's name if it is valid in a tool's name, with room for a prefix, or else a hash."""
    return name if _FIT_FOR_A_TOOL.fullmatch(name) else f"agent_{fingerprint(name):08x}"
