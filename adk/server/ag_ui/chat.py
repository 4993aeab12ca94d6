"""The chat as an AG-UI client holds it, and the events that change it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ag_ui import core as ui

from graphflow.messages.message import Message, ToolCall, new_id
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json

Events = Iterator[ui.BaseEvent]


@dataclass
class _OpenMessage:
    """A message that is being streamed."""

    message: ui.AssistantMessage | ui.ReasoningMessage
    deltas: list[str] = field(default_factory=list)


class ClientChat:
    """Mirrors the client's messages. Each method changes them, and yields the events that say so.

    A `speaker` is a subagent's id, or None for the target itself.
    """

    def __init__(self, messages: Sequence[ui.Message]) -> None:
        self._messages = {message.id: message for message in messages}
        self._open: dict[str, _OpenMessage] = {}
        self._latest: dict[str | None, str] = {}
        """The id of each speaker's latest reply."""
        self.last_text: str | None = None
        results = [message for message in messages if isinstance(message, ui.ToolMessage)]
        replies = [message for message in messages if isinstance(message, ui.AssistantMessage)]
        called = {call.id for reply in replies for call in reply.tool_calls or ()}
        self._pending = called - {result.tool_call_id for result in results}

    def say(self, id: str, text: str, speaker: str | None) -> Events:
        """Add text to a reply."""
        if id not in self._open:
            yield from self._close(_reasoning_id(id))
            self._begin(ui.AssistantMessage(id=id, subagent_run_id=speaker))
            yield ui.TextMessageStartEvent(message_id=id, role="assistant", subagent_run_id=speaker)
        self._open[id].deltas.append(text)
        yield ui.TextMessageContentEvent(message_id=id, delta=text, subagent_run_id=speaker)

    def think(self, reply_id: str, text: str, speaker: str | None) -> Events:
        """Add to the reasoning behind a reply."""
        id = _reasoning_id(reply_id)
        if id not in self._open:
            self._begin(ui.ReasoningMessage(id=id, content="", subagent_run_id=speaker))
            yield ui.ReasoningStartEvent(message_id=id, subagent_run_id=speaker)
            yield ui.ReasoningMessageStartEvent(message_id=id, subagent_run_id=speaker)
        self._open[id].deltas.append(text)
        yield ui.ReasoningMessageContentEvent(message_id=id, delta=text, subagent_run_id=speaker)

    def finish(self, speaker: str | None) -> Events:
        """End a speaker's open messages."""
        for id, opened in list(self._open.items()):
            if opened.message.subagent_run_id == speaker:
                yield from self._close(id)

    def discard(self, reply_id: str) -> Events:
        """Remove a reply. The protocol's only way to do so is a snapshot that lacks it."""
        ids = [id for id in (_reasoning_id(reply_id), reply_id) if id in self._messages]
        for id in ids:
            yield from self._close(id)
            del self._messages[id]
        if ids:
            self.last_text = None
            for opened in self._open.values():
                opened.message.content = "".join(opened.deltas)
            yield ui.MessagesSnapshotEvent(messages=list(self._messages.values()))

    def call(self, call: ToolCall, speaker: str | None) -> Events:
        """Show a tool call, unless the client has had it since before the run paused."""
        if call.id in self._pending:
            return
        self._pending.add(call.id)
        parent = self._messages.get(self._latest.get(speaker, ""))
        if not isinstance(parent, ui.AssistantMessage):
            parent = ui.AssistantMessage(id=new_id(), subagent_run_id=speaker)
            self._messages[parent.id], self._latest[speaker] = parent, parent.id
        arguments = call.unparsed or to_text(to_display_json(call.arguments))
        function = ui.FunctionCall(name=call.name, arguments=arguments)
        parent.tool_calls = [*(parent.tool_calls or ()), ui.ToolCall(id=call.id, function=function)]
        yield ui.ToolCallStartEvent(
            tool_call_id=call.id,
            tool_call_name=call.name,
            parent_message_id=parent.id,
            subagent_run_id=speaker,
        )
        yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments, subagent_run_id=speaker)
        yield ui.ToolCallEndEvent(tool_call_id=call.id, subagent_run_id=speaker)

    def result(self, result: Message, speaker: str | None) -> Events:
        """Show a tool's result."""
        id, call_id = result.id or new_id(), result.tool_call_id
        self._pending.discard(call_id)
        self._messages[id] = ui.ToolMessage(
            id=id, content=result.text, tool_call_id=call_id, subagent_run_id=speaker
        )
        yield ui.ToolCallResultEvent(
            message_id=id, tool_call_id=call_id, content=result.text, subagent_run_id=speaker
        )

    def end_reply(self, speaker: str | None) -> None:
        """The speaker's next tool calls belong to a reply that has yet to begin."""
        self._latest.pop(speaker, None)

    def _begin(self, message: ui.AssistantMessage | ui.ReasoningMessage) -> None:
        # Reasoning can go on after text has begun, and a client then adds to what it has.
        earlier = self._messages.get(message.id)
        deltas = [earlier.content] if isinstance(earlier, ui.ReasoningMessage) else []
        self._messages[message.id], self._open[message.id] = message, _OpenMessage(message, deltas)
        if isinstance(message, ui.AssistantMessage):
            self._latest[message.subagent_run_id] = message.id

    def _close(self, id: str) -> Events:
        if (opened := self._open.pop(id, None)) is None:
            return
        message, speaker = opened.message, opened.message.subagent_run_id
        message.content = "".join(opened.deltas)
        if isinstance(message, ui.AssistantMessage):
            self.last_text = message.content
            yield ui.TextMessageEndEvent(message_id=id, subagent_run_id=speaker)
        else:
            yield ui.ReasoningMessageEndEvent(message_id=id, subagent_run_id=speaker)
            yield ui.ReasoningEndEvent(message_id=id, subagent_run_id=speaker)


def _reasoning_id(reply_id: str) -> str:
    return f"{reply_id}-reasoning"
