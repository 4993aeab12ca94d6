"""How a handler ends an agent early."""

from typing import Any

from adk import AgentState, Handler, OutputType
from graphflow import GraphflowError, Phrase

STOPPED = Phrase(
    "the call did not run, because the work was stopped.", "任务已停止，该调用未执行。"
)


class AgentStoppedError(GraphflowError):
    """A handler stopped the agent, and had no `answer=` to end it with."""

    stored_attributes = ("stop_reason",)

    def __init__(self, message: str, stop_reason: str) -> None:
        super().__init__(message, stop_reason)
        self.stop_reason = stop_reason

    def __str__(self) -> str:
        return f"{self.args[0]} To end with an output instead, give the handler answer=."


class StoppingHandler(Handler):
    """A handler that may end its agent with `answer`, or raise if that is None."""

    def __init__(self, stop_reason: str, answer: Any) -> None:
        self._stop_reason, self._answer = stop_reason, answer

    def _stop(self, state: AgentState, why: str) -> None:
        answer = self._answer_or_raise(why)
        state.decline_calls(STOPPED())
        state.finish(answer, stop_reason=self._stop_reason)

    def _answer_or_raise(self, why: str) -> Any:
        if self._answer is None:
            raise AgentStoppedError(why, self._stop_reason)
        return self._answer

    def check_output_type(self, output_type: OutputType) -> None:
        if self._answer is not None and output_type.declared is not str:
            output_type.check(self._answer, f"answer= of {type(self).__name__}")
