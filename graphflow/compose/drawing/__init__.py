"""Pictures of a compiled graph. All are made from its outline."""

from graphflow.compose.drawing.layout import LayoutStyle, OutlineLayout, lay_out
from graphflow.compose.drawing.outline import Outline, outline_of
from graphflow.compose.drawing.render import to_mermaid, to_svg

__all__ = [
    "LayoutStyle",
    "Outline",
    "OutlineLayout",
    "lay_out",
    "outline_of",
    "to_mermaid",
    "to_svg",
]
