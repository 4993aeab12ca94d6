"""Lowering one node: working out its types from its sources, and making the stages that run it.

A value passes, in this order: merge, input key, check, `:before`, `:pre`, the node, `:post`,
output key, `:after`, and then the routes.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Never, Union

from graphflow.compiler.blueprint import INFERRED
from graphflow.compiler.demand import Demands
from graphflow.compiler.dicts import as_declared, new_list, synthetic_dict
from graphflow.compiler.flow import TypeFlow, read_path
from graphflow.compiler.joining import check_concat, streams_records
from graphflow.compiler.letters import is_fed_by_a_stream, refuse_reading_by_letter, takes_letters
from graphflow.compiler.mapping import InputMapping
from graphflow.compiler.merging import InputMerge
from graphflow.compiler.parts import WRAPPERS, NodeParts, specialise
from graphflow.compiler.problems import ProblemReport
from graphflow.compiler.structure import Structure, Vertex
from graphflow.journal.address import POST, PRE, escape
from graphflow.messages.chunks import can_concat
from graphflow.runtime.core.step import Work
from graphflow.runtime.streams.readers import Wrapped
from graphflow.runtime.works.fan_out import ForEachWork, item_type
from graphflow.runtime.works.policies import PolicyWork
from graphflow.scheduler.fan_in import under_key
from graphflow.scheduler.node_interrupts import InterruptStage
from graphflow.scheduler.plan import InputSummary, PlanEdge, PlanNode
from graphflow.scheduler.stages import (
    WHOLE,
    ConvertStage,
    NodeStage,
    SaveOutputStage,
    SettleStage,
    StepStage,
)
from graphflow.scheduler.works import CheckedFallbackWork
from graphflow.shape import END
from graphflow.typecheck import Field, Fit, fits, is_any, is_generic, substitute, union


@dataclass(frozen=True, slots=True)
class LoweringContext:
    """What is known of the whole graph while its nodes are lowered."""

    structure: Structure
    parts: Sequence[NodeParts]
    demands: Demands
    outputs: Mapping[int, Any]
    """The output type of each node that has one so far."""
    report: ProblemReport
    edges: dict[tuple[int, int], PlanEdge]
    """The edges that have been made, by their source and target."""


class NodeLowering:
    """Makes a node of the plan, and the edges that lead to it."""

    def __init__(self, vertex: Vertex, context: LoweringContext) -> None:
        self._vertex, self._context = vertex, context
        self._parts = parts = context.parts[vertex.index]
        self._first = first = parts.pre or parts.work or parts.post
        declared = vertex.spec.declared
        self._wanted = Any if declared is INFERRED else declared
        if first is not None:
            self._wanted = first.input_type
        self._reads_chunks = first is not None and first.takes_stream
        self._action: StepStage | None = None
        self._steps: list[StepStage] = []
        self._inputs: Sequence[InputSummary] | None = None
        self._input_type: Any = Any
        self._output_type: Any = Any

    def lower(self) -> tuple[PlanNode, Sequence[NodeStage]]:
        """The node, still without the ways out of it, and its own stages."""
        vertex, parts, context = self._vertex, self._parts, self._context
        flows: dict[int, TypeFlow] = {}
        arriving = []
        for sources, flow in self._arrivals():
            self._check_input(flow)
            arriving.append(flow.type)
            for source in sources:
                flows[source] = flow
        stages = self._own_stages(union(arriving))
        for order, source in enumerate(vertex.sources):
            if source in flows:
                self._add_edge(source, order, flows[source], stages)

        takes_whole = parts.input_key is None
        for given in vertex.inputs or ():
            if given.source is None or given.origin != "" or given.target:
                takes_whole = False
        wiring = None
        if not takes_whole or parts.output_key is not None:
            fields = {given.target: (given.source, given.origin) for given in vertex.inputs or ()}
            wiring = parts.input_key, fields, parts.output_key
        node = PlanNode(
            vertex.index,
            vertex.name,
            context.structure.shape.loop_of(vertex.index),
            self._input_type,
            self._output_type,
            self._action,
            self._steps,
            self._inputs,
            takes_whole,
            parts.output_key is None,
            wiring,
        )
        return node, stages

    def _arrivals(self) -> list[tuple[Sequence[int], TypeFlow]]:
        """Each way in which the node can get an input, with the sources that take part in it."""
        vertex, context = self._vertex, self._context
        structure, outputs = context.structure, context.outputs
        if vertex.inputs is not None:
            mapping = InputMapping(structure, vertex, self._wanted, context.demands, context.report)
            flow = mapping.flow(outputs, by_chunk=self._reads_chunks)
            self._inputs = mapping.summaries
            return [(list(vertex.sources), flow)]

        arrivals: list[tuple[Sequence[int], TypeFlow]] = []
        # The value that enters a loop never meets those on its back edges, so they merge apart.
        groups: dict[str, dict[Vertex, Any]] = {}
        joined = context.demands.joined.get(vertex.index, ())
        for index, site in vertex.sources.items():
            source, tp = structure.vertices[index], outputs.get(index, Never)
            if index in joined:
                direction = "back" if structure.shape.is_back(index, vertex.index) else "forward"
                groups.setdefault(direction, {})[source] = tp
            else:
                nodes, producer = (source.name, vertex.name), context.parts[index].title
                arrivals.append(([index], TypeFlow(context.report, site, nodes, producer, tp)))
        for group in groups.values():
            merging = InputMerge(structure, vertex, group, context.report)
            if self._parts.merge is not None:
                flow = merging.by_function(self._parts.merge)
            elif self._parts.broken:
                continue
            else:
                flow = merging.by_key(in_chunks="chunks" in context.demands.of_input(vertex))
            arrivals.append(([source.index for source in group], flow))
        return arrivals

    def _check_input(self, flow: TypeFlow) -> None:
        if self._parts.input_key is not None:
            read_path(flow, (self._parts.input_key,))
        context, title = self._context, self._title(self._first)
        if self._vertex.inputs is None:
            flow.require(self._wanted, title, by_chunk=self._reads_chunks)
        if self._first is not None:
            flow.check_usable(self._first, title)
            if (
                context.demands.has_streams
                and not self._reads_chunks
                and takes_letters(self._wanted)
                and is_fed_by_a_stream(self._vertex, context.structure, context.parts)
            ):
                refuse_reading_by_letter(flow, self._wanted, title)

    def _own_stages(self, arriving: Any) -> list[NodeStage]:
        """The stages from the node's checked input to its output, shared by all its edges."""
        vertex, parts = self._vertex, self._parts
        if vertex.spec.declared is not INFERRED:
            arriving = vertex.spec.declared
        elif vertex.index == END:  # The caller holds the list from here on.
            arriving = as_declared(arriving)
        flow = TypeFlow(self._context.report, vertex.spec.site, (vertex.name,), "", arriving)
        for work in (parts.pre, parts.work, parts.post):
            if work is not None:
                self._call(flow, work)
        steps = self._steps
        self._input_type = steps[0].work.input_type if steps else arriving
        if (key := parts.output_key) is not None and flow.type is not Never:
            flow.stages.append(ConvertStage(partial(under_key, key), Wrapped))
            flow.type = synthetic_dict({key: Field(flow.type, required=True)})
        self._output_type = Never if parts.broken else flow.type

        if vertex.before:
            taken = arriving if is_any(self._input_type) else self._input_type
            first = steps[0].name if steps else None
            stage = InterruptStage(
                vertex.name, "before", first, as_declared(taken), self._reads_chunks
            )
            flow.stages.insert(0, stage)
        if vertex.after:
            last = steps[-1].name if steps else None
            is_stream = bool(steps) and key is None and _streams_unjoinable(steps[-1].work)
            stage = InterruptStage(vertex.name, "after", last, as_declared(flow.type), is_stream)
            flow.stages.append(stage)
        if vertex.index in self._context.demands.kept:
            flow.stages.append(SaveOutputStage(vertex.name))
        return flow.stages

    def _call(self, flow: TypeFlow, work: Work[Any, Any]) -> None:
        """Add the stage that runs `work`, which is the node's `pre`, its action or its `post`."""
        vertex, parts, title = self._vertex, self._parts, self._title(work)
        if work is not self._first:
            flow.require(work.input_type, title, by_chunk=work.takes_stream)
            flow.check_usable(work, title)
        is_main, is_last = work is parts.work, work is (parts.post or parts.work or parts.pre)
        name = escape(vertex.name) + ("" if is_main else PRE if work is parts.pre else POST)
        after = parts.work.input_type if work is parts.pre and parts.work else Any
        bindings = flow.bindings(work.input_type)
        if bindings or not is_main or is_generic(work.output_type):
            work = specialise(work, bindings)
        gives = work.output_type
        if not is_main and gives is Any:
            # An unannotated `pre` or `post` usually returns what it got, or what the node takes.
            # Naming those types lets its result be stored without a registered class.
            work.output_type = Union[flow.type, substitute(after, {}), Any]  # noqa: UP007

        demand = self._context.demands.of_output[vertex.index] if is_last else WHOLE
        arriving, flow.producer, flow.type = flow.type, title, gives
        if is_main and len(parts.layers) > 1:
            work = _fit_fallbacks(flow, work, arriving)
            if parts.is_for_each:
                flow.type = new_list(gives)
        if is_main and parts.layers[-1].streams:
            check_concat(flow, work, demand)
        observers = parts.observers if is_main else ()
        stage = StepStage(name, work, demand, observers, interrupts_after=vertex.after and is_last)
        self._steps.append(stage)
        flow.stages.append(stage)
        if is_main:
            self._action = stage

    def _add_edge(self, source: int, order: int, flow: TypeFlow, own: Sequence[NodeStage]) -> None:
        vertex, structure, demands = self._vertex, self._context.structure, self._context.demands
        back = structure.shape.is_back(source, vertex.index)
        settling = (SettleStage(),) if back and demands.of_input(vertex) != WHOLE else ()
        joins = source in demands.joined.get(vertex.index, ())
        reads_stream = not back and not demands.on_edge(source, vertex) <= WHOLE
        stages = (*flow.stages, *settling, *own)
        name = structure.vertices[source].name
        edge = PlanEdge(name, vertex.index, order, back, joins, reads_stream, stages, flow.checked)
        self._context.edges[source, vertex.index] = edge

    def _title(self, work: Work[Any, Any] | None) -> str:
        if work is None or work is self._parts.work:
            return self._parts.title
        side = "pre" if work is self._parts.pre else "post"
        return f"{work.name}(), the {side} of {self._vertex.name!r},"


def _streams_unjoinable(work: Work[Any, Any]) -> bool:
    """Whether a work streams chunks that do not join. A graph's own nodes may join them."""
    has_no_concat = work.streams and work.concat is None and work.kind != "graph"
    return streams_records(work) or (has_no_concat and not can_concat(work.output_type))


def _fit_fallbacks(flow: TypeFlow, work: Work[Any, Any], arriving: Any) -> Work[Any, Any]:
    """The work, with each fallback in it checked against what arrives here."""
    if not isinstance(work, WRAPPERS):
        return work
    if fits(arriving, work.input_type) is not Fit.YES:
        arriving = work.input_type  # The edge's check lets only this type through.
    work = copy.copy(work)  # It may be a node elsewhere too.
    inner = item_type(arriving) if isinstance(work, ForEachWork) else arriving
    work.inner = _fit_fallbacks(flow, work.inner, inner)
    if isinstance(work, PolicyWork) and work.fallback is not None:
        work.fallback = _fit_fallback(flow, work, work.fallback, arriving)
    return work


def _fit_fallback(
    flow: TypeFlow, work: PolicyWork, fallback: Work[Any, Any], arriving: Any
) -> Work[Any, Any]:
    """Check that a fallback takes the node's input and gives the node's output type."""
    title = f"{fallback.name}(), the fallback of {flow.producer},"
    given = TypeFlow(flow.report, flow.site, flow.nodes, f"the input of {flow.producer}", arriving)
    fallback = specialise(fallback, given.bindings(fallback.input_type))
    given.require(fallback.input_type, title, by_chunk=fallback.takes_stream)
    given.check_usable(fallback, title)
    result = TypeFlow(flow.report, flow.site, flow.nodes, title, fallback.output_type)
    if not work.streams:
        check_concat(result, fallback, WHOLE)
    result.require(work.output_type, f"the output of {flow.producer}")
    if not given.stages and not result.stages:
        return fallback
    before = [stage for stage in given.stages if type(stage) is ConvertStage]
    after = [stage for stage in result.stages if type(stage) is ConvertStage]
    return CheckedFallbackWork(fallback, before, after, work.output_type)
