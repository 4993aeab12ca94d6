"""From a blueprint to runnable work, or to a list of everything that is wrong with it.

1. `structure` resolves names, and analyses loops and merges.
2. `parts` turns each node's action and options into work, `state` checks the state, and `deps`
   the deps.
3. `demand` works out which outputs are needed whole, and which as streams, and `joining`
   whether a stream can be made whole.
4. `lowering` types each node from its sources, and makes its stages. It follows each value with a
   `flow`, through a Graph's `merging` or a Workflow's `mapping`.
5. `storing` gives the steps whose results are untyped the classes that they may have to store.

A problem does not stop the compile. The faulty part gets the type `Never`, which fits anywhere, so
one mistake is reported once and the other mistakes are still found.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from graphflow.base.validate import check_counts
from graphflow.compiler.blueprint import Blueprint, CompileOptions
from graphflow.compiler.demand import Demands
from graphflow.compiler.deps import check_deps
from graphflow.compiler.dicts import has_typed_dict
from graphflow.compiler.flow import TypeFlow, check_stage
from graphflow.compiler.joining import spread_output_keys, streams_records
from graphflow.compiler.lowering import LoweringContext, NodeLowering
from graphflow.compiler.parts import NodeParts, prepare
from graphflow.compiler.problems import ProblemReport
from graphflow.compiler.state import check_state, state_type_of
from graphflow.compiler.storing import share_types
from graphflow.compiler.structure import Structure, Vertex
from graphflow.errors import DefinitionError
from graphflow.journal.address import ROUTE, escape
from graphflow.scheduler.graph_work import MAX_NESTING, GraphWork
from graphflow.scheduler.plan import GraphPlan, PlanBranch, PlanEdge, PlanNode
from graphflow.scheduler.stages import CHUNKS, NodeStage, StepStage
from graphflow.scheduler.works import RouteWork
from graphflow.shape import END, START, Shape

_MAX_PASSES = 8
_Edges = Mapping[tuple[int, int], PlanEdge]


def compile_blueprint(blueprint: Blueprint, settings: CompileOptions) -> GraphWork:
    """Check a blueprint, and lower it to a plan. Raises CompileError."""
    if not isinstance(blueprint.name, str) or not blueprint.name:
        raise DefinitionError(f"name= takes some text, not {blueprint.name!r}.")
    check_counts(max_steps=settings.max_steps)
    report = ProblemReport(strict=settings.strict)
    structure = Structure(blueprint, settings, report)
    parts = [prepare(vertex.spec, report) for vertex in structure.vertices]
    state_type = state_type_of(blueprint, report)
    check_state(structure, parts, state_type, report)
    check_deps(structure, parts, report)
    demands = Demands(structure, parts)
    output_keys = spread_output_keys(structure, parts, demands.streamed_fields)
    nodes, edges, entrance = _lower(structure, parts, demands, report)
    for vertex in structure.vertices:
        _connect(vertex, structure, nodes[vertex.index], edges, report)
    nesting = _nesting(structure, parts, report)
    report.raise_if_any(blueprint.name)

    streamed = {
        demands.of_output[node.index] for node in nodes if node.action and node.action.work.streams
    }
    streams_inside = any("chunks" in demand for demand in streamed)
    plan = GraphPlan(
        nodes,
        PlanEdge("", START, 0, False, False, False, entrance),
        structure.shape,
        settings.max_steps,
        streams_inside=streams_inside,
        checks_whole_output=has_typed_dict(nodes[END].output_type)
        and any(edge.checked for (_, target), edge in edges.items() if target == END),
        is_chain=not (structure.shape.merges or streams_inside or demands.joined)
        and not any(vertex.before or vertex.after for vertex in structure.vertices)
        and all(node.takes_whole and node.gives_whole and node.inputs is None for node in nodes),
    )
    subject = f"{blueprint.name!r} cannot take this input"
    graph = GraphWork(
        blueprint.name,
        plan,
        check_stage(nodes[START].input_type, subject),
        is_named=blueprint.is_named,
        streams=any("output" in demand for demand in streamed),
        streams_records=any(
            "output" in demands.of_output[node.index] and streams_records(node.action.work)
            for node in nodes
            if node.action
        ),
        output_keys=output_keys,
        # If any node needs the whole input, the outer graph joins it, since it has the `concat=`.
        takes_stream=demands.of_output[START] == CHUNKS,
        state_type=Any if state_type is None else state_type,
        new_state=blueprint.state,
        nesting=nesting,
    )
    share_types(graph, state_type)
    return graph


def _nesting(structure: Structure, parts: Sequence[NodeParts], report: ProblemReport) -> int:
    """How deep graphs are nested in this one, counting itself."""
    deepest = 0
    for vertex, node_parts in zip(structure.vertices, parts, strict=True):
        if node_parts.layers and type(inner := node_parts.layers[-1]) is GraphWork:
            deepest = max(deepest, inner.nesting)
            if inner.nesting >= MAX_NESTING:
                message = f"The graphs in {vertex.name!r} are nested too deeply."
                hint = f"Graphs may nest at most {MAX_NESTING} deep: put some of them side by side."
                report.add("too-deep", vertex.spec.site, message, hint, [vertex.name])
    return deepest + 1


def _lower(
    structure: Structure, parts: Sequence[NodeParts], demands: Demands, report: ProblemReport
) -> tuple[list[PlanNode], _Edges, Sequence[NodeStage]]:
    """Lower every node, in rank order. Return the nodes, the edges, and the stages of START.

    A loop's head is lowered before the sources of its back edges, whose types are not yet known. So
    the pass is repeated until no type that was read early has changed. Only the last pass's
    problems count. A type that still changes after `_MAX_PASSES`, as `T` to `list[T]` would for
    ever, becomes `Any`.
    """
    outputs: dict[int, Any] = {}
    unsettled: set[int] = set()
    passes = 0
    while True:
        problems = ProblemReport(strict=report.strict)
        context = LoweringContext(structure, parts, demands, outputs, problems, {})
        lowered: dict[int, PlanNode] = {}
        entrance: Sequence[NodeStage] = ()
        read_early: set[int] = set()
        changed: set[int] = set()
        for vertex in structure.in_order:
            index = vertex.index
            for source in vertex.sources:
                if source not in lowered:
                    read_early.add(source)
            node, stages = NodeLowering(vertex, context).lower()
            lowered[index] = node
            if index == START:
                entrance = stages
            output = Any if index in unsettled else node.output_type
            if index in read_early and (index not in outputs or outputs[index] != output):
                changed.add(index)
            outputs[index] = output
        if not changed:
            report.problems += problems.problems
            return [lowered[index] for index in range(len(lowered))], context.edges, entrance
        passes += 1
        if passes >= _MAX_PASSES:
            unsettled |= changed


def _connect(
    vertex: Vertex, structure: Structure, node: PlanNode, edges: _Edges, report: ProblemReport
) -> None:
    """Give a node the edges and branches that leave it."""
    index = vertex.index
    node.edges = [edge for target in vertex.targets if (edge := edges.get((index, target)))]
    branches: list[PlanBranch] = []
    for branch in vertex.branches:
        if branch.work is None:
            continue
        choices = {
            name: edge
            for name in branch.labels.values()
            if (edge := edges.get((index, structure.named[name].index)))
        }
        flow = TypeFlow(report, branch.site, (vertex.name,), repr(vertex.name), node.output_type)
        consumer = f"its route {branch.work.name}()"
        flow.require(branch.work.input_type, consumer, by_chunk=branch.work.takes_stream)
        splits = partial(_splits_a_loop, structure.shape, index, choices) if branch.many else None
        name = f"{escape(vertex.name)}{ROUTE}{len(branches) + 1 if branches else ''}"
        route = StepStage(name, RouteWork(branch.work, branch.labels, splits))
        branches.append(PlanBranch(flow.stages, route, choices, branch.labels, branch.many))
    node.branches = tuple(branches)


def _splits_a_loop(
    shape: Shape, source: int, edges: Mapping[str, PlanEdge], picks: Sequence[str]
) -> bool:
    return shape.splits_a_loop(source, [edges[name].target for name in picks])
