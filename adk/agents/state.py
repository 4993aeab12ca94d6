"""What a ChatModelAgent's handlers read and change."""

from collections.abc import Iterable, MutableMapping
from typing import Any

from graphflow.messages.history import History, as_messages
from graphflow.messages.message import Message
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
    _condensed = False

    def __init__(
        self, instruction: str, messages: History, tools: list[Tool], data: MutableMapping[str, Any]
    ) -> None:
        self.instruction, self._messages, self.tools, self.data = instruction, messages, tools, data

    @property
    def messages(self) -> History:
        """The history, without the instruction. It is immutable: assign a new list, or use `+=`."""
        return self._messages

    @messages.setter
    def messages(self, messages: Iterable[Message]) -> None:
        is_history = type(messages) is History
        self._messages = messages if is_history else History(as_messages([*messages]))  # type: ignore[assignment]

    def condense(self, messages: Iterable[Message]) -> None:
        """Assign `messages`, and let the conversation's later runs start from them too."""
        self.messages, self._condensed = messages, True

    def finish(self, output: Any, *, stop_reason: str) -> None:
        """End the agent with this output. Only the `after_agent` hooks still run."""
        self.output, self.stop_reason = output, stop_reason
