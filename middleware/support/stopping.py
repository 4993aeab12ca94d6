"""How a handler ends an agent early."""

from typing import Any

from adk.agents.state import AgentState
from graphflow.errors import GraphflowError
from graphflow.tools.errors import ToolError
from graphflow.tools.results import error_message
from graphflow.tools.wording import Phrase
from middleware.support.rounds import pending_calls

STOPPED = Phrase(
    "the call did not run, because the work was stopped.", "任务已停止，该调用未执行。"
)


class AgentStoppedError(GraphflowError):
    """A handler stopped the agent, and had no `answer=` to end it with."""

    def __init__(self, message: str, stop_reason: str) -> None:
        super().__init__(message, stop_reason)
        self.stop_reason = stop_reason

    def __str__(self) -> str:
        return f"{self.args[0]} To end with an output instead, give the handler answer=."


def stop(state: AgentState, answer: Any, stop_reason: str, why: str) -> None:
    """End the agent with `answer`, or raise if that is None."""
    if answer is None:
        raise AgentStoppedError(why, stop_reason)
    decline(state, STOPPED())
    state.finish(answer, stop_reason=stop_reason)


def decline(state: AgentState, reason: str) -> None:
    """Answer the last reply's calls with an error, so that they do not run."""
    calls = pending_calls(state.messages)
    state.messages += [error_message(call, ToolError(reason)) for call in calls]
