"""What the builders hand to the compiler: the user's calls, with nothing checked yet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphflow.compiler.problems import Site

PASS: Any = object()
"""The action of a pass-through node."""
INFERRED: Any = object()
"""The type of a node that takes whatever flows in."""


@dataclass(slots=True)
class InputSpec:
    """Data for a Workflow node, or for its field at the dotted path `target`."""

    site: Site
    source: str | None
    target: str
    origin: Any
    """A dotted path into the source's output, or a function of it. With no source, the value."""


@dataclass(slots=True)
class NodeSpec:
    """A node as it was added."""

    site: Site
    name: str
    action: Any = PASS
    options: Mapping[str, Any] = field(default_factory=dict)
    declared: Any = INFERRED
    """The type of a pass-through node, such as END."""
    inputs: Sequence[InputSpec] | None = None
    """A Workflow node's mapped inputs. If set, the edges that lead here only order the nodes."""


@dataclass(slots=True)
class EdgeSpec:
    """A plain edge."""

    site: Site
    source: str
    target: str


@dataclass(slots=True)
class BranchSpec:
    """A branch. `targets` has the name for each answer of its route."""

    site: Site
    source: str
    targets: Mapping[Any, str]
    route: Any
    inline: bool


LinkSpec = EdgeSpec | BranchSpec


@dataclass(frozen=True, slots=True, kw_only=True)
class Blueprint:
    """A whole Chain, Graph or Workflow. Its first two nodes are START and END."""

    name: str
    is_named: bool
    nodes: Sequence[NodeSpec]
    links: Sequence[LinkSpec]
    state: Callable[[], Any] | None
    outer_state: Any
    is_workflow: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class CompileOptions:
    """The arguments of `compile()`."""

    site: Site
    strict: bool
    max_steps: int
    interrupt_before: Sequence[str]
    interrupt_after: Sequence[str]
