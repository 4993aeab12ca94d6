"""Callbacks, which watch steps and cannot change them."""

import inspect
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from graphflow.base.redaction import redact_record
from graphflow.errors import DefinitionError
from graphflow.journal.interrupts import Interrupt
from graphflow.runtime.signals import Abort, Continued, Paused
from graphflow.values.fast import quick_init

logger = logging.getLogger("graphflow")
logger.addFilter(redact_record)  # For every module, since they all log to this one logger.


@quick_init
@dataclass(frozen=True, slots=True, kw_only=True)
class StepInfo:
    """The step that a callback is about."""

    kind: str
    """"graph", "node", "route", "agent", "hook", "model", "tool", "function" or "step"."""
    name: str
    address: str
    checkpoint_id: str | None
    conversation_id: str | None
    details: Mapping[str, Any]
    """A model's "provider"; a tool's "description" and "call_id"."""
    parent: "StepInfo | None" = field(repr=False)
    trace_context: dict[str, str] = field(repr=False)
    """What a tracer puts here when a run's first step starts, it finds again on resume."""


def shows_input(info: StepInfo) -> bool:
    """Whether clients, logs and spans may show a step's input.

    What users' code passes to a function may be a client or a key. A node's input is only what its
    graph or another node gave.
    """
    return info.parent is None or info.kind in ("graph", "node", "route", "agent", "model", "tool")


class CallbackHandler:
    """Watches steps. Override the methods you need; they run on the event loop, so keep them quick.

    Whatever `on_start` returns comes back as `token` in exactly one of `on_end`, `on_error` and
    `on_interrupt`, in the same task. A method that raises is logged, and the run goes on.
    """

    def on_start(self, info: StepInfo, input: Any) -> Any:
        """A step begins. For a step that takes a stream, `input` is None."""

    def on_input_chunk(self, info: StepInfo, chunk: Any, token: Any) -> None:
        """A function that takes a stream read a chunk of it."""

    def on_chunk(self, info: StepInfo, chunk: Any, token: Any) -> None:
        """The step streamed a chunk."""

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        """The step returned."""

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        """The step raised, or was cancelled."""

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        """The step paused."""


_METHODS = [name for name in vars(CallbackHandler) if name.startswith("on_")]


def checked_callbacks(handlers: Iterable[CallbackHandler]) -> tuple[CallbackHandler, ...]:
    """Refuse a callback that would never be called, or never awaited."""
    handlers = tuple(handlers)
    for handler in handlers:
        if not isinstance(handler, CallbackHandler):
            raise DefinitionError(
                f"A callback must be a CallbackHandler instance, not {handler!r}."
            )
        for method in _METHODS:
            if inspect.iscoroutinefunction(getattr(handler, method)):
                raise DefinitionError(
                    f"{type(handler).__name__}.{method} is async, but callbacks are not awaited. "
                    "Make it a plain method, and queue slow work."
                )
    return handlers


class Registration:
    """Handlers that watch every run until `remove()`, or until the end of a `with` block."""

    active: tuple["Registration", ...] = ()
    _lock = threading.Lock()

    def __init__(self, handlers: Iterable[CallbackHandler]) -> None:
        self.handlers = checked_callbacks(handlers)
        with self._lock:
            Registration.active += (self,)

    def remove(self) -> None:
        """Stop watching new runs."""
        with self._lock:
            Registration.active = tuple(other for other in Registration.active if other is not self)

    def __enter__(self) -> "Registration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def add_global_handlers(*handlers: CallbackHandler) -> Registration:
    """Let handlers watch every run that starts from now on, in any thread."""
    return Registration(handlers)


def global_handlers() -> tuple[CallbackHandler, ...]:
    """The handlers that a new run starts with."""
    return tuple(handler for added in Registration.active for handler in added.handlers)


class StepSpan:
    """Reports one step to its callbacks. They end in reverse order, as nested blocks do."""

    def __init__(self, handlers: Iterable[CallbackHandler], info: StepInfo, value: Any) -> None:
        self.info = info
        self._tokens = [(handler, self._call(handler, "on_start", value)) for handler in handlers][
            ::-1
        ]

    def chunk_reporter(self, method: str = "on_chunk") -> Callable[[Any], None] | None:
        """A function that reports a chunk, or None if no handler looks at chunks."""
        ignoring = getattr(CallbackHandler, method)
        if all(
            getattr(getattr(handler, method), "__func__", None) is ignoring
            for handler, _ in self._tokens
        ):
            return None
        return partial(self._tell, method)

    def end(self, output: Any) -> None:
        """Report the result."""
        self._tell("on_end", output)

    def fail(self, error: BaseException) -> None:
        """Report any other end. A function that continues as new ends with no result."""
        if isinstance(error, Paused):
            self._tell("on_interrupt", error.interrupts)
        elif isinstance(error, Continued):
            self.end(None)
        else:
            self._tell("on_error", error.error if isinstance(error, Abort) else error)

    def _tell(self, method: str, value: Any) -> None:
        for handler, token in self._tokens:
            self._call(handler, method, value, token)

    def _call(self, handler: CallbackHandler, method: str, *arguments: Any) -> Any:
        try:
            return getattr(handler, method)(self.info, *arguments)
        except Exception:
            logger.exception(
                "%s.%s failed at %s", type(handler).__name__, method, self.info.address
            )
            return None
