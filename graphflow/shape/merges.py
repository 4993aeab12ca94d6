"""Find where values meet, and the shapes whose result would depend on timing.

Only a fork makes two values out of one. So at each fork we give every output a label, and carry
the labels along all edges in the order of the run. Places that share a label are alternatives, or
the arms of a later fork, which has a walk of its own. A place that two labels reach can get two
values at once: it needs a merge, and one value with a fresh label goes on from it.

A loop must be down to one label before it can be left. Otherwise one value could leave while
another goes round again, and what follows the loop would run once or twice as timing has it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from graphflow.shape.loops import Layout, Level
from graphflow.shape.wiring import Exit, Fault

_SIDE_ARM = (
    "One arm leaves the loop while another carries on: route that arm back to the loop's head, "
    "and leave the loop by a single branch."
)
_WORKER_DECIDES = (
    "One of several parallel arms can leave the loop while another is still in it: join the arms, "
    "and let the node that joins them decide whether to go round again or leave."
)
_ARM_IS_A_LOOP = (
    "The arm that is sent back is itself a loop, so the two loops cannot be told apart: put a "
    "pass-through node before that arm, and send the work back to that node."
)

_NARROW = 8
"""The widest frontier worth remembering. Describing wide ones at every step would be quadratic."""

_Label: TypeAlias = object


class _Place(NamedTuple):
    """A node in one round of a loop. Places sort in the order of the run."""

    round: int
    rank: int
    node: int


class _Frontier:
    """The places that the labels have come to."""

    def __init__(self) -> None:
        self.labels: dict[_Place, _Label] = {}
        self.queue: list[_Place] = []

    def add(self, place: _Place, label: _Label) -> bool:
        """Bring a label to a place, and say whether it met another there."""
        if place not in self.labels:
            self.labels[place] = label
            heappush(self.queue, place)
        elif self.labels[place] is not label:
            self.labels[place] = object()
            return True
        return False

    def take(self, last_rank: int) -> dict[_Place, _Label]:
        """Remove the earliest places, up to a rank in their round."""
        taken = {}
        limit = (self.queue[0].round, last_rank + 1)
        while self.queue and self.queue[0] < limit:
            place = heappop(self.queue)
            taken[place] = self.labels.pop(place)
        return taken

    def pattern(self) -> Hashable:
        """All that decides the rest of the walk: the places, and which of them share a label."""
        now = self.queue[0].round
        numbers: dict[_Label, int] = {}
        return tuple(
            (place.round - now, place.rank, numbers.setdefault(self.labels[place], len(numbers)))
            for place in sorted(self.queue)
        )


class Merges:
    """Where values can arrive together, and the timing faults found on the way."""

    def __init__(self, layout: Layout, exits: Sequence[Sequence[Exit]]) -> None:
        self.forward: set[int] = set()  # nodes where forward values meet
        self.back: set[int] = set()  # heads where values on back edges meet
        self.faults: dict[int, Fault] = {}  # one for each node that leaves a loop too early
        self._layout = layout
        self._seen: set[tuple[Level, Hashable]] = set()
        for node in layout.rank:
            if len(ways := exits[node]) == 1 and len(ways[0].targets) == 1:
                continue
            ways = [way for way in ways if not layout.rank.keys().isdisjoint(way.targets)]
            if len(ways) > 1 or any(way.pick != "one" and len(way.targets) > 1 for way in ways):
                self._follow_fork(node, ways)

    def _follow_fork(self, fork: int, ways: Sequence[Exit]) -> None:
        layout = self._layout
        if len(ways) > 1 and fork in layout.level[fork].leavers:
            self.faults[fork] = Fault("timing", (fork,), _SIDE_ARM)
            return

        # A multi-branch's picks all stay in or all leave each loop: it forks on each level apart.
        frontiers: dict[Level, _Frontier] = defaultdict(_Frontier)
        for target, label in _outputs(ways):
            if target in layout.rank:
                frontier = frontiers[layout.level_of_edge(fork, target)]
                self._send(frontier, _Place(0, layout.rank[fork], fork), [target], label)
        for level, frontier in frontiers.items():
            self._walk(fork, level, frontier)

    def _walk(self, fork: int, level: Level, frontier: _Frontier) -> None:
        """Carry the labels through a level until one is left.

        This ends in a loop too: labels take every edge, so each round brings them nearer to a
        node that can leave, where the walk stops with a fault if they have not all met.
        """
        layout = self._layout
        if level.parent and not level.leavers:
            return  # an endless loop, which is reported as that
        while len(frontier.queue) > 1:
            if self._was_seen(level, frontier):
                return
            place = frontier.queue[0]
            unit = layout.unit(place.node, level)
            label = self._pass_through(fork, unit, frontier)
            if not frontier.queue:
                return
            targets = layout.targets_of(unit)
            if not all(level.holds(layout.rank[target]) for target in targets):
                self._refuse(fork, level, unit)
                return
            self._send(frontier, place, targets, label)

    def _pass_through(self, fork: int, unit: int | Level, frontier: _Frontier) -> _Label:
        """Take the labels that have come to the earliest unit, and return the one that goes on."""
        taken = frontier.take(unit.gate if isinstance(unit, Level) else self._layout.rank[unit])
        labels = set(taken.values())
        if isinstance(unit, int) or len(labels) == 1:
            return labels.pop()
        inner = _Frontier()
        for place, label in taken.items():
            inner.add(place, label)
        self._walk(fork, unit, inner)
        return object()

    def _send(
        self, frontier: _Frontier, origin: _Place, targets: Iterable[int], label: _Label
    ) -> None:
        for target in targets:
            is_back = self._layout.is_back(origin.node, target)
            place = _Place(origin.round + is_back, self._layout.rank[target], target)
            if frontier.add(place, label):
                (self.back if is_back else self.forward).add(target)

    def _was_seen(self, level: Level, frontier: _Frontier) -> bool:
        """Spare each fork of a long chain with side arms from walking the rest of it again."""
        if len(frontier.queue) > _NARROW:
            return False
        known = len(self._seen)
        self._seen.add((level, frontier.pattern()))
        return len(self._seen) == known

    def _refuse(self, fork: int, loop: Level, unit: int | Level) -> None:
        leaver = unit if isinstance(unit, int) else min(unit.leavers & loop.leavers)
        joins_outer_arms = (
            not loop.holds(self._layout.rank[fork])
            and leaver in self.forward
            and leaver not in loop.heads
        )
        hint = _ARM_IS_A_LOOP if joins_outer_arms else _WORKER_DECIDES
        nodes = (leaver,) if leaver == fork else (leaver, fork)
        self.faults.setdefault(leaver, Fault("timing", nodes, hint))


def _outputs(ways: Sequence[Exit]) -> Iterator[tuple[int, _Label]]:
    """Label a fork's targets. Those of a single branch exclude each other, and share a label."""
    for way in ways:
        shared = object()
        for target in dict.fromkeys(way.targets):
            yield target, shared if way.pick == "one" else object()
