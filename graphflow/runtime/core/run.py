"""What all the steps of one run share."""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import anyio
import anyio.lowlevel

from graphflow.base.clock import Clock, in_millis, system_clock
from graphflow.journal.address import path_beneath
from graphflow.journal.cells import CellHistory
from graphflow.messages.message import Message
from graphflow.runtime.core.check import ReplayCheck
from graphflow.runtime.core.deps import Shared
from graphflow.runtime.core.durability import NO_STOP, Durability
from graphflow.runtime.core.items import RunItems, UnstoredItems
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Paused


class Playback(Protocol):
    """Makes a run a rehearsal, whose steps with effects get their results from a recording."""

    def perform(self, step: Any, value: Any) -> Awaitable[Any]:
        """Take the place of a Step's `work.perform`."""

    def checkpoint_id_at(self, step: Any) -> str | None:
        """The id that a Step's code takes for its run's."""

    def salt_at(self, address: str) -> str:
        """What the recorded digests of a step's children are salted with."""


class Run:
    """One pass over a run's code, from its root step until that returns, fails or pauses."""

    def __init__(
        self,
        deps: Any = None,
        clock: Clock = system_clock,
        *,
        durability: Durability | None = None,
        events: EventFeed | None = None,
        check: ReplayCheck | None = None,
        playback: Playback | None = None,
    ) -> None:
        self.deps, self.clock, self.playback = deps, clock, playback
        self.now = in_millis(clock)
        """Gives the time as records hold it."""
        self.durability, self.events, self.check = durability, events, check
        self.stop = durability.stop if durability else NO_STOP
        self.cells = durability.restored.cells if durability else CellHistory()
        self.trace_context = durability.restored.trace_context if durability else {}
        self.steps_started = 0
        self.unknown_outcomes: dict[str, Callable[[Exception | None], Awaitable[object]]] = {}
        """For each one without an answer, by its address, what takes that answer or pauses."""
        self.effects: dict[str, str] = {}
        """The tools that must not repeat and have taken effect in this pass, by their addresses."""
        # A stored run looks at once, before any step can add to `deps`.
        self._shared = Shared(deps) if durability and deps is not None else None

    @property
    def shared(self) -> Shared:
        """The objects in `deps`."""
        if self._shared is None:
            self._shared = Shared(self.deps)
        return self._shared

    @property
    def checkpoint_id(self) -> str | None:
        """The run's id, if it is stored."""
        return self.durability.checkpoint_id if self.durability else None

    @property
    def user(self) -> str | None:
        """Whose run it is, if it is stored."""
        return self.durability.user if self.durability else None

    @property
    def conversation(self) -> Sequence[Message]:
        """The messages that the run starts from."""
        return self.durability.conversation if self.durability else ()

    @cached_property
    def items(self) -> RunItems:
        """What it keeps outside its journal."""
        return (self.durability and self.durability.items) or UnstoredItems()

    @cached_property
    def key(self) -> str:
        """Makes this run's idempotency keys and interrupt ids differ from every other run's."""
        return self.durability.restored.key if self.durability else os.urandom(16).hex()

    @cached_property
    def cell_locks(self) -> Mapping[str, anyio.Lock]:
        """A lock for each cell, by its key."""
        return defaultdict(lambda: anyio.Lock(fast_acquire=True))

    async def settle_outcomes(self, step: str, failure: Exception | None = None) -> None:
        """Pause unless each unknown outcome beneath the step at this address has its answer.

        Call this before going on past a failure or a cancel, or what follows may repeat an effect.
        """
        pauses = []
        for address, settle in list(self.unknown_outcomes.items()):
            if path_beneath(address, step) is not None:
                try:
                    await settle(failure)
                except Paused as pause:
                    pauses.append(pause)
        if pauses:
            raise Paused.together(pauses)

    async def checkpoint(self) -> None:
        """Yield to the event loop, so that other tasks, a cancel and the events' reader can act."""
        await anyio.lowlevel.checkpoint()
        if self.events is not None and self.events.wait_for_room is not None:
            await self.events.wait_for_room()
