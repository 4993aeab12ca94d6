"""What a Chain, Graph or Workflow compiles to. Nothing in it changes during a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphflow.scheduler.stages import Call, Stage
from graphflow.shape import Shape


@dataclass(eq=False, slots=True)
class Edge:
    """The way from one node to another, and all that happens to a value that takes it."""

    source: str
    target: int
    order: int
    """Its place among the target's inputs, which is the order in which they are merged."""
    back: bool
    joins: bool
    """The stages start from `{source name: value}`, for all the values that arrive together."""
    reads_stream: bool
    """Something at its end reads chunks as they come, and so may hold their producer back."""
    stages: Sequence[Stage] = ()
    """Its checks, and then the target's own stages."""
    checked: bool = False
    """Its values may not fit, so each one is checked."""


@dataclass(eq=False, slots=True)
class Branch:
    """A route, and the edges that it picks from by their targets' names."""

    checks: Sequence[Stage]
    route: Call
    edges: Mapping[str, Edge]
    labels: Mapping[Any, str]
    """The target for each answer of the route."""
    many: bool


@dataclass(slots=True)
class Reading:
    """One input of a Workflow node: the field it fills, if not all, and the type put there."""

    source: str
    field: str
    type: Any


@dataclass(eq=False, slots=True)
class Node:
    """A node. Its index is the one that the shape knows it by."""

    index: int
    name: str
    loop: tuple[int, ...]
    """The nodes of the innermost loop around it."""
    input_type: Any = Any
    output_type: Any = Any
    call: Call | None = None
    """A pass-through node has none."""
    calls: Sequence[Call] = ()
    """Its steps in order: `call`, with its handlers around it."""
    edges: list[Edge] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    readings: Sequence[Reading] | None = None
    """In a Workflow, where its data comes from. Its edges then only say when it runs."""


@dataclass(eq=False, frozen=True, slots=True, repr=False)
class Plan:
    """Node 0 is START, and node 1 is END."""

    nodes: Sequence[Node]
    entrance: Edge
    """Leads the graph's input to START."""
    shape: Shape
    max_steps: int
    streams_inside: bool
    """Some node reads another's chunks as they come."""
    checks_whole_output: bool
    """Chunks of the output cannot be checked one by one, so a stream of them has to be kept."""
