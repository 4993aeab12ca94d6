"""Making and numbering the events of a streamed run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from graphflow.journal.address import nearest_in, parent_of
from graphflow.journal.failures.describing import summary_of
from graphflow.journal.interrupts import Interrupt
from graphflow.messages.message import Message
from graphflow.runtime.observe import events
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo

EventSink = Callable[["events.Event"], None]

_SPEECH = {
    "text_delta",
    "reasoning_delta",
    "tool_call_delta",
    "output_delta",
    "hosted_call",
    "hosted_result",
    "citation",
    "attempt_discarded",
    "reply",
    "tool_call",
    "tool_chunk",
    "tool_result",
}


class EventFeed(CallbackHandler):
    """Sends a run's events to `sink`. As a callback, it makes those of each step's start and end.

    If the sink can fall behind, `wait_for_room` holds the run up until it has caught up.
    """

    def __init__(
        self, sink: EventSink, wait_for_room: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._sink, self.wait_for_room = sink, wait_for_room
        self._count = 0
        self._hidden: set[str] = set()

    def hide_beneath(self, address: str) -> None:
        """From now on, send nothing that the steps beneath this one say or return."""
        self._hidden.add(address)

    def skip_to(self, seq: int) -> None:
        """Number the events from `seq` on, since another process may have numbered some."""
        self._count = max(self._count, seq)

    def emit(self, event: Callable[..., "events.Event"], address: str, *fields: Any) -> None:
        """Make an event of this class, with the next number, and send it."""
        made = event(self._count + 1, address, *fields)
        if self._hidden and nearest_in(self._hidden, parent_of(address)):
            if made.kind in _SPEECH:
                return
            if made.kind == "step_finished":
                made = replace(made, output=None)
        self._count += 1
        self._sink(made)

    def emit_hosted(self, address: str, message: Message, attempt_id: str) -> None:
        """Send the hosted calls, their results and the citations of a reply or a chunk."""
        for call in message.hosted_calls:
            self.emit(events.HostedToolCalled, address, call, attempt_id)
        for result in message.hosted_results:
            self.emit(events.HostedToolReturned, address, result, attempt_id)
        for citation in message.citations:
            self.emit(events.Cited, address, citation, attempt_id)

    def on_start(self, info: StepInfo, input: Any) -> None:
        self.emit(events.StepStarted, info.address, info.name, info.kind)

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        self.emit(events.StepFinished, info.address, output)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        self.emit(events.StepFailed, info.address, *summary_of(error))

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        self.emit(events.StepPaused, info.address)
