"""Asking a person when tools keep failing."""

from typing import Any

from adk import AgentState
from graphflow import Context, Message, Phrase
from graphflow.base.validate import check_counts
from middleware.support.rounds import GUIDANCE, last_round
from middleware.support.stopping import StoppingHandler

_MAX_ERROR_LENGTH = 300

QUESTION = Phrase(
    "{count} tool calls in a row have failed. Advise the agent, or answer true to let it go on, "
    "or false to stop it.",
    "已连续 {count} 次工具调用失败。请给智能体提供建议，或回答 true 让它继续、false 让它停止。",
)
ADVICE = Phrase(
    "A person has looked at the failures, and says: {advice}",
    "有人查看了这些失败，并表示：{advice}",
)
GO_ON = Phrase("go on.", "请继续。")


class ErrorEscalation(StoppingHandler):
    """Pauses for a person after `max_failures` error results in a row.

    The interrupt's `info` has a `question` and the `failures`. Answer it with text to advise the
    model, with True to let it go on, or with False to stop it.

    Args:
        answer: The output to stop with. Without it, AgentStoppedError is raised.
    """

    def __init__(self, *, max_failures: int = 3, answer: Any = None) -> None:
        super().__init__("escalation", answer)
        check_counts(max_failures=max_failures)
        self._max_failures = max_failures

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        key = self.data_key(ctx)
        failures = before = state.data.get(key, [])
        for call, result in last_round(state.messages, len(state.messages)):
            failure = {"tool": call.name[:64], "error": result.text[:_MAX_ERROR_LENGTH]}
            failures = [*failures, failure] if result.is_error else []
        if len(failures) >= self._max_failures:
            await self._ask(ctx, state, failures)
            failures = []
        if failures != before:
            state.data[key] = failures

    async def _ask(self, ctx: Context, state: AgentState, failures: list[dict[str, str]]) -> None:
        info = {"question": QUESTION(count=len(failures)), "failures": failures}
        advice: str | bool = await ctx.interrupt(info, str | bool)
        if advice is False:
            self._stop(
                state, f"A person stopped the agent after {len(failures)} failed tool calls."
            )
        else:
            words = advice.strip() if isinstance(advice, str) else ""
            text = ADVICE(advice=words or GO_ON())
            state.messages += [Message.user(text, metadata={GUIDANCE: True})]
