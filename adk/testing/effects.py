"""Seeing a program's side effects, and which step had each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any

from graphflow.errors import UsageError
from graphflow.journal.address import is_root, is_within, moved, numbered, root_of
from graphflow.journal.interrupts import Interrupt
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo
from graphflow.values.copying import copy_data
from graphflow.values.parts import same

Listener = Callable[[Any, str | None], None]

_listeners: dict[int, Listener] = {}
"""By the id of an Effects that is under test."""


class Effects:
    """Where a test's fake services note what they do, for `assert_durable` to check."""

    def __init__(self) -> None:
        self.recorded: list[Any] = []
        """The effects so far. After `assert_durable`, those of one run without a crash."""

    def record(self, effect: Any, *, key: str | None = None) -> None:
        """Note an effect, such as `("charge", 900)`, and the idempotency key that came with it."""
        self.recorded.append(effect := copy_data(effect))
        if (listener := _listeners.get(id(self))) is not None:
            listener(effect, key)


@contextmanager
def listening(effects: Effects, listener: Listener) -> Iterator[None]:
    """Empty an Effects, and pass on each effect and its key while the block lasts."""
    if id(effects) in _listeners:
        raise UsageError("This Effects is in use. Give each concurrent test its own.")
    effects.recorded, _listeners[id(effects)] = [], listener
    try:
        yield
    finally:
        del _listeners[id(effects)]


@dataclass(eq=False)
class Visit:
    """One time that a step's code was entered."""

    address: str
    kind: str
    segment: int
    children: list[str] = field(default_factory=list)
    """The addresses of the steps that it has started so far."""
    paused: bool = False


@dataclass(frozen=True, eq=False)
class Effect:
    """One call of `Effects.record`."""

    value: Any
    key: str | None
    visit: Visit
    children_before: int
    """How many steps the visit had started by then."""


current_visit: ContextVar[Visit | None] = ContextVar("current_visit", default=None)


class Observer(CallbackHandler):
    """Watches one run through all its segments, and notes which step has each effect."""

    def __init__(self, checkpoint_id: str) -> None:
        self._checkpoint_id = checkpoint_id
        self.segment = 0
        self.times_continued = 0
        self.visits: list[Visit] = []
        self.outputs: dict[str, Any] = {}
        """By address, in the order in which the steps returned."""
        self.effects: list[Effect] = []
        self.unplaced: list[Any] = []
        """Effects from a task or a thread that no step started."""

    def unique(self, address: str) -> str:
        """An address that does not recur when the run continues as new, as in `poll#2/check`."""
        root = root_of(address)
        return moved(address, root, numbered(root, self.times_continued + 1))

    def note_effect(self, value: Any, key: str | None) -> None:
        """Put an effect down to the step whose code is running."""
        if (visit := current_visit.get()) is None:
            self.unplaced.append(value)
        else:
            self.effects.append(Effect(value, key, visit, len(visit.children)))

    def effects_within(self, address: str) -> list[Effect]:
        """The effects of a step and of those beneath it, without their repeats."""
        distinct, _ = split_repeats(self.effects)
        return [effect for effect in distinct if is_within(effect.visit.address, address)]

    def on_start(self, info: StepInfo, input: Any) -> Token[Visit | None] | None:
        if info.checkpoint_id != self._checkpoint_id:
            return None  # To this run, a graph that a step invokes is only that step's own code.
        address = self.unique(info.address)
        if (parent := current_visit.get()) and is_within(address, parent.address):
            parent.children.append(address)
        self.visits.append(visit := Visit(address, info.kind, self.segment))
        return current_visit.set(visit)

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        if token is not None:
            self.outputs[self.unique(info.address)] = output
            self.times_continued += is_root(info.address)  # If anything follows, it is new.
            current_visit.reset(token)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        if token is not None:
            current_visit.reset(token)

    def on_interrupt(self, info: StepInfo, interrupts: Sequence[Interrupt], token: Any) -> None:
        if token is not None and (visit := current_visit.get()):
            visit.paused = True
            current_visit.reset(token)


def split_repeats(effects: Iterable[Effect]) -> tuple[list[Effect], list[tuple[Effect, Effect]]]:
    """The effects that count once each, and the pairs of an effect and its repeat on a resume.

    Equal effects of a step within one segment, as in a loop or a retry, are not repeats.
    """
    distinct: list[Effect] = []
    repeats: list[tuple[Effect, Effect]] = []
    by_step: defaultdict[str, list[Effect]] = defaultdict(list)
    not_yet_repeated: dict[tuple[str, int], list[Effect]] = {}
    for effect in effects:
        address, segment = effect.visit.address, effect.visit.segment
        earlier = not_yet_repeated.setdefault((address, segment), list(by_step[address]))
        if (first := _take_equal(earlier, effect)) is None:
            distinct.append(effect)
            by_step[address].append(effect)
        else:
            repeats.append((first, effect))
    return distinct, repeats


def surplus(effects: Iterable[Effect], others: Iterable[Effect]) -> list[Effect]:
    """The effects that are left once each of `others` has been paired with an equal one."""
    left = list(effects)
    for other in others:
        _take_equal(left, other)
    return left


def is_equal(a: Any, b: Any) -> bool:
    """As `==`, and also for values such as NaN and arrays, where that would not do."""
    return same(a, b) or (a == b) is True


def _take_equal(effects: list[Effect], wanted: Effect) -> Effect | None:
    """Remove and return an effect of the same value: of the same key or step, if there is one."""
    found = min(
        (effect for effect in effects if is_equal(effect.value, wanted.value)),
        key=lambda effect: (effect.key != wanted.key, effect.visit.address != wanted.visit.address),
        default=None,
    )
    if found is not None:
        effects.remove(found)
    return found
