"""Where an outline's nodes and edges go. The SVG image and the console both draw from this.

It is a layered layout. Each node goes one layer past its last source. An edge that skips layers
gets a placeholder in each of them, which keeps it clear of the nodes there. Within a layer, slots
are ordered by the mean position of their sources, so that few edges cross.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from graphflow.compose.drawing.outline import Outline, OutlineEdge, OutlineNode

MAX_NODES, MAX_EDGES = 200, 2000
"""A picture of a larger graph would be unreadable, and slow to make."""

Size = tuple[float, float]
"""A width and a height. All lengths here are in pixels."""

_MARGIN = 20
_ARROWHEAD = 7  # An edge runs straight for this long at each end.
_PLACEHOLDER = 6


@dataclass(frozen=True, kw_only=True)
class LayoutStyle:
    """How a picture is arranged."""

    horizontal: bool
    """The layers go from left to right, and not from top to bottom."""
    layer_gap: float
    slot_gap: float
    node_size: Callable[[OutlineNode], Size]
    label_size: Callable[[OutlineEdge], Size] | None = None
    """Without labels, two nodes that lead to each other share one line."""


@dataclass(frozen=True, slots=True)
class LayoutBox:
    """A rectangle, with `x` and `y` at its top left corner."""

    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True, slots=True, kw_only=True)
class LayoutLine:
    """The line of the outline's edge with the index `edge`."""

    edge: int
    path: str
    """SVG path data, from the source to the target."""
    both_ways: bool
    """It stands for the opposite edge too, which has no line of its own."""
    label: LayoutBox | None


@dataclass(frozen=True, slots=True, kw_only=True)
class OutlineLayout:
    """A graph's geometry. `nodes` are in the outline's order."""

    width: float
    height: float
    nodes: list[LayoutBox]
    lines: list[LayoutLine]
    inner: "dict[str, OutlineLayout | None]"
    """The layouts of the nested graphs, by the names of their nodes."""


@dataclass(eq=False)
class _Slot:
    """A node, a label or a placeholder. "Along" is the flow's direction, and "across" the other."""

    layer: int
    length: float = 0
    breadth: float = _PLACEHOLDER
    sources: list["_Slot"] = field(default_factory=list)
    along: float = 0
    across: float = 0


def lay_out(outline: Outline, style: LayoutStyle) -> OutlineLayout | None:
    """The geometry of a graph, or None if it is too large for a picture."""
    if len(outline.nodes) > MAX_NODES or len(outline.edges) > MAX_EDGES:
        return None
    has_labels = style.label_size is not None
    ends = {(edge.source, edge.target) for edge in outline.edges}

    def is_two_way(edge: OutlineEdge) -> bool:
        return not has_labels and edge.source != edge.target and (edge.target, edge.source) in ends

    nodes = _node_slots(outline, style)
    routes = {
        index: _route(edge, nodes, style)
        for index, edge in enumerate(outline.edges)
        if not (edge.back and is_two_way(edge))
    }
    passed = (slot for route, _ in routes.values() for slot in route)
    width, height = _turned(*_arrange(dict.fromkeys([*nodes.values(), *passed]), style), style)
    lines = [
        LayoutLine(
            edge=index,
            path=_path(route, style),
            both_ways=is_two_way(outline.edges[index]),
            label=None if label is None else _box(label, style),
        )
        for index, (route, label) in routes.items()
    ]
    return OutlineLayout(
        width=width,
        height=height,
        nodes=[_box(slot, style) for slot in nodes.values()],
        lines=lines,
        inner={node.name: lay_out(node.inner, style) for node in outline.nodes if node.inner},
    )


def _turned(first: float, second: float, style: LayoutStyle) -> tuple[float, float]:
    """Convert (along, across) to (x, y), or back."""
    return (first, second) if style.horizontal else (second, first)


def _node_slots(outline: Outline, style: LayoutStyle) -> dict[str, _Slot]:
    stride = 1 if style.label_size is None else 2  # Labels have the layers in between.
    sources = defaultdict(list)
    for edge in outline.edges:
        if not edge.back:
            sources[edge.target].append(edge.source)
    slots: dict[str, _Slot] = {}
    for node in outline.nodes:
        earlier = slots if node.kind == "end" else sources[node.name]
        layer = max((slots[name].layer + stride for name in earlier), default=0)
        slots[node.name] = _Slot(layer, *_turned(*style.node_size(node), style))
    return slots


def _route(
    edge: OutlineEdge, nodes: dict[str, _Slot], style: LayoutStyle
) -> tuple[list[_Slot], _Slot | None]:
    """The slots that an edge passes from its source to its target, and the one for its label."""
    source, target = nodes[edge.source], nodes[edge.target]
    first, last = sorted((source, target), key=lambda slot: slot.layer)
    between = [_Slot(layer) for layer in range(first.layer + 1, last.layer)]
    label = None
    if style.label_size is not None:
        label = _Slot(first.layer + 1, *_turned(*style.label_size(edge), style))
        between[:1] = [label]
    route = [first, *between, last]
    for earlier, later in pairwise(route):
        if earlier.layer < later.layer:
            later.sources.append(earlier)
    return route if first is source else route[::-1], label


def _arrange(slots: Iterable[_Slot], style: LayoutStyle) -> tuple[float, float]:
    """Give each slot its centre. Return the length and the breadth of the whole."""
    layers = defaultdict(list)
    for slot in slots:
        layers[slot.layer].append(slot)
    breadths = {
        index: sum(slot.breadth + style.slot_gap for slot in layer) - style.slot_gap
        for index, layer in layers.items()
    }
    breadth = max(breadths.values()) + 2 * _MARGIN
    along: float = _MARGIN
    for index, layer in sorted(layers.items()):
        length = max(slot.length for slot in layer)
        across = (breadth - breadths[index]) / 2
        for slot in sorted(layer, key=_mean_source_position):
            slot.along, slot.across = along + length / 2, across + slot.breadth / 2
            slot.length = slot.length or length  # A placeholder spans its layer.
            across += slot.breadth + style.slot_gap
        along += length + style.layer_gap
    return along - style.layer_gap + _MARGIN, breadth


def _mean_source_position(slot: _Slot) -> float:
    return fmean(source.across for source in slot.sources) if slot.sources else 0


def _box(slot: _Slot, style: LayoutStyle) -> LayoutBox:
    corner = _turned(slot.along - slot.length / 2, slot.across - slot.breadth / 2, style)
    return LayoutBox(*corner, *_turned(slot.length, slot.breadth, style))


def _path(route: list[_Slot], style: LayoutStyle) -> str:
    def points(*pairs: tuple[float, float]) -> str:
        return " ".join("{:.0f},{:.0f}".format(*_turned(*pair, style)) for pair in pairs)

    source, target = route[0], route[-1]
    if source.layer == route[1].layer:  # With no label to turn at, it arcs over the nodes' sides.
        start = source.along - source.length / 6, source.across - source.breadth / 2
        end = target.along - target.length / 3, target.across - target.breadth / 2
        controls = [(along, across - _MARGIN + 2) for along, across in (start, end)]
        return f"M{points(start)} C{points(*controls, end)}"
    # The two ends of a self-loop would otherwise lie on top of each other.
    leaving = _port(source, route[1], shift=10 if source is target else 0)
    stretches = [leaving]
    for previous, slot in pairwise(route[:-1]):
        # In a label at which the edge turns round, it goes only as far as the near side.
        half = slot.length / 2 if previous.layer < slot.layer else -slot.length / 2
        far = -half if source.layer == target.layer else half
        stretches.append(((slot.along - half, slot.across), (slot.along + far, slot.across)))
    border, outside = _port(target, route[-2])
    stretches.append((outside, border))
    path = f"M{points(leaving[0])} L{points(leaving[1])}"
    for (_, start), (end, onward) in pairwise(stretches):
        middle = (start[0] + end[0]) / 2
        path += f" C{points((middle, start[1]), (middle, end[1]), end)} L{points(onward)}"
    return path


def _port(
    node: _Slot, neighbour: _Slot, shift: float = 0
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Where an edge meets a node's border, and the point an arrowhead's length outside it.

    It leans towards the edge's next slot, so that the edges of one node do not all meet.
    """
    side = 1 if neighbour.layer > node.layer else -1
    limit = node.breadth / 4
    across = node.across + max(-limit, min((neighbour.across - node.across) / 3, limit)) + shift
    along = node.along + side * node.length / 2
    return (along, across), (along + side * _ARROWHEAD, across)
