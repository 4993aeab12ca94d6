"""Stopping a model that makes the same calls again and again."""

from collections.abc import Iterable
from typing import Any, TypedDict

from adk import AgentState
from graphflow import Context, Phrase, ToolCall
from graphflow.base.validate import check_counts
from middleware.support.options import NamedTools, tool_names
from middleware.support.rounds import GUIDANCE, hash_json, is_json, last_round, pending_calls
from middleware.support.stopping import StoppingHandler

_REMEMBERED_ROUNDS = 8

WARNING = Phrase(
    "the call did not run, because you keep making it and getting the same result. "
    "Try another way, or answer with what you have.",
    "该调用未执行，因为你反复发起它且结果没有变化。请换一种方法，或根据已有信息作答。",
)


class _RecentRounds(TypedDict):
    results: dict[str, str]
    """The hashes of the latest rounds' calls, and of what they gave."""
    repeats: int
    """The rounds in a row that brought nothing new."""
    warned: bool


class LoopGuard(StoppingHandler):
    """Refuses repeated tool calls that keep giving the same results, and then stops the agent.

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
        recent = state.data.setdefault(
            self.data_key(ctx), _RecentRounds(results={}, repeats=0, warned=False)
        )
        if not recent["warned"]:
            self._note_last_round(recent, state)
        if any(GUIDANCE in message.metadata for message in state.messages[-2:-1]):
            recent.update(repeats=0, warned=False)  # A person may have mended the cause.
        if (
            recent["repeats"] < self._max_repeats
            or self._hash_calls(calls) not in recent["results"]
        ):
            recent["warned"] = False
        elif recent["warned"]:
            why = f"The model keeps calling {calls[0].name[:64]!r}, and gets nothing new."
            self._stop(state, why)
        else:
            recent["warned"] = True
            state.decline_calls(WARNING())

    def _note_last_round(self, recent: _RecentRounds, state: AgentState) -> None:
        answered = last_round(state.messages, len(state.messages) - 1)
        watched = [pair for pair in answered if pair[0].name not in self._excluded]
        if not watched:
            return
        results, calls = recent["results"], self._hash_calls(call for call, _ in watched)
        given = hash_json(
            sorted([result.text, *(a.url for a in result.attachments)] for _, result in watched)
        )
        recent["repeats"] = recent["repeats"] + 1 if results.get(calls) == given else 0
        results[calls] = given
        if len(results) > _REMEMBERED_ROUNDS:
            del results[next(iter(results))]

    def _hash_calls(self, calls: Iterable[ToolCall]) -> str:
        watched = (call for call in calls if call.name not in self._excluded)
        return hash_json(sorted(map(_hash_call, watched)))


def _hash_call(call: ToolCall) -> str:
    if not is_json(call.arguments):
        return call.id  # It cannot be compared with other calls, so it is never a repeat.
    return hash_json([call.name, dict(call.arguments), call.unparsed])
