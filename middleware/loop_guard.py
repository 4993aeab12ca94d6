"""Stopping a model that makes the same calls again and again."""

from collections.abc import Iterable
from typing import Any, TypedDict

from adk.agents.state import AgentState
from graphflow.base.language import Phrase
from graphflow.base.validate import check_counts
from graphflow.messages.message import ToolCall
from graphflow.runtime.user_code.context import Context
from middleware.support.options import NamedTools, tool_names
from middleware.support.rounds import GUIDANCE, digest, last_round, own_key, pending_calls
from middleware.support.stopping import Stopper, decline

_REMEMBERED_ROUNDS = 8

WARNING = Phrase(
    "the call did not run, because you keep making it and getting the same result. "
    "Try another way, or answer with what you have.",
    "该调用未执行，因为你反复发起它且结果没有变化。请换一种方法，或根据已有信息作答。",
)


class _Memory(TypedDict):
    results: dict[str, str]
    """The digests of the latest rounds' calls, and of what they gave."""
    repeats: int
    """The rounds in a row that brought nothing new."""
    warned: bool


class LoopGuard(Stopper):
    """Refuses calls that keep bringing nothing new, and stops a model that then insists.

    Args:
        max_repeats: How many rounds in a row may repeat recent calls and get the same results.
        exclude: Tools that are meant to be repeated, such as one that polls.
        answer: The output to stop with. Without it, AgentStoppedError is raised.
    """

    def __init__(
        self, *, max_repeats: int = 2, exclude: NamedTools = (), answer: Any = None
    ) -> None:
        super().__init__("loop", answer)
        check_counts(max_repeats=max_repeats)
        self._max_repeats, self._excluded = max_repeats, tool_names(exclude)

    async def after_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        if not (calls := pending_calls(state.messages)):
            return
        memory = state.data.setdefault(own_key(ctx), _Memory(results={}, repeats=0, warned=False))
        if not memory["warned"]:
            self._note_last_round(memory, state)
        if any(GUIDANCE in each.metadata for each in state.messages[-2:-1]):
            memory.update(repeats=0, warned=False)  # A person may have mended the cause.
        if memory["repeats"] < self._max_repeats or self._digest(calls) not in memory["results"]:
            memory["warned"] = False
        elif memory["warned"]:
            why = f"The model keeps calling {calls[0].name[:64]!r}, and gets nothing new."
            self._stop(state, why)
        else:
            memory["warned"] = True
            decline(state, WARNING())

    def _note_last_round(self, memory: _Memory, state: AgentState) -> None:
        answered = last_round(state.messages, len(state.messages) - 1)
        watched = [pair for pair in answered if pair[0].name not in self._excluded]
        if not watched:
            return
        results, calls = memory["results"], self._digest(call for call, _ in watched)
        given = digest(
            sorted([each.text, *(a.url for a in each.attachments)] for _, each in watched)
        )
        memory["repeats"] = memory["repeats"] + 1 if results.get(calls) == given else 0
        results[calls] = given
        if len(results) > _REMEMBERED_ROUNDS:
            del results[next(iter(results))]

    def _digest(self, calls: Iterable[ToolCall]) -> str:
        watched = (call for call in calls if call.name not in self._excluded)
        return digest(sorted(digest([c.name, dict(c.arguments), c.unparsed]) for c in watched))
