"""What a Chain, Graph or Workflow compiles to. Nothing in it changes during a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from graphflow.scheduler.stages import NodeStage, StepStage
from graphflow.shape import Shape


@dataclass(eq=False, slots=True)
class PlanEdge:
    """The way from one node to another, and all that happens to a value that takes it."""

    source: str
    target: int
    order: int
    """Its place among the target's inputs, which is the order in which they are merged."""
    back: bool
    """It leads to the head of a loop from inside, so its value is for the next round."""
    joins: bool
    """The stages start from `{source name: value}`, for all the values that arrive together."""
    reads_stream: bool
    """Its target reads chunks as they come, and so may slow their producer down."""
    stages: Sequence[NodeStage] = ()
    """Its checks, and then the target's own stages."""
    checked: bool = False
    """The types do not prove that its values fit, so each one is checked at run time."""


@dataclass(eq=False, slots=True)
class PlanBranch:
    """A route, and the edges that it picks from by their targets' names."""

    checks: Sequence[NodeStage]
    route: StepStage
    edges: Mapping[str, PlanEdge]
    labels: Mapping[Any, str]
    """The target's name for each label that the route may return."""
    many: bool
    """The route may pick several targets."""


@dataclass(slots=True)
class InputSummary:
    """One input of a Workflow node, for diagrams. `field` is empty if it is the whole input."""

    source: str
    field: str
    type: Any


@dataclass(eq=False, slots=True)
class PlanNode:
    """A node. `index` is its position in the plan's nodes, and its number in the shape."""

    index: int
    name: str
    loop: tuple[int, ...]
    """The nodes of the innermost loop around it."""
    input_type: Any
    output_type: Any
    action: StepStage | None
    """The step that does the node's work. A pass-through node has none."""
    steps: Sequence[StepStage]
    """All its steps, in order: `pre`, the action and `post`."""
    inputs: Sequence[InputSummary] | None
    """In a Workflow, where its data comes from. Its edges then only say when it runs."""
    takes_whole: bool
    """Its input is a lone source's value as it is: no key or field is picked or filled."""
    gives_whole: bool
    """It has no `output_key`."""
    wiring: object
    """Its keys, field mappings and static values as data, or None if it has none."""
    edges: Sequence[PlanEdge] = ()
    branches: Sequence[PlanBranch] = ()


@dataclass(eq=False, frozen=True, slots=True, repr=False)
class GraphPlan:
    """A compiled graph. Node 0 is START, and node 1 is END."""

    nodes: Sequence[PlanNode]
    entrance: PlanEdge
    """Leads the graph's input to START."""
    shape: Shape
    max_steps: int
    streams_inside: bool
    """Some node reads another's chunks as they come."""
    checks_whole_output: bool
    """The output's type cannot be checked chunk by chunk, so its chunks are kept and joined."""
    is_chain: bool
    """Its nodes run one at a time, and each gets the last one's result as it is."""

    def wiring(self) -> dict[str, object]:
        """That of each node which has one, by name."""
        return {node.name: node.wiring for node in self.nodes if node.wiring is not None}
