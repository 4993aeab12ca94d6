"""Noticing that a rehearsal makes two recorded calls the other way round.

Calls have an order only beneath a step that runs its children one at a time. Timing cannot tell
that, since a served call takes no time.
"""

from collections.abc import Iterable
from itertools import pairwise

from adk.runner.recording import RecordedCall
from graphflow.journal.address import lineage_of, nearest_in, unnumbered, without_root
from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.step import Step
from graphflow.scheduler.graph_work import GraphWork


class CallOrder:
    """Is told of each recorded call that a step gets."""

    def __init__(self, calls: Iterable[RecordedCall]) -> None:
        self._calls = list(calls)
        self._positions = {id(call): position for position, call in enumerate(self._calls)}
        self._paths_in_turn: set[str] = set()
        self._latest: dict[str, tuple[str, int, int]] = {}
        """By a step's address: its present child, and the last recorded position that was reached
        before that child, and so far."""
        self.moved: list[tuple[str, RecordedCall, RecordedCall]] = []
        """The address of each call that has moved, the call, and one that it used to precede."""

    def note(self, step: Step, call: RecordedCall) -> None:
        """Take in that a step has got a call."""
        position, earlier = self._positions[id(call)], []
        for child, parent in pairwise(step.lineage()):
            if _runs_in_turn(parent):
                self._paths_in_turn.add(unnumbered(without_root(parent.address)))
                present, before, so_far = self._latest.get(parent.address, ("", -1, -1))
                before = before if present == child.address else so_far
                self._latest[parent.address] = child.address, before, max(so_far, position)
                earlier += [self._calls[before]] if before > position else []
        for other in earlier:
            if _identity(call) != _identity(other) and self._ran_in_turn(call, other):
                self.moved.append((step.address, call, other))
                break

    def _ran_in_turn(self, first: RecordedCall, second: RecordedCall) -> bool:
        common = nearest_in({*lineage_of(first.address)}, second.address)
        return unnumbered(without_root(common)) in self._paths_in_turn


def _identity(call: RecordedCall) -> object:
    """Two calls that share this can change places with no difference."""
    return call.name, call.arguments, call.digest


def _runs_in_turn(step: Step) -> bool:
    if isinstance(work := unwrapped(step.work), GraphWork):
        return not (work.plan.shape.merges or work.plan.streams_inside)
    return work.fn is not None or work.kind in ("agent", "hook")
