"""All that the compiler and the scheduler need to know of a graph's shape."""

from collections.abc import Collection, Iterable, Sequence

from graphflow.shape.loops import MAX_DEPTH, Layout, TooDeepError, blocker_masks
from graphflow.shape.merges import Merges
from graphflow.shape.wiring import END, START, Edges, Fault, NodeExit, restrict, reverse, search

_UNREACHABLE = "Add an edge or a branch that leads here from START, or remove what is not used."
_DEAD_END = "Add an edge from this node to the next one, or to END."
_ENDLESS = "Give one node of the loop a branch that can leave it."
_TOO_DEEP = f"Loops may nest at most {MAX_DEPTH} deep: move the inner ones into a nested graph."


class Shape:
    """A graph's faults, merges and loops. With faults, the other answers are a best effort."""

    def __init__(self, layout: Layout, merges: Merges, faults: list[Fault]) -> None:
        self.faults = faults
        self.merges = frozenset(merges.forward | merges.back)
        self.layout = layout
        self.has_loops = len(layout.line) > len(layout.rank)  # Each loop adds a gate to the line.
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
        """The sources whose values may reach the node at the same time as another source's.

        The value that enters a loop never meets those on its back edges, so forward edges and back
        edges are considered separately.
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


def analyse(exits: Sequence[Sequence[NodeExit]]) -> Shape:
    """Analyse the graph in which `exits[node]` are a node's ways out; 0 is START and 1 is END.

    The builders refuse edges into START and out of END, so they are ignored here.
    """
    targets: dict[int, Sequence[int]] = {}
    for node, node_exits in enumerate(exits):
        distinct = {to: None for node_exit in node_exits for to in node_exit.targets if to != START}
        targets[node] = tuple(distinct)
    targets[END] = ()
    on_a_path, faults = _check_paths(targets)
    try:
        layout = Layout(on_a_path)
    except TooDeepError as error:
        faults.append(Fault("too-deep", (error.node,), _TOO_DEEP))
        layout = Layout({})
    merges = Merges(layout, exits)
    return Shape(layout, merges, [*faults, *merges.faults.values()])


def _check_paths(targets: Edges) -> tuple[Edges, list[Fault]]:
    """Return the part of the graph that lies on paths from START to END, and the rest's faults."""
    sources = reverse(targets)
    reached = search(targets, [START])
    reaches_end = set(search(sources, [END]))
    faults = []

    # An unreachable END is not reported here: the dead end or endless loop that causes it is.
    if unreached := targets.keys() - {END, *reached}:
        roots_first = sorted(unreached, key=lambda node: (bool(sources[node]), node))
        faults.append(Fault("unreachable", tuple(roots_first), _UNREACHABLE))
    if stuck := [node for node in reached if node not in reaches_end]:
        faults += _traps(restrict(targets, stuck))
    if not faults:
        return targets, faults

    # Drop the stuck nodes. An edge to one would look like a loop's exit, and cause false faults.
    on_a_path = [node for node in reached if node in reaches_end]
    return restrict(targets, on_a_path or reached), faults


def _traps(stuck: Edges) -> list[Fault]:
    """Report the dead ends and endless loops themselves, not every node that leads to one."""
    import networkx

    distance_order = {node: index for index, node in enumerate(stuck)}
    edges: dict[int, Iterable[int]] = dict(stuck)
    graph = networkx.DiGraph(edges)
    traps = networkx.attracting_components(graph)
    return [
        Fault("endless-loop", nodes, _ENDLESS)
        if stuck[nodes[0]]
        else Fault("dead-end", nodes, _DEAD_END)
        for nodes in sorted(tuple(sorted(trap, key=distance_order.__getitem__)) for trap in traps)
    ]
