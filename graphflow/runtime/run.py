"""What all the steps of one run share."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import anyio.lowlevel

from graphflow.base.clock import Clock, now_millis, system_clock
from graphflow.journal.records import Record
from graphflow.messages.message import Message
from graphflow.runtime import events
from graphflow.runtime.cells import Updates
from graphflow.runtime.inbox import Inbox
from graphflow.runtime.journal import Journal
from graphflow.runtime.observers import CallbackHandler, StepInfo
from graphflow.runtime.pipe import Pipe
from graphflow.runtime.signals import Interrupt

if TYPE_CHECKING:
    from graphflow.runtime.fleet import Fleet

SafePoint = Literal["after_model", "after_tools"]


class Run:
    """A bare `invoke` sets almost none of this. The Runner fills in the rest."""

    checkpoint_id: str | None = None
    conversation_id: str | None = None
    conversation: Sequence[Message] = ()
    journal: Journal | None = None
    inbox: Inbox
    events: "EventFeed | None" = None
    questions: dict[str, Record]
    """The "asked" records of its pauses, by id."""
    answers: dict[str, Any]
    """The answers that no pause has taken yet, by id."""
    refusal: Exception | None = None
    """Why a pause did not take its answer."""
    actor: str | None = None
    fleet: "Fleet | None" = None
    aimed: Mapping[str, tuple[tuple[CallbackHandler, ...], tuple[Any, ...]]] = {}
    """The callbacks and options for each node path."""
    stop_at: frozenset[SafePoint] = frozenset()
    """Where agents are to stop. Outside an agent, any of these stops the next step."""
    checking: Literal["", "fit", "rerun"] = ""
    """The run is only being compared with the code, and must start nothing new."""
    checked_to = ""
    """The address of the step at which that comparison ran out of journal."""

    def __init__(self, deps: Any = None, clock: Clock = system_clock) -> None:
        self.deps = deps
        self.clock = clock
        self.updates = Updates()
        self.step_count = 0
        self.trace_context: dict[str, str] = {}

    @cached_property
    def key(self) -> str:
        """Makes this run's idempotency keys and interrupt ids its own."""
        return os.urandom(16).hex()

    def now(self) -> int:
        """The time as records hold it: milliseconds since 1970."""
        return now_millis(self.clock)

    def is_due(self, question: Record) -> bool:
        """Whether a wait has its answer or event, or its time is up."""
        return (
            question["id"] in self.answers
            or question.get("wake_at", float("inf")) <= self.now()
            or self.inbox.find(question) is not None
        )

    async def breathe(self) -> None:
        """Let other tasks, a cancellation and a slow reader of events have their turn."""
        await anyio.lowlevel.checkpoint()
        if self.events is not None:
            await self.events.pipe.room()


class EventFeed(CallbackHandler):
    """Numbers a streamed run's events, and makes those that mark each step's start and end."""

    def __init__(self, pipe: Pipe | None = None) -> None:
        self.pipe = pipe or Pipe()
        self._count = 0

    def skip_to(self, seq: int) -> None:
        """Number the events from `seq` on, since another process may have numbered some."""
        self._count = max(self._count, seq)

    def emit(self, event: Callable[..., events.Event], address: str, *fields: Any) -> None:
        """Make an event and send it."""
        self._count += 1
        self.pipe.put(event(self._count, address, *fields))

    def on_start(self, info: StepInfo, input: Any) -> None:
        self.emit(events.StepStarted, info.address, info.name, info.kind)

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        self.emit(events.StepFinished, info.address, output)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        self.emit(events.StepFailed, info.address, type(error).__name__, str(error))

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        self.emit(events.StepPaused, info.address)


class OutputEvents(Pipe):
    """Turns the chunks of a run's own output into events."""

    def __init__(self, feed: EventFeed, address: str) -> None:
        super().__init__()
        self._emit = partial(feed.emit, events.OutputChunk, address)

    def put(self, chunk: Any) -> None:
        self.used = True
        self._emit(chunk)
