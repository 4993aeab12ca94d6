"""What the branches leave certain: which nodes always run together, and which never do.

Sets are the bits of ints. Back edges tell nothing, so every answer holds within any one round.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from operator import and_, or_

from graphflow.shape import Exit, Shape


class Certainty:
    """Answers about nodes that are off the shape raise no further alarm."""

    def __init__(self, exits: Sequence[Sequence[Exit]], shape: Shape) -> None:
        self._exits, self._shape, self._rank = exits, shape, shape.layout.rank
        self._order = list(self._rank)  # Ranks were given out in order.
        self._has_branches = any(way.pick != "all" for ways in exits for way in ways)

    def surely(self, nodes: Collection[int], target: int) -> bool:
        """Whether at least one of the nodes runs whenever the target does."""
        if not self._has_branches or not self._rank.keys() >= {target, *nodes}:
            return True
        if any(self._implied[target] >> node & 1 for node in nodes):
            return True
        return len(nodes) > 1 and bool(self._imply(dict.fromkeys(nodes, 1))[target])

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
        return self._imply({node: 1 << node for node in self._order})

    def _imply(self, marks: Mapping[int, int]) -> dict[int, int]:
        """For each node, the marks of all that run if it does: after it, or after its sources."""
        implied: dict[int, int] = {}
        for node in reversed(self._order):
            ways = (_common(implied.get(to, 0) for to in way.targets) for way in self._exits[node])
            implied[node] = reduce(or_, ways, marks.get(node, 0))
        for node in self._order:
            implied[node] |= _common(
                0 if self._shape.is_back(source, node) else implied[source]
                for source in self._shape.layout.sources[node]
            )
        return implied

    @cached_property
    def _choices(self) -> tuple[list[int], dict[int, int]]:
        """The choices of each single branch, and for each node those under which it cannot run."""
        branches: list[int] = []
        ruled_out: dict[int, int] = {}
        arriving: dict[int, list[int]] = {node: [] for node in self._order}
        used = 0
        for node in self._order:
            is_head = node in self._shape.layout.level[node].heads
            ruled_out[node] = 0 if is_head else _common(arriving[node])
            for way in self._exits[node]:
                width = len(way.targets) if way.pick == "one" else 0
                choices = ((1 << width) - 1) << used
                for bit, target in enumerate(way.targets, used):
                    arriving.get(target, []).append(ruled_out[node] | choices & ~(1 << bit))
                branches += [choices] if width else []
                used += width
        return branches, ruled_out

    @cached_property
    def _ancestors(self) -> dict[int, int]:
        ancestors: dict[int, int] = {}
        for node in self._order:
            sources = self._shape.layout.sources[node]
            ancestors[node] = reduce(or_, (ancestors.get(s, 0) | 1 << s for s in sources), 0)
        return ancestors


def _common(sets: Iterable[int]) -> int:
    return reduce(and_, list(sets) or [0])
