"""What a ChatModelAgent's handlers read and change, with an estimate of its size in tokens."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from adk.agents.handlers.data import SPENT, UNREPORTED, HandlerData
from graphflow.messages.history import History, as_messages
from graphflow.messages.hosted import has_hosted_parts, with_hosted_parts_as_text
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.models.chat_model import ToolDescription
from graphflow.models.costs import Price, UsageTotal
from graphflow.models.spending import totals_by_model
from graphflow.tools.errors import ToolError
from graphflow.tools.results import error_message
from graphflow.tools.tool import Tool

_BYTES_PER_TOKEN = 4
_PER_MESSAGE = 4
_PER_ATTACHMENT = 2000


def estimate_tokens(
    *messages: Message, instruction: str = "", tools: Iterable[ToolDescription] = ()
) -> int:
    """About how many tokens these parts of a request take: one for every 4 bytes of text."""
    tokens = _tokens_in_text(instruction) + sum(map(_tokens_in_message, messages))
    for tool in tools:
        tokens += _tokens_in_text(f"{tool.name}{tool.description}{tool.parameters}")
    return tokens


def _tokens_in_message(message: Message) -> int:
    if has_hosted_parts(message):
        message = with_hosted_parts_as_text(message)
    calls = "".join([f"{call.name}{call.arguments}" for call in message.tool_calls])
    text = sum(map(_tokens_in_text, filter(None, (message.text, message.reasoning, calls))))
    return _PER_MESSAGE + text + _PER_ATTACHMENT * len(message.attachments)


def _tokens_in_text(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass")) // _BYTES_PER_TOKEN


class TokenCounter:
    """Computes `state.tokens`. It measures only the messages added since the last count."""

    # Each run has one, and most never count.
    _history, _total = History(), 0
    _prefix: tuple[str, tuple[ToolDescription, ...]] = "", ()
    _in_prefix = 0
    _reported_at, _beyond_total = -1, 0
    """The index of the last reply with a usage, and how far that is above our estimate."""

    def __init__(self) -> None:
        self._sizes: list[int] = []

    def count(
        self,
        instruction: str,
        tools: Sequence[ToolDescription],
        history: History,
        rewritten_to: int,
    ) -> int:
        """The size of the next request.

        The provider's count for the last reply corrects the estimate, unless that reply is among
        the first `rewritten_to` messages. Its count is then of a history that has been replaced.
        """
        if self._prefix != (instruction, tuple(tools)):
            self._prefix = instruction, tuple(tools)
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
                # A reply that took several passes over the history has paid for each of them.
                size = message.metadata.get("context_tokens", message.usage.total_tokens)
                self._beyond_total = size - self._total
        self._history = history
        reported = self._beyond_total if self._reported_at >= rewritten_to else 0
        return self._total + max(self._in_prefix, reported)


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
    input: Sequence[Message] = ()
    """The messages that the agent was given, apart from its own earlier replies in a team."""
    checked_by: Sequence[object] = ()
    """The agent's guardrails that its team has run on that input already."""
    _messages: History
    _redactions: tuple[tuple[Message, Message], ...] = ()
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
    def unreported_tokens(self) -> int:
        """An estimate of what `usage` lacks, since servers reported none for some calls.

        It is 0 unless one of the agent's handlers has `estimates_tokens`.
        """
        return int(self.data.get(UNREPORTED, 0))

    def spending(self, prices: Mapping[str, Price] | None = None) -> dict[str, UsageTotal]:
        """What the agent and its children have spent on each model, with unreported use estimated.

        It is empty unless one of the agent's handlers has `counts_spending`.
        """
        return totals_by_model(self.data.get(SPENT, {}), prices or {})

    @property
    def elapsed(self) -> float:
        """The seconds that the agent has run, not counting the time spent paused."""
        return self._stopwatch()

    @property
    def condensed(self) -> bool:
        """Whether a hook has called `condense` in this run."""
        return self._condensed

    @property
    def redactions(self) -> Sequence[tuple[Message, Message]]:
        """Each message that this hook has changed with `redact`, and its replacement."""
        return self._redactions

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

    def redact(self, messages: Sequence[Message]) -> None:
        """Assign `messages`, one for each of the present ones, and let the changes spread.

        The agents that start later in the run, and its conversation, get the replacements too.
        """
        pairs = zip(self._messages, messages, strict=True)
        self._redactions += tuple((old, new) for old, new in pairs if old is not new and old != new)
        self.messages = messages

    def finish(self, output: Any, *, stop_reason: str) -> None:
        """End the agent with this output. Only the `after_agent` hooks still run."""
        self.output, self.stop_reason = output, stop_reason
