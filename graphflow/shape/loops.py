"""Finding the loops, ranking the nodes, and working out what each merge must wait for.

The scheduler must know when no more values can reach a node. In a graph without loops, that is
when nothing upstream of the node is running. In a loop every node is upstream of every other, so
the graph is first turned into one without cycles.

A loop is a strongly connected component. Its *heads* are the nodes at which a round begins, and an
edge from inside the loop to a head is a *back edge*. Without its back edges, a loop falls apart
into nodes and smaller loops that can be sorted topologically. Doing so on every level puts all
nodes in one order, and a node's position in it is its *rank*. A loop's nodes have consecutive
ranks. The rank after them is the loop's *gate*, where values on back edges wait for the next round:

    START  ( plan  ( model  tools  gate )  review  gate )  END

So a loop is a range of ranks, and all but the back edges lead to higher ranks. A set of ranks is
held as the bits of an int, so the scheduler tests "is anything upstream running?" with one `&`.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from graphflow.shape.wiring import Edges, restrict, reverse, search

MAX_DEPTH = 32
"""How deep loops may nest. Every level costs one more pass over the nodes inside it."""


class TooDeepError(Exception):
    """Loops nest deeper than MAX_DEPTH around `node`."""

    def __init__(self, node: int) -> None:
        self.node = node


@dataclass(eq=False, slots=True)
class Level:
    """A loop, or the whole graph, which is the one level with no parent."""

    parent: Level | None = None
    nodes: tuple[int, ...] = ()  # including those of inner loops
    heads: frozenset[int] = frozenset()  # where its rounds begin
    leavers: frozenset[int] = frozenset()  # its nodes that have an edge out of it
    targets: tuple[int, ...] = ()  # where those edges lead
    first: int = 0
    gate: int = 0

    def holds(self, rank: int) -> bool:
        """Whether the node or inner gate of this rank is inside."""
        return self.first <= rank < self.gate


class Layout:
    """The graph on one line: `line[rank]` is a node, or the loop whose gate has that rank."""

    def __init__(self, targets: Edges) -> None:
        self.targets = targets
        self.sources = reverse(targets)
        self.line: list[int | Level] = []
        self.rank: dict[int, int] = {}
        self.level: dict[int, Level] = {}  # the innermost one around each node
        self._place(Level(nodes=tuple(targets)), self.sources, depth=0)

    def is_back(self, source: int, target: int) -> bool:
        """Whether the target is a head of a loop that holds the source."""
        level = self.level[target]
        return target in level.heads and level.first <= self.rank[source] < level.gate

    def level_of_edge(self, source: int, target: int) -> Level:
        """The innermost level that the edge stays in."""
        level, rank = self.level[source], self.rank[target]
        while level.parent and not level.holds(rank):
            level = level.parent
        return level

    def unit(self, node: int, level: Level) -> int | Level:
        """What stands for a node on an outer level: the node itself, or the loop that holds it."""
        unit: int | Level = node
        around = self.level[node]
        while around is not level and around.parent:
            unit, around = around, around.parent
        return unit

    def targets_of(self, unit: int | Level) -> Sequence[int]:
        """Where a node, or a loop taken as a whole, can send a value."""
        return unit.targets if isinstance(unit, Level) else self.targets[unit]

    def _place(self, level: Level, sources: Edges, depth: int) -> None:
        """Rank a level's nodes. `sources` has the edges inside it, less its back edges."""
        level.first = len(self.line)
        for unit in _in_order(sources):
            if isinstance(unit, int):
                self.rank[unit] = len(self.line)
                self.level[unit] = level
                self.line.append(unit)
            elif depth == MAX_DEPTH:
                raise TooDeepError(unit[0])
            else:
                loop = self._loop(unit, level)
                inside = dict(restrict(sources, unit))
                self._place(loop, inside | dict.fromkeys(loop.heads, ()), depth + 1)
                self.line.append(loop)
        level.gate = len(self.line)

    def _loop(self, nodes: list[int], parent: Level) -> Level:
        inside = set(nodes)
        entries = [node for node in nodes if not inside.issuperset(self.sources[node])]
        leavers = [node for node in nodes if not inside.issuperset(self.targets[node])]
        onward = dict.fromkeys(target for node in leavers for target in self.targets[node])

        # A loop may be entered at several nodes, and not all of them are heads. A round ends at
        # a node that can leave the loop, so the heads are the first entries reached from there.
        # An entry further on only merges an outside value into the round that is under way.
        staying = [target for target in onward if target in inside]
        met = search(restrict(self.targets, nodes), staying or entries, stop_at=entries)
        return Level(
            parent=parent,
            nodes=tuple(nodes),
            heads=frozenset(entries).intersection(met),
            leavers=frozenset(leavers),
            targets=tuple(target for target in onward if target not in inside),
        )


def _in_order(sources: Edges) -> Sequence[int | list[int]]:
    """Sort topologically, with each loop as one item: the list of its nodes."""
    if len(order := _sorted(sources)) == len(sources):
        return order
    import networkx  # slow to load, so only a graph with a loop pays for it

    edges: dict[int, Iterable[int]] = dict(sources)
    graph = networkx.DiGraph(edges)
    components = networkx.strongly_connected_components(graph)
    members = {min(component): sorted(component) for component in components}
    leader = {node: first for first, nodes in members.items() for node in nodes}
    collapsed = {
        first: [*{leader[source] for node in members[first] for source in sources[node]} - {first}]
        for first in sorted(members)
    }
    return [
        members[first] if len(members[first]) > 1 or first in sources[first] else first
        for first in _sorted(collapsed)
    ]


def _sorted(sources: Edges) -> list[int]:
    """Sort topologically, omitting nodes in or after a loop. This is faster than graphlib."""
    targets = reverse(sources)
    waiting = {node: len(node_sources) for node, node_sources in sources.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:  # The list is a queue: it grows as it is read.
        for target in targets[node]:
            waiting[target] -= 1
            if not waiting[target]:
                order.append(target)
    return order


def blocker_masks(layout: Layout, merges: Container[int]) -> dict[int, int]:
    """Map the rank of each merge and each gate to the ranks that can still send it a value.

    Back edges do not count, because a value on one belongs to a later round, and a merge inside the
    loop that waited for it would deadlock. A node after the loop, however, must wait for all of its
    rounds. Both hold if a gate is treated as following everything in its loop, and the edges that
    leave the loop as starting at the gate. That graph has no cycles and is sorted by rank, so one
    pass collects everything upstream of each rank.
    """
    masks = {}
    upstream: dict[int, int] = {}
    for rank, unit in enumerate(layout.line):
        mask = upstream.pop(rank, 0)
        if isinstance(unit, Level) or unit in merges:
            masks[rank] = mask
        mask |= 1 << rank

        level = unit.parent if isinstance(unit, Level) else layout.level[unit]
        assert level is not None
        followers = [layout.rank[to] for to in layout.targets_of(unit) if to not in level.heads]
        if level.parent:
            followers.append(level.gate)
        for follower in followers:
            if rank < follower <= level.gate:
                upstream[follower] = upstream[follower] | mask if follower in upstream else mask
    return masks
