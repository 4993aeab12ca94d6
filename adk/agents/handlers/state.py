"""What a ChatModelAgent's handlers read and change."""

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from adk.agents.handlers.data import HandlerData
from adk.agents.handlers.tokens import TokenCounter
from graphflow.messages.history import History, as_messages
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.tools.errors import ToolError
from graphflow.tools.results import error_message
from graphflow.tools.tool import Tool


class AgentState:
    """One run of an agent. What a hook assigns is stored, and is still there after a resume."""

    instruction: str
    tools: list[Tool]
    """What the model is offered, and all that it may call."""
    data: MutableMapping[str, Any]
    """The handlers' own values, each under its `data_key`: JSON, or registered types."""
    output: Any = None
    """The agent's output, once it has one."""
    stop_reason: str = ""
    """Why the agent ends, once that is known."""
    usage: Usage = Usage()
    """The tokens that the agent had paid for as the hook started, children included."""
    _messages: History
    _counter: TokenCounter
    _condensed: bool = False
    _rewritten_to: int = 0
    _stopwatch: Callable[[], float]

    def __init__(
        self, instruction: str, messages: History, tools: list[Tool], data: HandlerData
    ) -> None:
        self.instruction, self._messages, self.tools, self.data = instruction, messages, tools, data
        self._counter, self._stopwatch = TokenCounter(), data.elapsed

    @property
    def messages(self) -> History:
        """The history, without the instruction. It is immutable: assign a new list, or use `+=`."""
        return self._messages

    @messages.setter
    def messages(self, messages: Iterable[Message]) -> None:
        if type(messages) is not History:
            messages = History(as_messages([*messages]))
            self._rewritten_to = len(messages)
        self._messages = messages

    @property
    def tokens(self) -> int:
        """The size of the next request: the last reply's usage, plus an estimate for the rest."""
        return self._counter.count(self.instruction, self.tools, self._messages, self._rewritten_to)

    @property
    def elapsed(self) -> float:
        """The seconds that the agent has run, not counting the time spent paused."""
        return self._stopwatch()

    @property
    def condensed(self) -> bool:
        """Whether a hook has called `condense` in this run."""
        return self._condensed

    def add_instruction(self, text: str) -> None:
        """Append a paragraph. Only that is stored, so a deploy can still change the rest."""
        self.instruction += f"\n\n{text}" if self.instruction and text else text

    def decline_calls(self, reason: str) -> None:
        """Answer the tool calls of the last message with an error, so that they do not run."""
        calls = self._messages[-1].tool_calls if self._messages else ()
        self.messages += [error_message(call, ToolError(reason)) for call in calls]

    def condense(self, messages: Iterable[Message]) -> None:
        """Assign `messages`, and let the conversation's later runs start from them too."""
        self.messages, self._condensed = messages, True

    def finish(self, output: Any, *, stop_reason: str) -> None:
        """End the agent with this output. Only the `after_agent` hooks still run."""
        self.output, self.stop_reason = output, stop_reason
