"""An outline as an SVG image that needs no script, font or request."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, tostring

from graphflow.compose.drawing.outline import Outline, OutlineEdge

_MAX_NODES = 200
_MAX_CHARS = 60
_CHAR_WIDTH, _ROW_HEIGHT, _GAP, _HEIGHT = 7.3, 42, 18, 28  # pixels
_INK = "#334155"
_DASHES = {"always": "none", "one": "5 3", "some": "5 3", "data": "1 3"}


@dataclass(eq=False)
class _Box:
    """A place in a row: a node in the even rows, an edge's label in the odd ones, or a bend."""

    row: int
    text: str = ""
    above: list["_Box"] = field(default_factory=list)
    x: float = 0

    def __post_init__(self) -> None:
        text = "".join(char if char.isprintable() else "\ufffd" for char in self.text)
        self.text = text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 1]}…"
        columns = sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in self.text)
        self.width = columns * _CHAR_WIDTH + (8 if self.row % 2 or not text else 24)
        self.y = (self.row + 0.6) * _ROW_HEIGHT


def to_svg(outline: Outline) -> str | None:
    """The picture, or None if the graph is too large to make sense of in one."""
    if len(outline.nodes) > _MAX_NODES:
        return None
    nodes = _node_boxes(outline)
    routes = [_route(edge, nodes) for edge in outline.edges]
    boxes = list(dict.fromkeys([*nodes.values(), *(box for route in routes for box in route)]))
    width, height = _arrange(boxes), nodes["END"].y + _ROW_HEIGHT * 0.6

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _set(svg, width=width, height=height, viewBox=f"0 0 {width:.0f} {height:.0f}")
    _set(svg, font_family="monospace", font_size=12, text_anchor="middle")
    SubElement(svg, "title").text = _Box(0, outline.name).text
    _set(SubElement(svg, "rect"), width=width, height=height, rx=6, fill="white")
    for edge, route in zip(outline.edges, routes, strict=True):
        _draw_edge(svg, edge, route)
    kinds = {nodes[node.name]: node.kind for node in outline.nodes}
    for box in boxes:
        if box.text:
            _draw_box(svg, box, kinds.get(box))
    return tostring(svg, encoding="unicode")


def _node_boxes(outline: Outline) -> dict[str, _Box]:
    sources = defaultdict(list)
    for edge in outline.edges:
        if not edge.back:
            sources[edge.target].append(edge.source)
    boxes: dict[str, _Box] = {}
    for node in outline.nodes:
        above = boxes if node.kind == "end" else sources[node.name]
        boxes[node.name] = _Box(max((boxes[name].row + 2 for name in above), default=0), node.name)
    return boxes


def _route(edge: OutlineEdge, nodes: dict[str, _Box]) -> list[_Box]:
    """The boxes that an edge passes, from its source to its target."""
    source, target = nodes[edge.source], nodes[edge.target]
    if source.row == target.row:
        return [source, _Box(source.row + 1, edge.label, [source]), target]
    top, bottom = sorted((source, target), key=lambda box: box.row)
    bends = [_Box(row) for row in range(top.row + 2, bottom.row)]
    route = [top, _Box(top.row + 1, edge.label), *bends, bottom]
    for upper, lower in pairwise(route):
        lower.above.append(upper)
    return route if top is source else route[::-1]


def _arrange(boxes: list[_Box]) -> float:
    """Centre each row, with every box near those above it. Return the width of all."""
    rows = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    widths = {index: sum(box.width + _GAP for box in row) for index, row in rows.items()}
    width = max(widths.values()) + _GAP
    for index, row in sorted(rows.items()):
        x = (width - widths[index]) / 2
        for box in sorted(row, key=lambda box: fmean([up.x for up in box.above] or [0])):
            box.x = x + (box.width + _GAP) / 2
            x += box.width + _GAP
    return width


def _draw_edge(svg: Element, edge: OutlineEdge, route: list[_Box]) -> None:
    points = [(box.x, box.y) for box in route]
    for end, next_to in ((0, 1), (-1, -2)):  # Start at a node's border, not at its centre.
        node, box = route[end], route[next_to]
        lean = max(-node.width / 3, min((box.x - node.x) / 3, node.width / 3))
        if end == 0 and route[0] is route[-1]:
            lean += 10  # Keep the two ends of a self-loop apart.
        points[end] = node.x + lean, node.y + _HEIGHT / 2 * (1 if box.y > node.y else -1)
    path = "M{:.0f},{:.0f}".format(*points[0])
    for (x0, y0), (x, y) in pairwise(points):
        middle = (y0 + y) / 2
        path += f"C{x0:.0f},{middle:.0f} {x:.0f},{middle:.0f} {x:.0f},{y:.0f}"
    line = SubElement(svg, "path")
    _set(line, d=path, fill="none", stroke=_INK, stroke_dasharray=_DASHES[edge.pick])
    x, y = points[-1]
    back = 7 if points[-2][1] > y else -7
    _set(SubElement(svg, "path"), d=f"M{x:.0f},{y:.0f}l-4,{back}h8z", fill=_INK)


def _draw_box(svg: Element, box: _Box, kind: str | None) -> None:
    height = _HEIGHT if kind else 16
    rect = SubElement(svg, "rect")
    _set(rect, x=box.x - box.width / 2, y=box.y - height / 2, width=box.width, height=height)
    if kind is None:
        _set(rect, fill="white")
    else:
        has_steps = kind not in ("start", "end", "passthrough")
        _set(rect, rx=4 if has_steps else 14, fill="#e0e7ff" if has_steps else "#f1f5f9")
        _set(rect, stroke=_INK, stroke_width=3 if kind == "graph" else 1)
    text = SubElement(svg, "text")
    _set(text, x=box.x, y=box.y + 4, fill=_INK)
    text.text = box.text


def _set(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.0f}")
