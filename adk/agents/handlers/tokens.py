"""Estimating the size of a request, without a tokenizer."""

from collections.abc import Iterable

from graphflow.messages.history import History
from graphflow.messages.message import Message
from graphflow.tools.tool import Tool

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_ATTACHMENT = 2000


def estimate_tokens(*messages: Message, instruction: str = "", tools: Iterable[Tool] = ()) -> int:
    """About how many tokens these parts of a request take: one for every 4 bytes of text."""
    tokens = _tokens_in_text(instruction) + sum(map(_tokens_in_message, messages))
    for tool in tools:
        tokens += _tokens_in_text(f"{tool.name}{tool.description}{tool.parameters}")
    return tokens


def _tokens_in_message(message: Message) -> int:
    calls = "".join(f"{call.name}{call.arguments}" for call in message.tool_calls)
    text = sum(map(_tokens_in_text, (message.text, message.reasoning, calls)))
    return _PER_MESSAGE + text + _PER_ATTACHMENT * len(message.attachments)


def _tokens_in_text(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass")) // _BYTES_PER_TOKEN


class TokenCounter:
    """Computes `state.tokens`. It measures only the messages added since the last count."""

    def __init__(self) -> None:
        self._history, self._total = History(), 0
        self._sizes: list[int] = []
        self._prefix: tuple[str, list[Tool]] = "", []
        self._in_prefix = 0
        self._reported_at, self._beyond_total = -1, 0
        """The index of the last reply with a usage, and how far that is above our estimate."""

    def count(
        self, instruction: str, tools: list[Tool], history: History, rewritten_to: int
    ) -> int:
        """The size of the next request.

        The provider's count for the last reply corrects the estimate, unless that reply is among
        the first `rewritten_to` messages. Its count is then of a history that has been replaced.
        """
        if self._prefix != (instruction, tools):
            self._prefix = instruction, tools.copy()
            self._in_prefix = estimate_tokens(instruction=instruction, tools=tools)
        added, known = history.added_since(self._history), {}
        if added is None:  # A rewrite keeps most messages, and measuring is the slow part.
            known = dict(zip(map(id, self._history), self._sizes, strict=True))
            added, self._sizes, self._total, self._reported_at = list(history), [], 0, -1
        for index, message in enumerate(added, len(history) - len(added)):
            self._sizes.append(known.get(id(message)) or _tokens_in_message(message))
            self._total += self._sizes[-1]
            if message.role == "assistant" and message.usage is not None:
                self._reported_at = index
                self._beyond_total = message.usage.total_tokens - self._total
        self._history = history
        reported = self._beyond_total if self._reported_at >= rewritten_to else 0
        return self._total + max(self._in_prefix, reported)
