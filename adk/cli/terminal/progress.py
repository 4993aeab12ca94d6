"""A run's events, as they happen."""

from dataclasses import dataclass, field

from adk.cli.terminal.screen import Screen, brief
from graphflow.journal.address import is_fallback, parent_of, without_root
from graphflow.runtime.observe import events

_LISTED = ("node", "step", "function", "agent", "graph")
"""The kinds of step that get a line when they finish. Models and tools have their own events."""


@dataclass
class _StreamedText:
    """The text that one step has streamed."""

    chunks: list[str] = field(default_factory=list)
    finished: bool = False


class ProgressView:
    """Shows a run's events, and text as it streams.

    When steps stream side by side, only the first one's text is written. The others' is buffered
    until it finishes, so that texts never mix.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._texts: dict[str, _StreamedText] = {}
        self._kinds: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._saw_model_text = False
        self.last_text = ""
        """The last text that was shown whole."""

    def show(self, event: events.Event) -> None:
        """Take the next event."""
        address = event.address
        # A fallback's result is shown under the name of the step that it stands in for.
        shown = parent_of(address) if is_fallback(address) else address
        path = without_root(shown)
        match event:
            case events.TextDelta(text=text):
                self._saw_model_text = True
                self._append(address, text)
            case events.OutputChunk(chunk=str(text)) if not self._saw_model_text:
                self._append(address, text)
            case events.AttemptDiscarded():
                self._discard(address)
            case events.ModelReplied():
                self._close(address)
            case events.ToolCalled(call=call):
                self._screen.note(f"-> {call.name} {brief(call.arguments)}", "dim")
            case events.ToolReturned(message=message):
                self._screen.note(f"<- {brief(message.text)}", "red" if message.is_error else "dim")
            case events.Emitted(value=value):
                self._screen.note(f"* {brief(value)}", "dim")
            case events.StepStarted(step_kind=kind):
                self._kinds[address] = kind
                if is_fallback(address) and (reason := self._failures.get(shown)):
                    self._screen.note(f"{path} falls back: {reason}", "yellow")
            case events.StepFinished(output=output):
                self._close(address)
                if self._kinds.pop(address, "") in _LISTED and path:
                    self._screen.note(f"{path}: {brief(output)}", "dim")
            case events.StepFailed(type_name=name, message=message):
                self._failures[address] = f"{name}: {brief(message)}"
                if self._kinds.pop(address, "") == "model" and name != "CancelledError":
                    self._screen.note(f"The model failed: {name}: {brief(message)}", "yellow")

    def _append(self, address: str, text: str) -> None:
        self._texts.setdefault(address, _StreamedText()).chunks.append(text)
        if address == next(iter(self._texts)):
            self._screen.write(text)

    def _discard(self, address: str) -> None:
        waiting = address in self._texts and address != next(iter(self._texts))
        if waiting:
            del self._texts[address]
            return
        if address in self._texts or self.last_text:
            self._screen.note("(That reply was discarded.)", "yellow")
        self._close(address, discarded=True)

    def _close(self, address: str, *, discarded: bool = False) -> None:
        if discarded:
            self.last_text = ""
        if (streamed := self._texts.get(address)) is None:
            return
        streamed.finished = True
        streamed.chunks = [] if discarded else streamed.chunks
        while self._texts and self._texts[first := next(iter(self._texts))].finished:
            self.last_text = "".join(self._texts.pop(first).chunks)
            self._screen.end_line()
            self._screen.write("".join(next(iter(self._texts.values()), _StreamedText()).chunks))
