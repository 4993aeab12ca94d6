"""Where a step stands, and how it ended."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphflow.errors import StepError
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.runtime.observers import CallbackHandler, StepInfo
from graphflow.runtime.signals import Interrupt


def enclosing_agent(info: StepInfo) -> StepInfo | None:
    """The nearest agent above a step."""
    step = info.parent
    while step is not None and step.kind != "agent":
        step = step.parent
    return step


def shows_input(info: StepInfo) -> bool:
    """Whether a step's input is content. A helper function's may be a client or a key."""
    return info.parent is None or info.kind in ("graph", "agent", "model", "tool")


@dataclass(frozen=True, slots=True)
class Ending:
    """How a step ended."""

    outcome: Literal["completed", "interrupted", "cancelled", "failed"]
    output: Any = None
    reply: Message | None = None
    """The output, if the step is a model call and that model wrote it."""
    error: Exception | None = None
    interrupts: Sequence[Interrupt] = ()

    @property
    def error_type(self) -> str | None:
        """The name of the class that was first raised."""
        if isinstance(self.error, StepError):
            return self.error.type_name
        return None if self.error is None else type(self.error).__name__

    @property
    def error_message(self) -> str:
        """What the error says, which may quote content."""
        return self.error.message if isinstance(self.error, StepError) else str(self.error)

    @property
    def usage(self) -> Usage | None:
        """What the step itself spent."""
        return self.reply.usage if self.reply else None


class Observer(CallbackHandler, ABC):
    """A handler that takes all the ways a step can end in one method."""

    def __init__(self) -> None:
        self._fell_back: set[int] = set()
        """Model steps whose output is a fallback's, which must not be counted twice."""

    @abstractmethod
    def _finish(self, info: StepInfo, ending: Ending, token: Any) -> None: ...

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        if info.parent is not None and info.parent.kind == "model":
            self._fell_back.add(id(info.parent))
        own = info.kind == "model" and id(info) not in self._fell_back
        self._fell_back.discard(id(info))
        self._finish(info, Ending("completed", output, output if own else None), token)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        self._fell_back.discard(id(info))
        if isinstance(error, Exception):
            self._finish(info, Ending("failed", error=error), token)
        else:
            self._finish(info, Ending("cancelled"), token)

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        self._finish(info, Ending("interrupted", interrupts=interrupts), token)
