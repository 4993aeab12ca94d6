"""Two views of an agent's history: what a provider is sent, and what the conversation keeps."""

from collections import Counter
from collections.abc import Iterable

from adk.report import cut_off_result, for_staff
from graphflow.messages.history import History
from graphflow.messages.message import Message, Role, ToolCall


def paired(messages: Iterable[Message]) -> list[Message]:
    """A history in which tool calls and results pair up, since providers refuse any other.

    Each result goes right after its call. A call without one gets an error result, and a result
    without a call is dropped.
    """
    slots: list[Message] = []
    owed: dict[int, ToolCall] = {}
    waiting: dict[str, list[int]] = {}
    for message in messages:
        if message.role != "tool":
            slots.append(message)
            if message.tool_calls:
                for call in message.tool_calls:
                    waiting[call.id] = []  # An id that comes again belongs to the later call.
                for call in message.tool_calls:
                    waiting[call.id].append(len(slots))
                    owed[len(slots)] = call
                    slots.append(message)  # It only keeps the result's place.
        elif places := waiting.get(message.tool_call_id):
            slots[place := places.pop(0)] = message
            del owed[place]
    for place, call in owed.items():
        slots[place] = cut_off_result(call)
    return slots


class PairedView:
    """Applies `paired` before each model call, but only to the messages added since the last."""

    def __init__(self) -> None:
        self._source = self._paired = History()

    def of(self, history: History) -> History:
        """The history as a provider may see it."""
        added = history.added_since(self._source)
        self._paired = History(paired(history)) if added is None else self._paired + paired(added)
        self._source = history
        return self._paired


class Transcript:
    """The messages that a run adds to its conversation.

    The loop opens it for each turn, and closes it while the `before_model` hooks run. So a hook's
    edit of a new reply is kept, but trimming the history removes nothing from the conversation.
    Whatever is added beside the input, the replies and the tools' results is marked for staff.
    """

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._before: History | None = None
        self._dialogue: dict[str | int, Role] = {}

    def open(self, history: History) -> None:
        """Start collecting the messages that are added after `history`."""
        self._before, self._dialogue = history, {}

    def show(self, *messages: Message) -> None:
        """Say that these were said by the user, or to them."""
        for message in messages:
            self._dialogue[message.id or id(message)] = message.role

    def added(self, history: History) -> list[Message]:
        """The messages that were added since `open`.

        Those that are not in the dialogue are marked, unless a hook has put them in place of some.
        """
        if self._before is None:
            return []
        if (messages := history.added_since(self._before)) is None:
            messages = _tail(self._before, history)
        missing, others = self._dialogue.copy(), []
        for message in messages:
            if missing.pop(message.id or id(message), None) is None and message.role != "tool":
                others.append(message)
        return _marked(messages, others, Counter(missing.values())) if others else messages

    def close(self, history: History) -> None:
        """Keep the messages that were added since `open`."""
        self.messages += self.added(history)
        self._before = None


def _marked(
    messages: list[Message], others: list[Message], removed: Counter[Role]
) -> list[Message]:
    """Mark the `others`, except in a role that has as many of them as were `removed`."""
    added = Counter(message.role for message in others)
    hidden = {id(message) for message in others if added[message.role] != removed[message.role]}
    return [for_staff(message) if id(message) in hidden else message for message in messages]


def _tail(before: History, now: History) -> list[Message]:
    """The new messages of a rewritten history: those after the last old one, but no system ones."""
    earlier = {message.id or id(message) for message in before}
    starts = (at + 1 for at in reversed(range(len(now))) if (now[at].id or id(now[at])) in earlier)
    start = next(starts, len(now) - 1 if before else 0)
    return [message for message in now[start:] if message.role != "system"]
