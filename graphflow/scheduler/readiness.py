"""Deciding which nodes may start. `graphflow.shape.loops` explains ranks, heads and gates."""

from collections.abc import Sequence

from graphflow.shape import Shape
from graphflow.shape.wiring import START

Mailbox = tuple[int, bool]
"""Where values wait for a node: its index, and whether they came along back edges. A loop's head
has two mailboxes, since a value that enters the loop is never merged with one from inside it."""


class ReadinessTracker:
    """Follows one execution of a graph, in which START is running at first.

    A node is *live* while it holds a value or runs. A loop's gate is live while values on back
    edges are *parked* there. A merge or a gate has a *mask* of the ranks that could still send it
    a value, and it goes ahead once none of those is live.

    Testing all waiting ranks whenever a node finishes would take quadratic time. So each of them
    watches one live rank of its mask, and is tested again only when that one has finished. It
    watches the highest, which tends to finish last.
    """

    __slots__ = ("_layout", "_live", "_masks", "_parked", "_watchers")

    def __init__(self, shape: Shape) -> None:
        self._layout = shape.layout
        self._masks = shape.masks
        self._live = 1 << shape.layout.rank[START]  # a bit for each rank
        self._parked: dict[int, set[int]] = {}  # for a gate, the heads that have values
        self._watchers: dict[int, list[int]] = {}  # for a live rank, the ranks that watch it

    def finish(self, node: int, filled: Sequence[Mailbox]) -> Sequence[Mailbox]:
        """Note that a node has finished and filled these mailboxes. Return those that are ready."""
        layout = self._layout
        rank = layout.rank[node]
        bit = 1 << rank
        if self._live == bit and len(filled) == 1:  # Nothing else is live, so nothing can wait.
            target, _ = filled[0]
            self._live = 1 << layout.rank[target]
            return filled

        self._live ^= bit
        waiting = self._watchers.pop(rank, [])
        for target, back in filled:
            place = self._park(target) if back else layout.rank[target]
            bit = 1 << place
            if not self._live & bit:
                self._live |= bit
                waiting.append(place)
        return self._start_unblocked(sorted(waiting))

    def _park(self, head: int) -> int:
        gate = self._layout.level[head].gate
        self._parked.setdefault(gate, set()).add(head)
        return gate

    def _start_unblocked(self, waiting: list[int]) -> list[Mailbox]:
        started: list[Mailbox] = []
        for rank in waiting:
            if blockers := self._live & self._masks.get(rank, 0):
                self._watchers.setdefault(blockers.bit_length() - 1, []).append(rank)
            elif isinstance(node := self._layout.line[rank], int):
                started.append((node, False))
            else:
                started += [(head, True) for head in self._begin_round(rank)]
        return started

    def _begin_round(self, gate: int) -> list[int]:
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
