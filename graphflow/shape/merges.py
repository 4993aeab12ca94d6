"""Finding the nodes at which values can arrive together, and shapes that depend on timing.

Having two incoming edges does not make a node a merge: the arms of a branch never both run. Two
values exist at once only after a fork, so the analysis follows each fork in turn.

It gives each of the fork's outputs a label, and pushes the labels along all edges in rank order.
The arms of a branch share one label, since only one of them runs. The arms of a later fork share
one too, since that fork is followed separately. A node that two different labels reach can get two
values at once. It is a merge, and its one output goes on under a new label. The walk ends when
only one place is left.

Inside a loop, all labels must have merged before any of them reaches a node that can leave it.
Otherwise one value could leave while another goes round again, and what follows the loop would run
once or twice depending on timing. That is reported as a fault.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from graphflow.shape.loops import Layout, Level
from graphflow.shape.wiring import Fault, NodeExit

_HINT_SIDE_ARM = (
    "One arm leaves the loop while another carries on: route that arm back to the loop's head, "
    "and leave the loop by a single branch."
)
_HINT_PARALLEL_EXIT = (
    "One of several parallel arms can leave the loop while another is still in it: join the arms, "
    "and let the node that joins them decide whether to go round again or leave."
)
_HINT_ARM_IS_A_LOOP = (
    "The arm that is sent back is itself a loop, so the two loops cannot be told apart: put a "
    "pass-through node before that arm, and send the work back to that node."
)

_MAX_REMEMBERED_WIDTH = 8
"""The widest frontier worth remembering. Describing wide ones at every step would be quadratic."""

_Label: TypeAlias = object


class _Place(NamedTuple):
    """A node in one round of a loop. Places sort in the order of the run."""

    round: int
    rank: int
    node: int


class _Frontier:
    """The places that a walk's labels have reached, earliest first."""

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

    def __init__(self, layout: Layout, exits: Sequence[Sequence[NodeExit]]) -> None:
        self.forward: set[int] = set()  # nodes where forward values meet
        self.back: set[int] = set()  # heads where values on back edges meet
        self.faults: dict[int, Fault] = {}  # one for each node that leaves a loop too early
        self._layout = layout
        self._seen: set[tuple[Level, Hashable]] = set()
        for node in layout.rank:
            node_exits = exits[node]
            if len(node_exits) == 1 and len(node_exits[0].targets) == 1:
                continue
            node_exits = [
                node_exit
                for node_exit in node_exits
                if not layout.rank.keys().isdisjoint(node_exit.targets)
            ]
            if len(node_exits) > 1 or any(
                node_exit.pick != "one" and len(node_exit.targets) > 1 for node_exit in node_exits
            ):
                self._follow_fork(node, node_exits)

    def _follow_fork(self, fork: int, node_exits: Sequence[NodeExit]) -> None:
        layout = self._layout
        if len(node_exits) > 1 and fork in layout.level[fork].leavers:
            self.faults[fork] = Fault("timing", (fork,), _HINT_SIDE_ARM)
            return

        # The scheduler requires a multi-branch's picks to all stay in a loop or all leave it, so
        # targets on different levels never run together, and each level is walked separately.
        frontiers: dict[Level, _Frontier] = defaultdict(_Frontier)
        for target, label in _outputs(node_exits):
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
            return  # An endless loop has a fault of its own.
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
                self._report_timing(fork, level, unit)
                return
            self._send(frontier, place, targets, label)

    def _pass_through(self, fork: int, unit: int | Level, frontier: _Frontier) -> _Label:
        """Remove the labels at the earliest node or inner loop, and return its output's label."""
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
        """Whether an earlier walk was in this state, and so has found all that follows.

        Without this, each fork of a long chain would walk the rest of the chain again.
        """
        if len(frontier.queue) > _MAX_REMEMBERED_WIDTH:
            return False
        state = (level, frontier.pattern())
        if state in self._seen:
            return True
        self._seen.add(state)
        return False

    def _report_timing(self, fork: int, loop: Level, unit: int | Level) -> None:
        leaver = unit if isinstance(unit, int) else min(unit.leavers & loop.leavers)
        joins_outer_arms = (
            not loop.holds(self._layout.rank[fork])
            and leaver in self.forward
            and leaver not in loop.heads
        )
        hint = _HINT_ARM_IS_A_LOOP if joins_outer_arms else _HINT_PARALLEL_EXIT
        nodes = (leaver,) if leaver == fork else (leaver, fork)
        self.faults.setdefault(leaver, Fault("timing", nodes, hint))


def _outputs(node_exits: Sequence[NodeExit]) -> Iterator[tuple[int, _Label]]:
    """Label a fork's targets. Those of a single branch exclude each other, and share a label."""
    for node_exit in node_exits:
        shared = object()
        for target in dict.fromkeys(node_exit.targets):
            yield target, shared if node_exit.pick == "one" else object()
