"""What the stock callbacks share: one account of how a step ended, and values as JSON."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphflow.journal.failures.describing import summary_of
from graphflow.journal.interrupts import Interrupt
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo
from graphflow.values.display import to_display_json


def enclosing_agent(info: StepInfo) -> StepInfo | None:
    """The nearest agent above a step."""
    step = info.parent
    while step is not None and step.kind != "agent":
        step = step.parent
    return step


@dataclass(frozen=True, slots=True)
class StepEnding:
    """How a step ended."""

    outcome: Literal["completed", "interrupted", "cancelled", "failed"]
    output: Any = None
    reply: Message | None = None
    """The output of a model call, unless a fallback wrote it."""
    error: Exception | None = None
    interrupts: Sequence[Interrupt] = ()

    @property
    def error_type(self) -> str | None:
        """The class name of the original exception."""
        return None if self.error is None else summary_of(self.error)[0]

    @property
    def error_message(self) -> str:
        """What the error says, which may quote content."""
        return "" if self.error is None else summary_of(self.error)[1]

    @property
    def usage(self) -> Usage | None:
        """What the step itself spent."""
        return self.reply.usage if self.reply else None


class BaseCallback(CallbackHandler, ABC):
    """A callback that gets every way in which a step can end through one method, `_finish`."""

    def __init__(self) -> None:
        self._answered_by_fallback: set[int] = set()
        """The ids of model steps that a fallback answered. Its own step counts the tokens."""

    @abstractmethod
    def _finish(self, info: StepInfo, ending: StepEnding, token: Any) -> None: ...

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        if info.parent is not None and info.parent.kind == "model":
            self._answered_by_fallback.add(id(info.parent))
        own = info.kind == "model" and id(info) not in self._answered_by_fallback
        self._answered_by_fallback.discard(id(info))
        self._finish(info, StepEnding("completed", output, output if own else None), token)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        self._answered_by_fallback.discard(id(info))
        if isinstance(error, Exception):
            self._finish(info, StepEnding("failed", error=error), token)
        else:
            self._finish(info, StepEnding("cancelled"), token)

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        self._finish(info, StepEnding("interrupted", interrupts=interrupts), token)


def as_json(value: Any) -> str:
    """A value's display form as JSON text."""
    return json.dumps(to_display_json(value), ensure_ascii=False)
