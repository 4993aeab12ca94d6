"""A run's events, as they happen."""

from dataclasses import dataclass, field

from adk.cli.terminal.screen import Screen, brief
from graphflow.runtime.observe import events

_LISTED = ("node", "step", "function", "agent", "graph")
"""The kinds of step that get a line when they finish. Models and tools have their own events."""


@dataclass
class _Speech:
    """What one step streams."""

    pieces: list[str] = field(default_factory=list)
    over: bool = False


class ProgressView:
    """Shows text as it streams. Steps that stream side by side take turns, and never mix."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._speeches: dict[str, _Speech] = {}
        self._kinds: dict[str, str] = {}
        self._failures: dict[str, str] = {}
        self._models_spoke = False
        self.last_said = ""
        """The last text that was shown whole."""

    def show(self, event: events.Event) -> None:
        """Take the next event."""
        address = event.address
        path = address.partition("/")[2].removesuffix("/:fallback")
        match event:
            case events.TextDelta(text=text):
                self._models_spoke = True
                self._say(address, text)
            case events.OutputChunk(chunk=str(text)) if not self._models_spoke:
                self._say(address, text)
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
                failed = address.removesuffix("/:fallback")
                if failed != address and (reason := self._failures.get(failed)):
                    self._screen.note(f"{failed.partition('/')[2]} falls back: {reason}", "yellow")
            case events.StepFinished(output=output):
                self._close(address)
                if self._kinds.pop(address, "") in _LISTED and path:
                    self._screen.note(f"{path}: {brief(output)}", "dim")
            case events.StepFailed(type_name=name, message=message):
                self._failures[address] = f"{name}: {brief(message)}"
                if self._kinds.pop(address, "") == "model" and name != "CancelledError":
                    self._screen.note(f"The model failed: {name}: {brief(message)}", "yellow")

    def _say(self, address: str, text: str) -> None:
        self._speeches.setdefault(address, _Speech()).pieces.append(text)
        if address == next(iter(self._speeches)):
            self._screen.write(text)

    def _discard(self, address: str) -> None:
        waiting = address in self._speeches and address != next(iter(self._speeches))
        if waiting:
            del self._speeches[address]
            return
        if address in self._speeches or self.last_said:
            self._screen.note("(That reply was discarded.)", "yellow")
        self._close(address, discarded=True)

    def _close(self, address: str, *, discarded: bool = False) -> None:
        if discarded:
            self.last_said = ""
        if (speech := self._speeches.get(address)) is None:
            return
        speech.over = True
        speech.pieces = [] if discarded else speech.pieces
        while self._speeches and self._speeches[first := next(iter(self._speeches))].over:
            self.last_said = "".join(self._speeches.pop(first).pieces)
            self._screen.end_line()
            self._screen.write("".join(next(iter(self._speeches.values()), _Speech()).pieces))
