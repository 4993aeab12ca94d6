"""Estimating the size of a request, without a tokenizer."""

from collections.abc import Iterable

from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.tools.tool import Tool

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_ATTACHMENT = 2000


def tokens_in(message: Message) -> int:
    """About how many tokens a message takes."""
    calls = "".join(f"{call.name}{call.arguments}" for call in message.tool_calls)
    text = sum(map(_tokens_in_text, (message.text, message.reasoning, calls)))
    return _PER_MESSAGE + text + _PER_ATTACHMENT * len(message.attachments)


def tokens_in_offer(instruction: str, tools: Iterable[Tool]) -> int:
    """About how many tokens a request takes besides its history."""
    texts = (f"{each.name}{each.description}{each.parameters}" for each in tools)
    return _tokens_in_text(instruction) + sum(map(_tokens_in_text, texts))


def _tokens_in_text(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass")) // _BYTES_PER_TOKEN


class Meter:
    """Follows a history from turn to turn, and looks only at what was added."""

    def __init__(self) -> None:
        self._history, self._total = History(), 0
        self._sizes: list[int] = []
        self._offer: tuple[str, list[Tool]] = "", []
        self._in_offer = 0
        self._reported_at, self._beyond_total = -1, 0
        """The last reply that has a usage, and by how much that exceeds the estimate up to it."""

    def read(self, instruction: str, tools: list[Tool], history: History, rewritten_to: int) -> int:
        """The usage of replies before `rewritten_to` is that of a history which is gone."""
        if self._offer != (instruction, tools):
            self._offer = instruction, tools.copy()
            self._in_offer = tokens_in_offer(instruction, tools)
        added, known = history.added_since(self._history), {}
        if added is None:  # A rewrite keeps most messages, and measuring is the slow part.
            known = dict(zip(map(id, self._history), self._sizes, strict=True))
            added, self._sizes, self._total, self._reported_at = list(history), [], 0, -1
        for index, message in enumerate(added, len(history) - len(added)):
            self._sizes.append(known.get(id(message)) or tokens_in(message))
            self._total += self._sizes[-1]
            if message.role == "assistant" and message.usage is not None:
                self._reported_at = index
                self._beyond_total = message.usage.total_tokens - self._total
        self._history = history
        reported = self._beyond_total if self._reported_at >= rewritten_to else 0
        return self._total + max(self._in_offer, reported)
