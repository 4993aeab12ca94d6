"""From a blueprint to runnable work, or to a list of everything that is wrong with it.

1. `structure` resolves names, and analyses loops and merges.
2. `parts` turns each node's action and options into work, and `state` checks the state.
3. `demand` works out which outputs are needed whole, and which as streams.
4. `lowering` types each node from its sources, and makes its stages.

A problem does not stop the compile. The faulty part gets the type `Never`, which fits anywhere, so
one mistake is reported once and the other mistakes are still found.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from graphflow.base.validate import check_counts
from graphflow.compiler.blueprint import Blueprint, CompileOptions
from graphflow.compiler.demand import Demands
from graphflow.compiler.dicts import has_typed_dict
from graphflow.compiler.flow import TypeFlow, check_stage
from graphflow.compiler.lowering import LoweringContext, NodeLowering
from graphflow.compiler.parts import NodeParts, prepare
from graphflow.compiler.problems import ProblemReport
from graphflow.compiler.state import check_state, state_type_of
from graphflow.compiler.structure import PreparedBranch, Structure
from graphflow.errors import DefinitionError
from graphflow.journal.address import escape
from graphflow.scheduler.graph_work import MAX_NESTING, GraphWork
from graphflow.scheduler.plan import Branch, Edge, Node, Plan
from graphflow.scheduler.stages import CHUNKS, Call
from graphflow.scheduler.works import Route
from graphflow.shape import END, START, Shape

_MAX_PASSES = 8


def compile_blueprint(blueprint: Blueprint, settings: CompileOptions) -> GraphWork:
    """Check a blueprint, and lower it to a plan. Raises CompileError."""
    if not isinstance(blueprint.name, str) or not blueprint.name:
        raise DefinitionError(f"name= takes some text, not {blueprint.name!r}.")
    check_counts(max_steps=settings.max_steps)
    report = ProblemReport(strict=settings.strict)
    structure = Structure(blueprint, settings, report)
    parts = [prepare(vertex.spec, report) for vertex in structure.vertices]
    state_type = state_type_of(blueprint, report)
    for vertex in structure.vertices:
        check_state(vertex, parts[vertex.index], state_type, report)
    demands = Demands(structure, parts)
    lowered = _lower(LoweringContext(structure, parts, demands, {}, report))
    _connect(structure, lowered, report)
    nesting = _nesting(structure, parts, report)
    report.raise_if_any(blueprint.name)

    nodes = [lowered[vertex.index].node for vertex in structure.vertices]
    streamed = {
        demands.of_output[node.index] for node in nodes if node.call and node.call.work.streams
    }
    plan = Plan(
        nodes,
        Edge("", START, 0, False, False, False, lowered[START].stages),
        structure.shape,
        settings.max_steps,
        streams_inside=any("chunks" in demand for demand in streamed),
        checks_whole_output=has_typed_dict(nodes[END].output_type)
        and any(edge.checked for edge in lowered[END].edges.values()),
    )
    subject = f"{blueprint.name!r} cannot take this input"
    work = GraphWork(blueprint.name, plan, check_stage(nodes[START].input_type, subject))
    work.nesting = nesting
    work.streams = any("output" in demand for demand in streamed)
    # If any node needs the whole input, the outer graph joins it, since it has the `concat=`.
    work.takes_stream = demands.of_output[START] == CHUNKS
    if blueprint.state is not None:
        work.own_state = state_type, blueprint.state
    elif state_type is not None:
        work.state_type = state_type
    return work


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


def _lower(context: LoweringContext) -> dict[int, NodeLowering]:
    """Lower every node, in rank order.

    A loop's head is lowered before the sources of its back edges, whose types are not yet known. So
    the pass is repeated until no type that was read early has changed. Only the last pass's
    problems count. A type that still changes after `_MAX_PASSES`, as `T` to `list[T]` would for
    ever, becomes `Any`.
    """
    structure = context.structure
    outputs: dict[int, Any] = {}
    unsettled: set[int] = set()
    passes = 0
    while True:
        report = ProblemReport(strict=context.report.strict)
        this_pass = replace(context, outputs=outputs, report=report)
        lowered: dict[int, NodeLowering] = {}
        read_early: set[int] = set()
        changed: set[int] = set()
        for vertex in structure.in_order:
            index = vertex.index
            for source in vertex.sources:
                if source not in lowered:
                    read_early.add(source)
            lowered[index] = NodeLowering(vertex, this_pass)
            output = Any if index in unsettled else lowered[index].node.output_type
            if index in read_early and (index not in outputs or outputs[index] != output):
                changed.add(index)
            outputs[index] = output
        if not changed:
            context.report.problems += report.problems
            return lowered
        passes += 1
        if passes >= _MAX_PASSES:
            unsettled |= changed


def _connect(
    structure: Structure, lowered: Mapping[int, NodeLowering], report: ProblemReport
) -> None:
    """Attach each node's outgoing edges and branches."""
    for vertex in structure.vertices:
        node = lowered[vertex.index].node
        node.edges = [
            edge for target in vertex.targets if (edge := lowered[target].edges.get(vertex.index))
        ]
        for branch in vertex.branches:
            targets = {
                name: lowered[structure.named[name].index] for name in branch.labels.values()
            }
            edges = {
                name: edge
                for name, target in targets.items()
                if (edge := target.edges.get(node.index))
            }
            _add_branch(node, branch, edges, structure.shape, report)


def _add_branch(
    node: Node,
    branch: PreparedBranch,
    edges: Mapping[str, Edge],
    shape: Shape,
    report: ProblemReport,
) -> None:
    if branch.work is None:
        return
    flow = TypeFlow(report, branch.site, (node.name,), repr(node.name), node.output_type)
    consumer = f"its route {branch.work.name}()"
    flow.require(branch.work.input_type, consumer, by_chunk=branch.work.takes_stream)
    splits = partial(_splits_a_loop, shape, node.index, edges) if branch.many else None
    name = f"{escape(node.name)}:route{len(node.branches) + 1 if node.branches else ''}"
    route = Call(name, Route(branch.work, branch.labels, splits))
    node.branches.append(Branch(flow.stages, route, edges, branch.labels, branch.many))


def _splits_a_loop(
    shape: Shape, source: int, edges: Mapping[str, Edge], picks: Sequence[str]
) -> bool:
    return shape.splits_a_loop(source, [edges[name].target for name in picks])
