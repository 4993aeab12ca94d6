"""What the journal leaves out: inputs, retries, and steps that are under way or ended the run."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from adk.wire.steps import StepStatus
from graphflow.base.clock import system_clock
from graphflow.errors import StepError
from graphflow.journal.address import unnumbered
from graphflow.journal.interrupts import Interrupt
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo
from graphflow.values.delta import Data, to_text
from graphflow.values.display import to_display_json

MAX_NOTES = 50_000
MAX_PREVIEW = 2000  # characters

# An agent stores one step for all the attempts at a reply, and one for those at a tool's result.
_STORED_AS = {("model", "attempt"): "reply", ("tool", "run"): "result"}


@dataclass(slots=True)
class Note:
    """What this process saw of a step."""

    kind: str
    started_at: datetime
    input: Data
    clipped: bool
    status: StepStatus = "running"
    retries: int = 0
    failed_at: datetime | None = None
    error: StepError | None = None
    first_error: StepError | None = None
    """The failure after which its fallback took over."""


class LiveSteps(CallbackHandler):
    """Keeps notes on the latest steps."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, OrderedDict[str, Note]] = OrderedDict()
        self._count = 0

    def of(self, id: str) -> dict[str, Note]:
        """A run's notes by address, in the order in which the steps began."""
        return self._runs.get(id, {})

    def forget(self, id: str) -> None:
        """Drop a run's notes."""
        self._count -= len(self._runs.pop(id, ()))

    def on_start(self, info: StepInfo, input: Any) -> list[Note]:
        id, (address, kind) = info.checkpoint_id or "", _as_stored(info)
        notes = self._runs.setdefault(id, OrderedDict())
        self._runs.move_to_end(id)
        if (note := notes.get(address)) is None:
            note = notes[address] = Note(kind, system_clock(), *preview(_shown(info, input)))
            self._count += 1
            self._make_room()
        elif note.error is not None or info.details.get("attempt", 1) > 1:
            note.retries += 1
        # Callbacks see a step fail before its fallback starts, and hear no more of that step.
        affected = [note]
        if address.endswith("/:fallback") and (failed := _nearest_above(notes, address)):
            failed.first_error = failed.error or failed.first_error
            affected.append(failed)
        for each in affected:
            each.status, each.error, each.failed_at = "running", None, None
        return affected

    def on_end(self, info: StepInfo, output: Any, token: list[Note]) -> None:
        for note in token:
            note.status = "completed"

    def on_error(self, info: StepInfo, error: BaseException, token: list[Note]) -> None:
        if not isinstance(error, Exception):
            self.on_interrupt(info, (), token)
            return
        for note in token:
            note.status, note.failed_at = "failed", system_clock()
            note.error = StepError(type(error).__name__, str(error)[:1000])

    def on_interrupt(
        self, info: StepInfo, interrupts: Sequence[Interrupt], token: list[Note]
    ) -> None:
        for note in token:
            note.status = "waiting"

    def _make_room(self) -> None:
        if self._count > MAX_NOTES:
            id, notes = next(iter(self._runs.items()))
            notes.popitem(last=False)
            self._count -= 1
            if not notes:
                del self._runs[id]


def preview(data: Data) -> tuple[Data, bool]:
    """The data, or the start of its text if that is long; and whether it was clipped."""
    text = data if isinstance(data, str) else to_text(data)
    return (text[:MAX_PREVIEW], True) if len(text) > MAX_PREVIEW else (data, False)


def _nearest_above(notes: dict[str, Note], address: str) -> Note | None:
    while (address := address.rpartition("/")[0]) and address not in notes:
        pass
    return notes.get(address)


def _as_stored(info: StepInfo) -> tuple[str, str]:
    parent, _, last = info.address.rpartition("/")
    kind = _STORED_AS.get((info.kind, unnumbered(last)))
    if kind and info.parent and info.parent.kind == "agent" and info.parent.address != parent:
        return parent, kind
    return info.address, info.kind


def _shown(info: StepInfo, input: Any) -> Data:
    if info.kind in ("step", "hook"):  # They are handed connections, keys and live state.
        return None
    # The whole history at each model call would make a long run cost its length squared.
    return to_display_json(list(input.messages[-1:]) if isinstance(input, ModelRequest) else input)
