"""Pictures of a compiled graph. Both are made from its outline."""

from graphflow.compose.drawing.mermaid import to_mermaid as to_mermaid
from graphflow.compose.drawing.outline import Outline as Outline
from graphflow.compose.drawing.outline import outline_of as outline_of
from graphflow.compose.drawing.svg import to_svg as to_svg
