"""Which nodes may start, for one run."""

from collections.abc import Sequence

from graphflow.shape import Shape
from graphflow.shape.wiring import START


class Tracker:
    """Follows a run of a shape with no faults. At first, START is running.

    A node is *live* while it holds a value or runs, and a loop's gate while values are parked at
    it. A merge or a gate goes ahead when nothing in its mask is live. Until then it watches one
    live rank of its mask, and is tested again only when that one is done. It picks the nearest,
    which tends to be the last to finish, so a finish seldom has more than one test to make.
    """

    __slots__ = ("_layout", "_live", "_masks", "_parked", "_watchers")

    def __init__(self, shape: Shape) -> None:
        self._layout = shape.layout
        self._masks = shape.masks
        self._live = 1 << shape.layout.rank[START]  # a bit for each rank
        self._parked: dict[int, set[int]] = {}  # for a gate, the heads that have values
        self._watchers: dict[int, list[int]] = {}

    def finish(self, node: int, targets: Sequence[int]) -> Sequence[int]:
        """Note that a node has stopped and sent a value to each target. Return those that start.

        A head that starts from the values of its back edges is returned as `~head`.
        """
        layout = self._layout
        rank = layout.rank[node]
        bit = 1 << rank
        if self._live == bit and len(targets) == 1:  # alone, so there is nothing to wait for
            target = targets[0]
            self._live = 1 << layout.rank[target]
            return (~target if layout.is_back(node, target) else target,)

        self._live ^= bit
        waiting = self._watchers.pop(rank, [])
        for target in targets:
            place = self._park(target) if layout.is_back(node, target) else layout.rank[target]
            bit = 1 << place
            if not self._live & bit:
                self._live |= bit
                waiting.append(place)
        return self._start_unblocked(sorted(waiting))

    def _park(self, head: int) -> int:
        gate = self._layout.level[head].gate
        self._parked.setdefault(gate, set()).add(head)
        return gate

    def _start_unblocked(self, waiting: list[int]) -> list[int]:
        started = []
        for rank in waiting:
            if blockers := self._live & self._masks.get(rank, 0):
                self._watchers.setdefault(blockers.bit_length() - 1, []).append(rank)
            elif isinstance(node := self._layout.line[rank], int):
                started.append(node)
            else:
                started += [~head for head in self._open(rank)]
        return started

    def _open(self, gate: int) -> list[int]:
        """Begin a loop's next round, and return its heads."""
        ranks = self._layout.rank
        heads = sorted(self._parked.pop(gate))
        self._live ^= 1 << gate
        for head in heads:
            self._live |= 1 << ranks[head]
        # Whatever waits for a gate waits for its whole loop, so any head can take its place.
        if gate in self._watchers:
            self._watchers[ranks[heads[0]]] = self._watchers.pop(gate)
        return heads
