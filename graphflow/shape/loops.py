"""Find the loops, and lay the graph out on one line.

A loop is a strongly connected component. Without the back edges to its heads it falls apart into
nodes and smaller loops that have a topological order. Doing so on every level gives each node a
rank. A loop's nodes have consecutive ranks, and the rank after them is the loop's *gate*, where
values wait for its next round:

    START  ( plan  ( model  tools  gate )  review  gate )  END

So a loop is a range of ranks, and all but the back edges lead to higher ranks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
    nodes: tuple[int, ...] = ()  # those of inner loops too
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
        """The node as seen from a level around it: itself, or the inner loop that hides it."""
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

        # A round ends where the loop decides whether to go on, so the next begins at the first
        # entries after that. A later entry is a join within the round, and must not be a head.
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
    """Each node after its sources, leaving out those in or after a loop. graphlib is slower."""
    targets = reverse(sources)
    waiting = {node: len(each) for node, each in sources.items()}
    order = [node for node, count in waiting.items() if not count]
    for node in order:
        for target in targets[node]:
            waiting[target] -= 1
            if not waiting[target]:
                order.append(target)
    return order
