"""From a blueprint to runnable work, or to all that is wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from graphflow.base.validate import check_counts
from graphflow.compiler.blueprint import Blueprint, Settings
from graphflow.compiler.demand import Demands
from graphflow.compiler.dicts import has_typed_dict
from graphflow.compiler.flow import Flow, check
from graphflow.compiler.nodes import Lowering, Surroundings
from graphflow.compiler.parts import Parts, prepare
from graphflow.compiler.problems import Report
from graphflow.compiler.routes import Router
from graphflow.compiler.state import check_state, state_type_of
from graphflow.compiler.structure import Structure
from graphflow.errors import DefinitionError
from graphflow.journal.address import escape
from graphflow.scheduler.graph_work import MAX_NESTING, GraphWork
from graphflow.scheduler.plan import Branch, Edge, Node, Plan
from graphflow.scheduler.stages import CHUNKS, Call
from graphflow.scheduler.works import Route
from graphflow.shape import Shape
from graphflow.shape.wiring import END, START

_MAX_PASSES = 8


def compile_blueprint(blueprint: Blueprint, settings: Settings) -> GraphWork:
    """Check a blueprint, and lower it to a plan. Raises CompileError."""
    if not isinstance(blueprint.name, str) or not blueprint.name:
        raise DefinitionError(f"name= takes some text, not {blueprint.name!r}.")
    check_counts(max_steps=settings.max_steps)
    report = Report(strict=settings.strict)
    structure = Structure(blueprint, settings, report)
    parts = [prepare(vertex.spec, report) for vertex in structure.vertices]
    state_type = state_type_of(blueprint, report)
    for vertex in structure.vertices:
        check_state(vertex, parts[vertex.index], state_type, report)
    demands = Demands(structure, parts)
    lowered = _lower(Surroundings(structure, parts, demands, {}, report))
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
    work = GraphWork(blueprint.name, plan, check(nodes[START].input_type, subject))
    work.nesting = nesting
    work.streams = any("output" in demand for demand in streamed)
    # If anything in it needs the whole input, the graph around it knows best how to join that.
    work.takes_stream = demands.of_output[START] == CHUNKS
    if blueprint.state is not None:
        work.own_state = state_type, blueprint.state
    elif state_type is not None:
        work.state_type = state_type
    return work


def _nesting(structure: Structure, parts: Sequence[Parts], report: Report) -> int:
    """How many graphs lie one within another in this one, itself included."""
    deepest = 0
    for vertex, each in zip(structure.vertices, parts, strict=True):
        if each.layers and type(inner := each.layers[-1]) is GraphWork:
            deepest = max(deepest, inner.nesting)
            if inner.nesting >= MAX_NESTING:
                message = f"The graphs in {vertex.name!r} are nested too deeply."
                hint = f"Graphs may nest at most {MAX_NESTING} deep: put some of them side by side."
                report.add("too-deep", vertex.spec.site, message, hint, [vertex.name])
    return deepest + 1


def _lower(around: Surroundings) -> dict[int, Lowering]:
    """Lower every node. In a loop, types flow back too, so go round until none changes."""
    structure = around.structure
    outputs: dict[int, Any] = {}
    unsettled: set[int] = set()
    passes = 0
    while True:
        report = Report(strict=around.report.strict)
        this_pass = replace(around, outputs=outputs, report=report)
        lowered: dict[int, Lowering] = {}
        read_early: set[int] = set()
        changed: set[int] = set()
        for vertex in structure.in_order:
            index = vertex.index
            for source in vertex.sources:
                if source not in lowered:
                    read_early.add(source)
            lowered[index] = Lowering(vertex, this_pass)
            output = Any if index in unsettled else lowered[index].node.output_type
            if index in read_early and (index not in outputs or outputs[index] != output):
                changed.add(index)
            outputs[index] = output
        if not changed:
            around.report.problems += report.problems
            return lowered
        if (passes := passes + 1) >= _MAX_PASSES:  # A type that grows each round, as list[T] does.
            unsettled |= changed


def _connect(structure: Structure, lowered: Mapping[int, Lowering], report: Report) -> None:
    """Give each node its ways out."""
    for vertex in structure.vertices:
        node = lowered[vertex.index].node
        node.edges = [
            edge for target in vertex.targets if (edge := lowered[target].edges.get(vertex.index))
        ]
        for router in vertex.routers:
            targets = {
                name: lowered[structure.named[name].index] for name in router.labels.values()
            }
            edges = {
                name: edge for name, each in targets.items() if (edge := each.edges.get(node.index))
            }
            _add_branch(node, router, edges, structure.shape, report)


def _add_branch(
    node: Node, router: Router, edges: Mapping[str, Edge], shape: Shape, report: Report
) -> None:
    if router.work is None:
        return
    flow = Flow(report, router.site, (node.name,), repr(node.name), node.output_type)
    taker = f"its route {router.work.name}()"
    flow.require(router.work.input_type, taker, by_chunk=router.work.takes_stream)
    splits = partial(_splits_a_loop, shape, node.index, edges) if router.many else None
    name = f"{escape(node.name)}:route{len(node.branches) + 1 if node.branches else ''}"
    route = Call(name, Route(router.work, router.labels, splits))
    node.branches.append(Branch(flow.stages, route, edges, router.labels, router.many))


def _splits_a_loop(
    shape: Shape, source: int, edges: Mapping[str, Edge], picks: Sequence[str]
) -> bool:
    return shape.splits_a_loop(source, [edges[name].target for name in picks])
