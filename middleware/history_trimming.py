"""Dropping the start of a long history."""

from adk import AgentState
from graphflow import Context
from middleware.support.window import WindowHandler


class HistoryTrimming(WindowHandler):
    """Drops the oldest messages once the history is past a limit. Tool calls keep their results.

    Leading system messages, pinned messages, the user message that started the run and the last
    round of tool calls are always kept.

    Args:
        max_tokens: The most that `state.tokens` may be.
        max_messages: The most messages that the history may have.
        keep: Recent messages are kept until they fill this fraction of the space that is left
            beside those that are always kept. The rest is left free, so that cuts are rare.
    """

    def __init__(
        self, *, max_tokens: int | None = None, max_messages: int | None = None, keep: float = 0.75
    ) -> None:
        super().__init__(max_tokens, max_messages, keep)

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        if cut := self._cut(ctx, state):
            state.condense([*cut.staying, *cut.recent])
