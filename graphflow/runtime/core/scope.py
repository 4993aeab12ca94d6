"""What a step hands down to all the steps beneath it."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.values.classes import register_own_types
from graphflow.values.codec import Codec
from graphflow.values.fast import quick_init


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    """Names a value that steps share. With no codec it holds plain data, which is not copied."""

    key: str
    codec: Codec | None


@dataclass(frozen=True, slots=True)
class RepliesHeld:
    """The call option of steps whose words a handler above has to check before clients see any."""


register_own_types(RepliesHeld=RepliesHeld)  # So that it reaches the steps on other machines.


class Placement(Protocol):
    """Decides which agents and tools run on other machines."""

    def run_elsewhere(self, step: Any, work: Any, value: Any) -> Awaitable[Any] | None:
        """Do a Step's Work on another machine, or return None if it belongs on this one."""


@quick_init
@dataclass(frozen=True, slots=True)
class Scope:
    """What a step hands down to its children."""

    observers: tuple[CallbackHandler, ...] = ()
    options: tuple[Any, ...] = ()
    by_path: Mapping[str, tuple[tuple[CallbackHandler, ...], tuple[Any, ...]]] = field(
        default_factory=dict
    )
    """Further observers and options for single nodes, by their unnumbered addresses."""
    placement: Placement | None = None
    state: Cell | None = None
    defers_stop: bool = False
    """A request to stop does not keep the next step from starting: an ancestor picks the moment."""
    keys_in_use: tuple[str, ...] = ()
    """The idempotency keys that users' code has read, and may pass on within an input. A fork has
    other keys than its original, so they must not count in a digest."""
    may_repeat: bool = False
    """An ancestor may try again, and will then replay what has finished."""
