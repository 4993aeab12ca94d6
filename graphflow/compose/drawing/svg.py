"""An outline as an SVG image that needs no script, font or request."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement, tostring

from graphflow.compose.drawing.outline import Outline, OutlineEdge

_MAX_NODES = 200
_MAX_LETTERS = 60
_LETTER, _ROW, _GAP, _HEIGHT = 7.3, 42, 18, 28  # pixels
_INK = "#334155"
_DASHES = {"always": "none", "one": "5 3", "some": "5 3", "data": "1 3"}


@dataclass(eq=False)
class _Cell:
    """A place in a row: a node in the even rows, an edge's label in the odd ones, or a bend."""

    row: int
    text: str = ""
    above: list["_Cell"] = field(default_factory=list)
    x: float = 0

    def __post_init__(self) -> None:
        text = "".join(each if each.isprintable() else "\ufffd" for each in self.text)
        self.text = text if len(text) <= _MAX_LETTERS else f"{text[: _MAX_LETTERS - 1]}…"
        letters = sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in self.text)
        self.width = letters * _LETTER + (8 if self.row % 2 or not text else 24)
        self.y = (self.row + 0.6) * _ROW


def to_svg(outline: Outline) -> str | None:
    """The picture, or None if the graph is too large to make sense of in one."""
    if len(outline.nodes) > _MAX_NODES:
        return None
    nodes = _node_cells(outline)
    routes = [_route(edge, nodes) for edge in outline.edges]
    cells = list(dict.fromkeys([*nodes.values(), *(cell for route in routes for cell in route)]))
    width, height = _arrange(cells), nodes["END"].y + _ROW * 0.6

    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _set(svg, width=width, height=height, viewBox=f"0 0 {width:.0f} {height:.0f}")
    _set(svg, font_family="monospace", font_size=12, text_anchor="middle")
    SubElement(svg, "title").text = _Cell(0, outline.name).text
    _set(SubElement(svg, "rect"), width=width, height=height, rx=6, fill="white")
    for edge, route in zip(outline.edges, routes, strict=True):
        _draw_edge(svg, edge, route)
    kinds = {nodes[node.name]: node.kind for node in outline.nodes}
    for cell in cells:
        if cell.text:
            _draw_cell(svg, cell, kinds.get(cell))
    return tostring(svg, encoding="unicode")


def _node_cells(outline: Outline) -> dict[str, _Cell]:
    sources = defaultdict(list)
    for edge in outline.edges:
        if not edge.back:
            sources[edge.target].append(edge.source)
    cells: dict[str, _Cell] = {}
    for node in outline.nodes:
        above = cells if node.kind == "end" else sources[node.name]
        cells[node.name] = _Cell(max((cells[name].row + 2 for name in above), default=0), node.name)
    return cells


def _route(edge: OutlineEdge, nodes: dict[str, _Cell]) -> list[_Cell]:
    """The cells that an edge passes, from its source to its target."""
    source, target = nodes[edge.source], nodes[edge.target]
    if source.row == target.row:
        return [source, _Cell(source.row + 1, edge.label, [source]), target]
    top, bottom = sorted((source, target), key=lambda cell: cell.row)
    bends = [_Cell(row) for row in range(top.row + 2, bottom.row)]
    route = [top, _Cell(top.row + 1, edge.label), *bends, bottom]
    for upper, lower in pairwise(route):
        lower.above.append(upper)
    return route if top is source else route[::-1]


def _arrange(cells: list[_Cell]) -> float:
    """Centre each row, with every cell near those above it. Return the width of all."""
    rows = defaultdict(list)
    for cell in cells:
        rows[cell.row].append(cell)
    widths = {index: sum(cell.width + _GAP for cell in row) for index, row in rows.items()}
    width = max(widths.values()) + _GAP
    for index, row in sorted(rows.items()):
        x = (width - widths[index]) / 2
        for cell in sorted(row, key=lambda cell: fmean([up.x for up in cell.above] or [0])):
            cell.x = x + (cell.width + _GAP) / 2
            x += cell.width + _GAP
    return width


def _draw_edge(svg: Element, edge: OutlineEdge, route: list[_Cell]) -> None:
    points = [(cell.x, cell.y) for cell in route]
    for end, next_to in ((0, 1), (-1, -2)):  # Leave a node at its rim, towards the next cell.
        node, cell = route[end], route[next_to]
        lean = max(-node.width / 3, min((cell.x - node.x) / 3, node.width / 3))
        lean += 10 * (end == 0) * (route[0] is route[-1])
        points[end] = node.x + lean, node.y + _HEIGHT / 2 * (1 if cell.y > node.y else -1)
    path = "M{:.0f},{:.0f}".format(*points[0])
    for (x0, y0), (x, y) in pairwise(points):
        middle = (y0 + y) / 2
        path += f"C{x0:.0f},{middle:.0f} {x:.0f},{middle:.0f} {x:.0f},{y:.0f}"
    line = SubElement(svg, "path")
    _set(line, d=path, fill="none", stroke=_INK, stroke_dasharray=_DASHES[edge.pick])
    x, y = points[-1]
    back = 7 if points[-2][1] > y else -7
    _set(SubElement(svg, "path"), d=f"M{x:.0f},{y:.0f}l-4,{back}h8z", fill=_INK)


def _draw_cell(svg: Element, cell: _Cell, kind: str | None) -> None:
    height = _HEIGHT if kind else 16
    box = SubElement(svg, "rect")
    _set(box, x=cell.x - cell.width / 2, y=cell.y - height / 2, width=cell.width, height=height)
    if kind is None:
        _set(box, fill="white")
    else:
        has_steps = kind not in ("start", "end", "passthrough")
        _set(box, rx=4 if has_steps else 14, fill="#e0e7ff" if has_steps else "#f1f5f9")
        _set(box, stroke=_INK, stroke_width=3 if kind == "graph" else 1)
    text = SubElement(svg, "text")
    _set(text, x=cell.x, y=cell.y + 4, fill=_INK)
    text.text = cell.text


def _set(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.0f}")
