"""All that the compiler and the scheduler need to know of a graph's shape."""

from collections.abc import Collection, Iterable, Sequence

from graphflow.shape.loops import MAX_DEPTH, Layout, TooDeepError
from graphflow.shape.masks import blocker_masks
from graphflow.shape.merges import Merges
from graphflow.shape.paths import check_paths
from graphflow.shape.wiring import END, START, Exit, Fault

_TOO_DEEP = f"Loops may nest at most {MAX_DEPTH} deep: move the inner ones into a nested graph."


class Shape:
    """A graph's faults, merges and loops. With faults, the other answers are a best effort."""

    def __init__(self, layout: Layout, merges: Merges, faults: list[Fault]) -> None:
        self.faults = faults
        self.merges = frozenset(merges.forward | merges.back)
        self.layout = layout
        self.has_loops = len(layout.line) > len(layout.rank)  # Each has a gate on the line.
        # With no merge there is no fork, so one node is live at a time and nothing ever waits.
        self.masks = blocker_masks(layout, merges.forward) if self.merges and not faults else {}
        self._merges = merges

    def is_back(self, source: int, target: int) -> bool:
        """Whether a value on this edge waits for the next round of a loop."""
        if not self.has_loops:
            return False
        rank = self.layout.rank
        return source in rank and target in rank and self.layout.is_back(source, target)

    def together(self, node: int) -> Collection[int]:
        """The sources whose values may arrive together with another's.

        A loop's first value never meets those of its back edges, so the two kinds count apart.
        """
        if node not in self.merges:
            return ()
        return [
            source
            for source in self.layout.sources.get(node, ())
            if node in (self._merges.back if self.is_back(source, node) else self._merges.forward)
        ]

    def loop_of(self, node: int) -> tuple[int, ...]:
        """The nodes of the innermost loop that holds this node, or ()."""
        level = self.layout.level.get(node)
        return level.nodes if level and level.parent else ()

    def splits_a_loop(self, source: int, picks: Iterable[int]) -> bool:
        """Whether some picks stay in a loop around the source while others leave it."""
        layout = self.layout
        if source not in layout.rank:
            return False
        return len({layout.level_of_edge(source, to) for to in picks if to in layout.rank}) > 1


def analyse(exits: Sequence[Sequence[Exit]]) -> Shape:
    """Analyse the graph in which `exits[node]` are a node's ways out; 0 is START and 1 is END.

    The builders refuse edges into START and out of END, so here they are passed over.
    """
    targets = {
        node: list({to: None for way in ways for to in way.targets if to != START})
        for node, ways in enumerate(exits)
    }
    sound, faults = check_paths(targets | {END: []})
    try:
        layout = Layout(sound)
    except TooDeepError as error:
        faults.append(Fault("too-deep", (error.node,), _TOO_DEEP))
        layout = Layout({})
    merges = Merges(layout, exits)
    return Shape(layout, merges, [*faults, *merges.faults.values()])
