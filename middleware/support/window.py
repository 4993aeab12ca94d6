"""Deciding where to cut a history that has outgrown its limits."""

import math
from dataclasses import dataclass
from itertools import takewhile

from adk.agents.handler import Handler
from adk.agents.state import AgentState
from adk.agents.tokens import tokens_in, tokens_in_offer
from graphflow.base.validate import check_limits
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.runtime.user_code.context import Context
from middleware.support.rounds import own_key

PINNED = "pinned"
"""The key in the metadata of a message that is never dropped, summarized or cleared."""
SUMMARY = "summary"

Unit = list[Message]
"""A message with the tool results that follow it."""


@dataclass(frozen=True, slots=True)
class Cut:
    """A history in two parts."""

    old: list[Message]
    staying: list[Message]
    """Those of the old messages that have to stay."""
    recent: list[Message]
    gain: float
    """The share of the limit that the cut frees, not counting an earlier summary."""


class Windowed(Handler):
    """Keeps a history within limits. It cuts well below them, so that it seldom has to."""

    def __init__(self, max_tokens: int | None, max_messages: int | None, keep: float) -> None:
        if max_tokens is None and max_messages is None:
            raise DefinitionError(f"{type(self).__name__} needs max_tokens= or max_messages=.")
        check_limits(max_tokens=max_tokens, max_messages=max_messages)
        if not isinstance(keep, int | float) or not 0 <= keep <= 1:
            raise DefinitionError(f"keep= is a share of the limit, from 0 to 1, not {keep!r}.")
        self._max_tokens, self._max_messages = max_tokens or math.inf, max_messages or math.inf
        self._keep = keep

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        # Hooks and the loop may add user messages later, and those are not the task.
        asked = (each.id for each in reversed(state.messages) if each.role == "user")
        state.data[own_key(ctx)] = next(asked, "")

    def _cut(self, ctx: Context, state: AgentState) -> Cut | None:
        """None while the history fits, or if all of it has to stay."""
        if len(state.messages) <= self._max_messages and state.tokens <= self._max_tokens:
            return None
        units = _units(state)
        request = _request_in(units, state.data.get(own_key(ctx), ""))
        leading = len(list(takewhile(lambda unit: unit[0].role == "system", units)))
        fixed = {at for at, unit in enumerate(units) if at < leading or _is_pinned(unit)}
        fixed |= {request, len(units) - 1} - {-1}
        offer, loads = self._loads(state, units)
        start = self._first_recent(offer, loads, fixed)
        while start < request and units[start][0].role != "user":
            start += 1  # Some providers refuse a history that opens with a reply.
        going = [at for at in range(start) if at not in fixed]
        if not going:
            return None
        freed = [loads[at] for at in going if SUMMARY not in units[at][0].metadata]
        return Cut(
            old=[each for unit in units[:start] for each in unit],
            staying=[each for at in sorted(fixed) if at < start for each in units[at]],
            recent=[each for unit in units[start:] for each in unit],
            gain=max(sum(load[0] for load in freed), sum(load[1] for load in freed)),
        )

    def _loads(
        self, state: AgentState, units: list[Unit]
    ) -> tuple[float, list[tuple[float, float]]]:
        """The share of the token limit that the offer takes, and each unit's of both limits."""
        offer = tokens_in_offer(state.instruction, state.tools)
        sizes = [sum(map(tokens_in, unit)) for unit in units]
        # The provider's own count, where there is one, corrects the estimates.
        scale = state.tokens / (offer + sum(sizes)) / self._max_tokens
        pairs = zip(sizes, units, strict=True)
        return offer * scale, [(n * scale, len(unit) / self._max_messages) for n, unit in pairs]

    def _first_recent(self, offer: float, loads: list[tuple[float, float]], fixed: set[int]) -> int:
        tokens = (1 - offer - sum(loads[at][0] for at in fixed)) * self._keep
        messages = (1 - sum(loads[at][1] for at in fixed)) * self._keep
        for at in reversed(range(len(loads))):
            if at not in fixed:
                tokens, messages = tokens - loads[at][0], messages - loads[at][1]
                if min(tokens, messages) < -1e-9:  # Shares that just fit may not add up exactly.
                    return at + 1
        return 0


def _units(state: AgentState) -> list[Unit]:
    units: list[Unit] = []
    for message in state.messages:
        if message.role == "tool" and units:
            units[-1].append(message)
        else:
            units.append([message])
    return units


def _request_in(units: list[Unit], id: str) -> int:
    """The place of the user message that the run started from, or else of the last one."""
    asked = [at for at, unit in enumerate(units) if unit[0].role == "user"]
    known = [at for at in asked if id and units[at][0].id == id]
    others = [at for at in asked if SUMMARY not in units[at][0].metadata]
    return (known or others or [-1])[-1]


def _is_pinned(unit: Unit) -> bool:
    return any(each.metadata.get(PINNED) for each in unit)
