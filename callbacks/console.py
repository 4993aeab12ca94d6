"""A run as a tree on the console."""

import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TextIO

from graphflow import Message
from graphflow.base.escaping import on_one_line
from graphflow.messages.answers import shown_message
from graphflow.runtime.observe.callbacks import StepInfo
from graphflow.telemetry.endings import BaseCallback, StepEnding, as_json

PREVIEW_LENGTH = 80
_ASCII_LINES = str.maketrans("├└│─", "|`|-")
_printing = threading.Lock()


@dataclass(slots=True)
class _TreeRow:
    text: str
    parent: "_TreeRow | None"
    began: float = field(default_factory=perf_counter)
    children: list["_TreeRow"] = field(default_factory=list)
    hidden: bool = False


class ConsoleHandler(BaseCallback):
    """Prints each run as a tree, in one piece, when it ends or pauses.

    Args:
        file: Where to print. The default is standard output.
        capture_content: Whether to show the start of arguments, results and error messages.
    """

    def __init__(self, *, file: TextIO | None = None, capture_content: bool = True) -> None:
        super().__init__()
        self._file, self._content = file, capture_content
        self._running: dict[int, _TreeRow] = {}

    def on_start(self, info: StepInfo, input: Any) -> Any:
        text = f"{info.kind} {on_one_line(info.name)}"
        if info.kind == "tool" and self._content:
            text += f" {_preview(input)}"
        row = self._running[id(info)] = _TreeRow(text, self._running.get(id(info.parent)))
        if row.parent is not None:
            row.parent.children.append(row)
        return row

    def _finish(self, info: StepInfo, ending: StepEnding, row: _TreeRow) -> None:
        del self._running[id(info)]
        row.hidden = info.kind == "hook" and ending.outcome == "completed" and not row.children
        row.text += f" ({_measures(info, ending, perf_counter() - row.began)})"
        row.text += self._outcome(info, ending)
        if row.parent is None:
            self._print("".join(f"{line}\n" for line in _lines(row)))

    def _outcome(self, info: StepInfo, ending: StepEnding) -> str:
        match ending.outcome:
            case "completed":
                shown = self._content and ending.output is not None and info.kind != "hook"
                return f" -> {_preview(ending.output)}" if shown else ""
            case "interrupted":
                kinds = ", ".join(dict.fromkeys(interrupt.kind for interrupt in ending.interrupts))
                return f" paused: {kinds}" if kinds else " paused"
            case "cancelled":
                return " cancelled"
        reason = f": {_shorten(ending.error_message)}" if self._content else ""
        return f" failed: {on_one_line(str(ending.error_type))}{reason}"

    def _print(self, tree: str) -> None:
        file = self._file or sys.stdout
        encoding = getattr(file, "encoding", None) or "utf-8"
        if not encoding.lower().startswith("utf"):
            tree = (
                tree.translate(_ASCII_LINES).encode(encoding, "backslashreplace").decode(encoding)
            )
        with _printing:
            print(tree, end="", file=file, flush=True)


def _lines(row: _TreeRow, first: str = "", rest: str = "") -> Iterator[str]:
    yield first + row.text
    children = [child for child in row.children if not child.hidden]
    for child in children:
        branch, trunk = ("└─ ", "   ") if child is children[-1] else ("├─ ", "│  ")
        yield from _lines(child, rest + branch, rest + trunk)


def _measures(info: StepInfo, ending: StepEnding, seconds: float) -> str:
    measures = [f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"]
    if (attempt := info.details.get("attempt", 1)) > 1:
        measures.append(f"attempt {attempt}")
    if usage := ending.usage:
        measures.append(f"{usage.input_tokens} in, {usage.output_tokens} out")
    return ", ".join(measures)


def _preview(value: Any) -> str:
    if not isinstance(value, Message):
        return _shorten(value if isinstance(value, str) else as_json(value))
    calls = ", ".join(call.name for call in value.tool_calls)
    return _shorten(f"calls {calls}" if calls else shown_message(value).text)


def _shorten(text: str) -> str:
    return on_one_line(text[:PREVIEW_LENGTH]) + ("..." if len(text) > PREVIEW_LENGTH else "")
