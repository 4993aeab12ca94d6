"""An outline as a picture: a Mermaid flowchart, or an SVG that needs no script, font or request."""

import re
import unicodedata
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from graphflow.compose.drawing.layout import LayoutBox, LayoutStyle, lay_out
from graphflow.compose.drawing.outline import Outline

_ARROWS = {"always": "-->", "one": "-.->", "some": "-.->", "data": "--o"}
_SHAPES = {"start": '(["{}"])', "end": '(["{}"])', "passthrough": '("{}")'}
# All that Mermaid, or the Markdown and HTML in its labels, could read as more than text.
_MARKUP = re.compile(r"[^\w \[\]{}|,.?:→]|:(?! )|\b_|_\b|(?<=direction) ")


_MAX_CHARS = 60
_CHAR_WIDTH = 7.3  # pixels
_INK = "#334155"
_DASHES = {"always": "none", "one": "5 3", "some": "5 3", "data": "1 3"}
_STYLE = LayoutStyle(
    horizontal=False,
    layer_gap=24,
    slot_gap=18,
    node_size=lambda node: (_text_width(node.name) + 24, 28),
    label_size=lambda edge: (_text_width(edge.label) + 8, 16),
)


def to_mermaid(outline: Outline) -> str:
    """Branches are dotted, and a nested graph is a box with its own nodes."""
    return "\n".join(["flowchart TD", *_lines(outline, "n", "    ")])


def _lines(outline: Outline, prefix: str, indent: str) -> Iterator[str]:
    ids = {node.name: f"{prefix}{index}" for index, node in enumerate(outline.nodes)}
    for node in outline.nodes:
        id, name = ids[node.name], _text(node.name)
        if node.inner is None:
            yield indent + id + _SHAPES.get(node.kind, '["{}"]').format(name)
        else:
            yield f'{indent}subgraph {id}["{name}"]'
            yield from _lines(node.inner, f"{id}_", f"{indent}    ")
            yield f"{indent}end"
    for edge in outline.edges:
        label = f'|"{_text(edge.label)}"|' if edge.label else ""
        yield f"{indent}{ids[edge.source]} {_ARROWS[edge.pick]}{label} {ids[edge.target]}"


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", text)


def to_svg(outline: Outline) -> str | None:
    """The image, or None if the graph is too large for one."""
    if (layout := lay_out(outline, _STYLE)) is None:
        return None
    width, height = layout.width, layout.height
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    _set(svg, width=width, height=height, viewBox=f"0 0 {width:.0f} {height:.0f}")
    _set(svg, font_family="monospace", font_size=12, text_anchor="middle")
    _add(svg, "title").text = _printable(outline.name)
    _add(svg, "rect", width=width, height=height, rx=6, fill="white")
    marker = _add(svg, "marker", id="arrowhead", markerWidth=7, markerHeight=8, orient="auto")
    _set(marker, refX=7, refY=4)
    _add(marker, "path", d="M0,0 7,4 0,8z", fill=_INK)
    for line in layout.lines:
        path = _add(svg, "path", d=line.path, fill="none", stroke=_INK)
        dashes = _DASHES[outline.edges[line.edge].pick]
        _set(path, stroke_dasharray=dashes, marker_end="url(#arrowhead)")
    for node, box in zip(outline.nodes, layout.nodes, strict=True):
        has_steps = node.kind not in ("start", "end", "passthrough")
        rect = _add_box(svg, box, node.name)
        _set(rect, rx=4 if has_steps else 14, fill="#e0e7ff" if has_steps else "#f1f5f9")
        _set(rect, stroke=_INK, stroke_width=3 if node.kind == "graph" else 1)
    for line in layout.lines:
        if line.label and (label := outline.edges[line.edge].label):
            _set(_add_box(svg, line.label, label), fill="white")
    return tostring(svg, encoding="unicode")


def _printable(text: str) -> str:
    text = "".join(char if char.isprintable() else "\ufffd" for char in text)
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 1]}…"


def _text_width(text: str) -> float:
    columns = sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in _printable(text))
    return columns * _CHAR_WIDTH


def _add_box(svg: Element, box: LayoutBox, text: str) -> Element:
    """Add a rectangle with text in it, and return the rectangle."""
    rect = _add(svg, "rect", x=box.x, y=box.y, width=box.width, height=box.height)
    x, y = box.x + box.width / 2, box.y + box.height / 2 + 4
    _add(svg, "text", x=x, y=y, fill=_INK).text = _printable(text)
    return rect


def _add(parent: Element, tag: str, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    _set(element, **attributes)
    return element


def _set(element: Element, **attributes: str | float) -> None:
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.0f}")
