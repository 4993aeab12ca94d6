"""How a handler ends an agent early."""

from typing import Any

from adk.agents.handler import Handler
from adk.agents.state import AgentState
from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError, GraphflowError, UnstorableValueError
from graphflow.tools.errors import ToolError
from graphflow.tools.results import error_message
from graphflow.values.codec import Codec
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


class Stopper(Handler):
    """A handler that may end its agent with `answer`, or raise if that is None."""

    def __init__(self, stop_reason: str, answer: Any) -> None:
        self._stop_reason, self._answer = stop_reason, answer

    def _stop(self, state: AgentState, why: str) -> None:
        answer = self._answer_or_raise(why)
        decline(state, STOPPED())
        state.finish(answer, stop_reason=self._stop_reason)

    def _answer_or_raise(self, why: str) -> Any:
        if self._answer is None:
            raise AgentStoppedError(why, self._stop_reason)
        return self._answer

    def _check_output_type(self, outputs: Codec) -> None:
        try:
            if self._answer is not None:
                outputs.dump(self._answer, f"answer= of {type(self).__name__}")
        except UnstorableValueError as error:
            raise DefinitionError(f"{error} It has to be of the agent's output_type.") from None


def decline(state: AgentState, reason: str) -> None:
    """Answer the last reply's calls with an error, so that they do not run."""
    calls = pending_calls(state.messages)
    state.messages += [error_message(call, ToolError(reason)) for call in calls]
