"""Forgetting the start of a long history."""

from adk.agents.state import AgentState
from graphflow.runtime.user_code.context import Context
from middleware.support.window import Windowed


class HistoryTrimming(Windowed):
    """Drops the oldest messages once the history is past a limit. A call goes with its results.

    Leading system messages, pinned ones, the run's request and the latest round always stay.

    Args:
        max_tokens: The most that `state.tokens` may be.
        keep: The share of the room beside those that the other messages may take after a cut.
    """

    def __init__(
        self, *, max_tokens: int | None = None, max_messages: int | None = None, keep: float = 0.75
    ) -> None:
        super().__init__(max_tokens, max_messages, keep)

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        if cut := self._cut(ctx, state):
            state.condense([*cut.staying, *cut.recent])
