"""Which nodes always run together, and which never do, whatever the branches pick.

This tells the compiler whether a required field is always filled, and whether two sources that fill
the same field can both run. Sets of nodes and of choices are held as the bits of ints. Back edges
are ignored, so each answer holds within one round of a loop.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from operator import and_, or_

from graphflow.shape import NodeExit, Shape


class BranchAnalysis:
    """Answers questions about pairs of nodes.

    A node on no path from START to END has been reported already. `always_runs` and `precedes` are
    lenient about such nodes, to spare the user further problems.
    """

    def __init__(self, exits: Sequence[Sequence[NodeExit]], shape: Shape) -> None:
        self._exits, self._shape, self._rank = exits, shape, shape.layout.rank
        self._order = list(self._rank)  # Ranks were given out in order.
        self._has_branches = any(
            node_exit.pick != "all" for node_exits in exits for node_exit in node_exits
        )

    def always_runs(self, nodes: Collection[int], target: int) -> bool:
        """Whether at least one of the nodes runs whenever the target does."""
        if not self._has_branches or not self._rank.keys() >= {target, *nodes}:
            return True
        if any(self._implied[target] >> node & 1 for node in nodes):
            return True
        return len(nodes) > 1 and bool(self._propagate(dict.fromkeys(nodes, 1))[target])

    def exclusive(self, a: int, b: int) -> bool:
        """Whether some branch has to pick one way for `a` to run, and another for `b`."""
        branches, ruled_out = self._choices
        either = ruled_out.get(a, 0) | ruled_out.get(b, 0)
        return any(either & choices == choices for choices in branches)

    def precedes(self, node: int, target: int) -> bool:
        """Whether edges lead from the node to the target."""
        return target not in self._rank or bool(self._ancestors[target] >> node & 1)

    @cached_property
    def _implied(self) -> dict[int, int]:
        return self._propagate({node: 1 << node for node in self._order})

    def _propagate(self, marks: Mapping[int, int]) -> dict[int, int]:
        """For each node, the marks of all nodes that are sure to run if it does.

        The first pass goes backwards: a node implies what all targets of any one of its exits
        imply. The second goes forwards: a node ran after one of its sources, so it also implies
        what all of them imply.
        """
        implied: dict[int, int] = {}
        for node in reversed(self._order):
            node_exits = (
                _intersection(implied.get(to, 0) for to in node_exit.targets)
                for node_exit in self._exits[node]
            )
            implied[node] = reduce(or_, node_exits, marks.get(node, 0))
        for node in self._order:
            implied[node] |= _intersection(
                0 if self._shape.is_back(source, node) else implied[source]
                for source in self._shape.layout.sources[node]
            )
        return implied

    @cached_property
    def _choices(self) -> tuple[list[int], dict[int, int]]:
        """The choices of each single-pick branch, and those under which each node cannot run.

        Each target of such a branch gets one bit. Taking a target rules out the branch's other
        choices, and a node rules out what all its incoming edges do. Two nodes are exclusive if
        together they rule out every choice of some branch.
        """
        branches: list[int] = []
        ruled_out: dict[int, int] = {}
        arriving: dict[int, list[int]] = {node: [] for node in self._order}
        used = 0
        for node in self._order:
            is_head = node in self._shape.layout.level[node].heads
            ruled_out[node] = 0 if is_head else _intersection(arriving[node])
            for node_exit in self._exits[node]:
                width = len(node_exit.targets) if node_exit.pick == "one" else 0
                choices = ((1 << width) - 1) << used
                for bit, target in enumerate(node_exit.targets, used):
                    arriving.get(target, []).append(ruled_out[node] | choices & ~(1 << bit))
                if width:
                    branches.append(choices)
                used += width
        return branches, ruled_out

    @cached_property
    def _ancestors(self) -> dict[int, int]:
        ancestors: dict[int, int] = {}
        for node in self._order:
            sources = self._shape.layout.sources[node]
            ancestors[node] = reduce(or_, (ancestors.get(s, 0) | 1 << s for s in sources), 0)
        return ancestors


def _intersection(sets: Iterable[int]) -> int:
    return reduce(and_, list(sets) or [0])
