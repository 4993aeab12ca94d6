"""What a ChatModelAgent's handlers read and change."""

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from adk.agents.tokens import Meter
from graphflow.messages.history import History, as_messages
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.tools.tool import Tool


class AgentState:
    """One run of an agent. What a hook assigns is stored, and is still there after a resume."""

    instruction: str
    tools: list[Tool]
    """What the model is offered, and all that it may call."""
    data: MutableMapping[str, Any]
    """The handlers' own values, each under a key of its choice: JSON, or registered types."""
    output: Any = None
    """The agent's output, once it has one."""
    stop_reason: str = ""
    """Why the agent ends, once that is known."""
    usage: Usage = Usage()
    """The tokens that the agent had paid for as the hook started, children included."""
    _messages: History
    _meter: Meter
    _condensed: bool = False
    _rewritten_to: int = 0
    _stopwatch: Callable[[], float]

    def __init__(
        self, instruction: str, messages: History, tools: list[Tool], data: MutableMapping[str, Any]
    ) -> None:
        self.instruction, self._messages, self.tools, self.data = instruction, messages, tools, data
        self._meter = Meter()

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
        """About how large the next request is, going by the last reply's usage where that holds."""
        return self._meter.read(self.instruction, self.tools, self._messages, self._rewritten_to)

    @property
    def elapsed(self) -> float:
        """The seconds that the agent has run, without its pauses."""
        return self._stopwatch()

    def condense(self, messages: Iterable[Message]) -> None:
        """Assign `messages`, and let the conversation's later runs start from them too."""
        self.messages, self._condensed = messages, True

    def finish(self, output: Any, *, stop_reason: str) -> None:
        """End the agent with this output. Only the `after_agent` hooks still run."""
        self.output, self.stop_reason = output, stop_reason
