"""A plan as plain data, from which it can be drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from graphflow.runtime.core.step import Work
from graphflow.runtime.works.policies import PolicyWork
from graphflow.scheduler.graph_work import GraphWork
from graphflow.scheduler.plan import GraphPlan, PlanEdge, PlanNode
from graphflow.shape import END, START
from graphflow.typecheck import describe


@dataclass(frozen=True, slots=True, kw_only=True)
class OutlineNode:
    """A node. Its steps are at `step` beneath the graph's address."""

    name: str
    kind: str
    """"start", "end", "passthrough", or the kind of its steps."""
    step: str | None
    input_type: str
    output_type: str
    streams: bool
    inner: "Outline | None"


@dataclass(frozen=True, slots=True, kw_only=True)
class OutlineEdge:
    """An edge. In a Workflow it may only order two nodes, or only carry data."""

    source: str
    target: str
    type: str | None
    """What it carries: a type, or a Workflow's fields with their types."""
    pick: Literal["always", "one", "some", "data"]
    answer: str | None = None
    """What a route returns to pick it, if that is not the target's name."""
    back: bool = False
    checked: bool = False

    @property
    def label(self) -> str:
        """The text that a drawing shows next to the edge."""
        return " → ".join(filter(None, (self.answer, self.type)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Outline:
    """A graph. Each node comes after the sources of its edges, except for back edges."""

    name: str
    nodes: tuple[OutlineNode, ...]
    edges: tuple[OutlineEdge, ...]


def outline_of(work: GraphWork) -> Outline:
    """Describe a compiled graph."""
    plan = work.plan
    nodes = sorted(plan.nodes, key=lambda node: plan.shape.layout.rank[node.index])
    carried = _carried(plan)
    edges = [edge for node in nodes for edge in _edges_from(node, plan, carried)]
    drawn = {(edge.source, edge.target) for edge in edges}
    edges += [
        OutlineEdge(source=source, target=target, type=text, pick="data")
        for (source, target), text in carried.items()
        if (source, target) not in drawn
    ]
    return Outline(name=work.name, nodes=tuple(map(_node, nodes)), edges=tuple(edges))


def _node(node: PlanNode) -> OutlineNode:
    work: Work[Any, Any] | None = node.action.work if node.action else None
    inner = work.inner if isinstance(work, PolicyWork) else work
    return OutlineNode(
        name=node.name,
        kind=work.kind if work else {START: "start", END: "end"}.get(node.index, "passthrough"),
        step=node.action.name if node.action else None,
        input_type=describe(node.input_type),
        output_type=describe(node.output_type),
        streams=work is not None and work.streams,
        inner=outline_of(inner) if isinstance(inner, GraphWork) else None,
    )


def _carried(plan: GraphPlan) -> dict[tuple[str, str], str]:
    """What each Workflow node reads from each of its sources."""
    fields: dict[tuple[str, str], list[str]] = {}
    for node in plan.nodes:
        for summary in node.inputs or ():
            text = ": ".join(filter(None, (summary.field, describe(summary.type))))
            fields.setdefault((summary.source, node.name), []).append(text)
    return {ends: ", ".join(texts) for ends, texts in fields.items()}


def _edges_from(
    node: PlanNode, plan: GraphPlan, carried: dict[tuple[str, str], str]
) -> Iterator[OutlineEdge]:
    def outlined(edge: PlanEdge, pick: Any, answers: list[Any]) -> OutlineEdge:
        target = plan.nodes[edge.target]
        plain = target.inputs is None
        return OutlineEdge(
            source=node.name,
            target=target.name,
            type=describe(node.output_type) if plain else carried.get((node.name, target.name)),
            pick=pick,
            answer=None if answers in ([], [target.name]) else ", ".join(map(str, answers)),
            back=edge.back,
            checked=edge.checked,
        )

    for edge in node.edges:
        yield outlined(edge, "always", [])
    for branch in node.branches:
        answers: dict[str, list[Any]] = {}
        for label, name in branch.labels.items():
            answers.setdefault(name, []).append(label)
        for name, edge in branch.edges.items():
            yield outlined(edge, "some" if branch.many else "one", answers[name])
