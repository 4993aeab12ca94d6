"""Whether a node's chunks can be joined into one value, where that is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

from graphflow.compiler.flow import TypeFlow
from graphflow.compiler.parts import WRAPPERS, NodeParts, plain_function
from graphflow.compiler.structure import Structure
from graphflow.messages.chunks import RECORDS_HINT, can_concat, has_required_key
from graphflow.runtime.core.step import Work
from graphflow.runtime.works.policies import PolicyWork
from graphflow.scheduler.graph_work import GraphWork
from graphflow.scheduler.stages import CHUNKS, WHOLE, Demand
from graphflow.shape import END
from graphflow.typecheck import Fit, bind, class_of, describe, fits, members, substitute
from graphflow.typecheck.forms import is_model


def spread_output_keys(
    structure: Structure, parts: Sequence[NodeParts], fields: Mapping[int, set[str]]
) -> frozenset[str]:
    """Tell the nodes that pass chunks on which keys hold streams, and return those at END.

    Such a node may yield `{"arm": chunk}` as it got it, and those dicts are no records.
    `fields` has the keys under which a Workflow's mappings put streams, by node.
    """
    leaving: dict[int, frozenset[str]] = {}
    for vertex in structure.in_order:
        node = parts[vertex.index]
        if (work := node.work) is not None and not work.streams:
            continue
        keys: frozenset[str] = frozenset()
        if work is None or work.takes_stream:
            keys = keys.union(*(leaving.get(source, ()) for source in vertex.sources))
            keys = keys.union(fields.get(vertex.index, ()))
        if work is not None:
            keys |= work.output_keys
            for layer in node.layers:
                layer.output_keys = keys
        leaving[vertex.index] = keys if node.output_key is None else keys | {node.output_key}
    return leaving.get(END, frozenset())


def streams_records(work: Work[Any, Any]) -> bool:
    """Whether the types show that a work's chunks are records, and it has no `concat=`."""
    if not work.streams or work.concat is not None:
        return False
    if (graph := _graph_in(work)) is not None:
        return graph.streams_records
    return all(map(_is_record_type, members(work.output_type))) and not work.output_keys


def _is_record_type(tp: Any) -> bool:
    """Whether this is a dataclass, a model, or a TypedDict with a required key."""
    cls = class_of(tp)
    return has_required_key(tp) or ((is_dataclass(cls) or is_model(cls)) and not can_concat(tp))


def check_concat(flow: TypeFlow, work: Work[Any, Any], demand: Demand) -> None:
    """Refuse a stream that has to be joined and cannot be."""
    if not work.streams:
        if isinstance(work, WRAPPERS):
            check_concat(flow, work.inner, WHOLE)
        return
    tp = work.output_type
    if work.concat is not None:
        concat = plain_function(work.concat, "concat=", "chunks")
        chunks = list[tp]  # type: ignore[valid-type]
        joined = substitute(concat.returns, bind(chunks, concat.takes[0]))
        if Fit.NO in (fits(chunks, concat.takes[0]), fits(joined, tp)):
            message = (
                f"{flow.producer} streams {describe(tp)}, but its concat, {concat.name}(), makes "
                f"{describe(joined)} of {describe(concat.takes[0])}."
            )
            hint = "concat= takes a list of the chunks, and returns one value of their type."
            flow.report.add("type-mismatch", flow.site, message, hint, flow.nodes, (tp, joined))
        return
    # Records may leave the graph, since its caller may well take them as a stream.
    if streams_records(work):
        if "whole" not in demand:
            return
        hint = f"Each is a record, and joining them would invent one. {RECORDS_HINT}"
    elif not demand <= CHUNKS and not can_concat(tp) and _graph_in(work) is None:
        hint = "Only text, bytes, lists, dicts and messages join by themselves. Give it concat=."
    else:
        return
    message = f"{flow.producer} streams {describe(tp)}, and its chunks are needed as one value."
    flow.report.add("missing-concat", flow.site, message, hint, flow.nodes, (tp,))


def _graph_in(work: Work[Any, Any]) -> GraphWork | None:
    """The graph that a node runs, whose own nodes were checked when it was compiled."""
    inner = work.inner if isinstance(work, PolicyWork) else work
    return inner if isinstance(inner, GraphWork) else None
