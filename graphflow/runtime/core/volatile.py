"""Notices when a resumed run reads an object in memory that lacks what the run wrote to it.

A resume does not repeat a finished step, so in another process that step's writes are missing. Each
step therefore lists its writes in its record, under `moved`, and a read compares those with the
writes that the object has had. An object is recognised in another process by the text of the line
that made it. If a deploy has changed that line, its writes are expected of each object that was
made outside of a run. Another line may also make the object, or a step that is not repeated. So one
that has had no write at all is suspected of lacking any lost write.
"""

import hashlib
import inspect
from collections.abc import Iterator
from itertools import count
from types import FrameType
from weakref import WeakKeyDictionary, WeakSet, finalize, ref

from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.step import Step, current_step

_LIVE: "WeakSet[VolatileWrites]" = WeakSet()
_TICKS = count()
_OUTSIDE = "+"
"""Marks the line of an object that was made outside of any run."""


class VolatileWrites:
    """The writes to one object that only this process holds. `maker` is the code that made it."""

    def __init__(self, kind: str, maker: FrameType) -> None:
        place = inspect.getframeinfo(maker)
        column = place.positions and place.positions.col_offset
        self._kind = kind
        self._made_in = [ref(step) for step in _running_steps()]
        line = _digest((place.function, place.code_context, column))
        self.prefix = f"{kind}:{'' if self._made_in else _OUTSIDE}{line}:"
        """How the labels of its writes begin."""
        self._made_at = next(_TICKS)
        self._writes: dict[str, int] = {}
        """When each write was made, by its digest."""
        self._expected: WeakKeyDictionary[Step, dict[str, str]] = WeakKeyDictionary()
        self._if_kept: set[str] = set()
        """The labels that the steps which made the object store only if it outlives them."""
        finalize(self, _forget, self._made_in, self._if_kept)
        _LIVE.add(self)

    def note(self, content: object) -> None:
        """Take in a write. The same `content` in another process counts as the same write."""
        write = _digest(content)
        self._writes[write] = next(_TICKS)
        inner = self._steps_since_made()[:-1]
        for step in inner:
            step.note_moved(self.prefix + write)
        for step in _running_steps()[len(inner) : -1]:
            step.note_moved(label := f"{self._kind}::{write}")
            self._if_kept.add(label)

    def has_had(self, label: str, *, since: int) -> bool:
        """Whether the object has had the write with this label, after the tick `since`."""
        return self._writes.get(label.rpartition(":")[2], -1) > since

    def lost_step(self) -> str | None:
        """The address of a finished step of this run whose write the object lacks, if any."""
        if not (steps := self._steps_since_made()):
            return None
        if (top := steps[-1]) not in self._expected:
            self._expected[top] = dict(self._stored_writes(top.replay.node))
        # One line may make several objects, of which each has had only its own writes.
        holders = list(_LIVE) if self._writes and self._expected[top] else []
        self._expected[top] = lost = {
            label: address
            for label, address in self._expected[top].items()
            if not any(holder.has_had(label, since=self._made_at) for holder in holders)
        }
        return next(iter(lost.values()), None)

    def suspected_step(self) -> str | None:
        """If the object has had no write, the address of a finished step whose write is lost."""
        if self._writes or not (steps := _running_steps()):
            return None
        # One that is made between two segments may stand for an older one, which is still alive.
        holders, since = list(_LIVE), -1 if self._made_in else self._made_at
        prefix = f"{self._kind}:"
        lost = (
            address
            for label, address in _stored_beneath(steps[-1].replay.node, prefix, deep=False)
            if not any(holder.has_had(label, since=since) for holder in holders)
        )
        return next(lost, None)

    def _stored_writes(self, node: ReplayNode) -> Iterator[tuple[str, str]]:
        """The writes that may be this object's: its line's, and those of a line that is gone."""
        yield from _stored_beneath(node, self.prefix, deep=True)
        if not self._made_in:
            lines = tuple(holder.prefix for holder in list(_LIVE))
            for label, address in _stored_beneath(node, f"{self._kind}:{_OUTSIDE}", deep=True):
                if not label.startswith(lines):
                    yield label, address

    def _steps_since_made(self) -> list[Step]:
        """The running steps, up to the nearest in which the object was made, or else the root."""
        steps, made_in = _running_steps(), [step() for step in self._made_in]
        last = next((depth for depth, step in enumerate(steps) if step in made_in), len(steps))
        return steps[: last + 1]


def _stored_beneath(node: ReplayNode, prefix: str, *, deep: bool) -> Iterator[tuple[str, str]]:
    """The label of each write that a stored step made, with that step's address.

    Unless it is `deep`, this leaves out the writes to objects that ended with a finished step.
    """
    pending = list(node.children.values())
    while pending:
        child = pending.pop()
        if deep or child.outcome is None:
            pending += child.children.values()
        if child.stored and child.outcome is not None:
            for label in child.outcome.get("moved", ()):
                if label.startswith(prefix):
                    yield label, child.outcome["address"]


def _forget(steps: list[ref[Step]], labels: set[str]) -> None:
    for reference in steps:
        if labels and (step := reference()):
            step.forget_moved(labels)


def _running_steps() -> list[Step]:
    step = current_step.get()
    return [] if step is None else list(step.lineage())


def _digest(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:12]
