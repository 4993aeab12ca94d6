"""Providers refuse a history in which tool calls and their results do not pair up."""

from collections.abc import Iterable

from graphflow.base.language import Phrase
from graphflow.messages.history import History
from graphflow.messages.message import Message, ToolCall

NO_RESULT = Phrase(
    "The call was cut off, and its outcome is unknown.",
    "该调用被中断，结果未知。",
)


def paired(messages: Iterable[Message]) -> list[Message]:
    """Put each call's result right after it, make up those missing, and drop those with no call."""
    slots: list[Message | ToolCall] = []
    waiting: dict[str, list[int]] = {}
    for message in messages:
        if message.role != "tool":
            slots.append(message)
            for call in message.tool_calls:
                waiting[call.id] = []  # An id that comes again belongs to the later call.
            for call in message.tool_calls:
                waiting[call.id].append(len(slots))
                slots.append(call)
        elif places := waiting.get(message.tool_call_id):
            slots[places.pop(0)] = message
    return [_unanswered(slot) if isinstance(slot, ToolCall) else slot for slot in slots]


def _unanswered(call: ToolCall) -> Message:
    return Message("tool", NO_RESULT(), name=call.name, tool_call_id=call.id, is_error=True)


class PairedView:
    """Follows a history from one model call to the next, and looks only at what was added."""

    def __init__(self) -> None:
        self._source = self._paired = History()

    def of(self, history: History) -> History:
        """The history as a provider may see it."""
        added = history.added_since(self._source)
        self._paired = History(paired(history)) if added is None else self._paired + paired(added)
        self._source = history
        return self._paired
