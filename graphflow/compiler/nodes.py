"""One node, typed from its sources and lowered to stages.

A value passes, in this order: merge, input key, check, `:before`, `:pre`, the node, `:post`,
output key, `:after`, and then the routes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Never, Union

from graphflow.compiler.blueprint import INFERRED
from graphflow.compiler.demand import Demands
from graphflow.compiler.dicts import made_dict
from graphflow.compiler.fields import read
from graphflow.compiler.flow import Flow
from graphflow.compiler.mapping import Assembly
from graphflow.compiler.merging import Merging
from graphflow.compiler.parts import Parts, specialise
from graphflow.compiler.policies import check_concat, fit_fallbacks
from graphflow.compiler.problems import Report
from graphflow.compiler.structure import Structure, Vertex
from graphflow.journal.address import escape
from graphflow.runtime.streams import Wrapped
from graphflow.runtime.work import Work
from graphflow.scheduler.plan import Edge, Node
from graphflow.scheduler.stages import WHOLE, Call, Convert, Drain, Gate, Keep, Stage
from graphflow.typecheck import Field, is_generic, substitute, union


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What is known of the whole graph while its nodes are lowered."""

    structure: Structure
    parts: Sequence[Parts]
    demands: Demands
    outputs: Mapping[int, Any]
    """The output type of each node that has one so far."""
    report: Report


class Lowering:
    """Makes a node of the plan, and the edges that lead to it."""

    def __init__(self, vertex: Vertex, around: Surroundings) -> None:
        self._vertex, self._around = vertex, around
        self._parts = parts = around.parts[vertex.index]
        self._first = first = parts.pre or parts.work or parts.post
        declared = vertex.spec.declared
        self._wanted = first.input_type if first else Any if declared is INFERRED else declared
        self._reads_chunks = first is not None and first.takes_stream
        self._calls: list[Call] = []
        self.node = Node(vertex.index, vertex.name, around.structure.shape.loop_of(vertex.index))
        self.edges: dict[int, Edge] = {}
        """By source."""

        arrivals = [(sources, self._admit(flow)) for sources, flow in self._arrivals()]
        self.stages = self._own_stages(union(flow.type for _, flow in arrivals))
        order = {source: position for position, source in enumerate(vertex.sources)}
        for sources, flow in arrivals:
            self._add_edges(sources, flow, order)

    def _arrivals(self) -> list[tuple[Sequence[int], Flow]]:
        """The ways in which an input comes about, each with the sources that take part."""
        vertex, around = self._vertex, self._around
        structure, outputs = around.structure, around.outputs
        if vertex.inputs is not None:
            assembly = Assembly(structure, vertex, self._wanted, around.report)
            flow = assembly.flow(outputs, by_chunk=self._reads_chunks)
            self.node.readings = assembly.readings
            return [(list(vertex.sources), flow)]

        arrivals: list[tuple[Sequence[int], Flow]] = []
        groups: dict[bool, dict[Vertex, Any]] = {}
        for index, site in vertex.sources.items():
            source, tp = structure.vertices[index], outputs.get(index, Never)
            if index in around.demands.joined[vertex.index]:
                groups.setdefault(structure.shape.is_back(index, vertex.index), {})[source] = tp
            else:
                nodes = (source.name, vertex.name)
                arrivals.append(([index], Flow(around.report, site, nodes, repr(source.name), tp)))
        for group in groups.values():
            merging = Merging(structure, vertex, group, around.report)
            if self._parts.merge is not None:
                flow = merging.by_function(self._parts.merge)
            elif self._parts.broken:
                continue
            else:
                flow = merging.by_key(in_chunks="chunks" in around.demands.of_input(vertex))
            arrivals.append(([source.index for source in group], flow))
        return arrivals

    def _admit(self, flow: Flow) -> Flow:
        if self._parts.input_key is not None:
            read(flow, (self._parts.input_key,))
        title = self._title(self._first)
        if self._vertex.inputs is None:
            flow.require(self._wanted, title, by_chunk=self._reads_chunks)
        if self._first is not None:
            flow.consult(self._first, title)
        return flow

    def _own_stages(self, arriving: Any) -> list[Stage]:
        vertex, parts, node = self._vertex, self._parts, self.node
        if vertex.spec.declared is not INFERRED:
            arriving = vertex.spec.declared
        flow = Flow(self._around.report, vertex.spec.site, (vertex.name,), "", arriving)
        node.input_type = arriving
        for work in (parts.pre, parts.work, parts.post):
            if work is not None:
                self._call(flow, work)
        node.calls = calls = self._calls
        if calls:
            node.input_type = calls[0].work.input_type
        if (key := parts.output_key) is not None and flow.type is not Never:
            flow.stages.append(Convert(partial(_under, key), Wrapped))
            flow.type = made_dict({key: Field(flow.type, required=True)})
        node.output_type = Never if parts.broken else flow.type

        if vertex.before:
            flow.stages.insert(0, Gate(vertex.name, "before", calls[0].name if calls else None))
        if vertex.after:
            flow.stages.append(Gate(vertex.name, "after", calls[-1].name if calls else None))
        if vertex.index in self._around.demands.kept:
            flow.stages.append(Keep(vertex.name))
        return flow.stages

    def _call(self, flow: Flow, work: Work[Any, Any]) -> None:
        vertex, parts, title = self._vertex, self._parts, self._title(work)
        if work is not self._first:
            flow.require(work.input_type, title, by_chunk=work.takes_stream)
            flow.consult(work, title)
        is_main, is_last = work is parts.work, work is (parts.post or parts.work or parts.pre)
        name = escape(vertex.name) + ("" if is_main else ":pre" if work is parts.pre else ":post")
        bindings = flow.bindings(work.input_type)
        gives = substitute(work.output_type, bindings)
        if not is_main and gives is Any:
            # A handler with no annotations mostly returns what it got, so store that as its type.
            after = parts.work.input_type if work is parts.pre and parts.work else Any
            work = specialise(work, bindings)
            work.output_type = Union[flow.type, substitute(after, {}), Any]  # noqa: UP007
        elif bindings or is_generic(work.output_type):
            work = specialise(work, bindings)

        demand = self._around.demands.of_output[vertex.index] if is_last else WHOLE
        arriving, flow.giver, flow.type = flow.type, title, gives
        if is_main and len(parts.layers) > 1:
            work = fit_fallbacks(flow, work, arriving)
        if is_main and parts.layers[-1].streams:
            check_concat(flow, work, demand)
        observers = parts.observers if is_main else ()
        call = Call(name, work, demand, observers, gated=vertex.after and is_last)
        self._calls.append(call)
        flow.stages.append(call)
        if is_main:
            self.node.call = call

    def _add_edges(self, sources: Sequence[int], flow: Flow, order: Mapping[int, int]) -> None:
        vertex, around = self._vertex, self._around
        back = bool(sources) and around.structure.shape.is_back(sources[0], vertex.index)
        drains = back and around.demands.of_input(vertex) != WHOLE
        stages = (*flow.stages, *([Drain()] if drains else ()), *self.stages)
        for source in sources:
            demand = around.demands.on_edge(source, vertex)
            self.edges[source] = Edge(
                around.structure.vertices[source].name,
                vertex.index,
                order[source],
                back=back,
                joins=source in around.demands.joined[vertex.index],
                reads_stream=not back and not demand <= WHOLE,
                stages=stages,
                checked=flow.checked,
            )

    def _title(self, work: Work[Any, Any] | None) -> str:
        name = self._vertex.name
        if work is None or work is self._parts.work:
            return repr(name)
        return f"{work.name}(), the {'pre' if work is self._parts.pre else 'post'} of {name!r},"


def _under(key: str, value: Any) -> dict[str, Any]:
    return {key: value}
