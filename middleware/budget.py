"""Limits on what one run of an agent may spend."""

from typing import Any

from adk import AgentState
from graphflow import Context, DefinitionError
from graphflow.base.validate import Duration, check_limits, positive_seconds
from middleware.support.rounds import pending_calls
from middleware.support.stopping import StoppingHandler


class Budget(StoppingHandler):
    """Stops the agent before its next model call once a limit is reached.

    A call that is in progress is never cut off.

    Args:
        max_tokens: Input and output tokens, including rejected replies, summaries and children.
        max_model_calls: The agent's own model calls, not counting retries.
        max_tool_calls: If a reply's calls would pass this, none of them runs.
        max_time: The time that the agent runs, not counting the time spent paused.
        answer: The output to stop with. Without it, AgentStoppedError is raised.
    """

    def __init__(
        self,
        *,
        max_tokens: int | None = None,
        max_model_calls: int | None = None,
        max_tool_calls: int | None = None,
        max_time: Duration | None = None,
        answer: Any = None,
    ) -> None:
        super().__init__("budget", answer)
        if max_tokens is max_model_calls is max_tool_calls is max_time is None:
            raise DefinitionError(
                "Budget needs max_tokens=, max_model_calls=, max_tool_calls= or max_time=."
            )
        check_limits(
            max_tokens=max_tokens, max_model_calls=max_model_calls, max_tool_calls=max_tool_calls
        )
        self._max_seconds = None if max_time is None else positive_seconds(max_time, "max_time=")
        self._max_tokens, self._max_model_calls = max_tokens, max_model_calls
        self._max_tool_calls = max_tool_calls

    async def before_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        model_calls, _ = state.data.get(self.data_key(ctx), (0, 0))
        if self._max_tokens and state.usage.total_tokens >= self._max_tokens:
            self._used_up(state, f"{self._max_tokens} tokens")
        elif self._max_model_calls and model_calls >= self._max_model_calls:
            self._used_up(state, f"{self._max_model_calls} model calls")
        elif self._max_seconds and state.elapsed >= self._max_seconds:
            self._used_up(state, f"{self._max_seconds:g} s")

    async def after_model_rewrite_state(self, ctx: Context, state: AgentState) -> None:
        if self._max_seconds:
            _ = state.elapsed  # Reading stores it, in case a tool pauses the run.
        if not (self._max_model_calls or self._max_tool_calls):
            return
        key = self.data_key(ctx)
        model_calls, tool_calls = state.data.get(key, (0, 0))
        endings = {tool.name for tool in state.tools if tool.return_directly}
        tool_calls += sum(call.name not in endings for call in pending_calls(state.messages))
        if self._max_tool_calls and tool_calls > self._max_tool_calls:
            self._used_up(state, f"{self._max_tool_calls} tool calls")
        else:
            state.data[key] = [model_calls + 1, tool_calls]

    def _used_up(self, state: AgentState, limit: str) -> None:
        why = f"The agent has used up its budget of {limit}. Resume it with a larger one."
        self._stop(state, why)
