"""An outline as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from graphflow.compose.drawing.outline import Outline

_ARROWS = {"always": "-->", "one": "-.->", "some": "-.->", "data": "--o"}
_SHAPES = {"start": '(["{}"])', "end": '(["{}"])', "passthrough": '("{}")'}
# All that Mermaid, or the Markdown and HTML in its labels, could read as more than text.
_MARKUP = re.compile(r"[^\w \[\]{}|,.?:→]|:(?! )|\b_|_\b|(?<=direction) ")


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
