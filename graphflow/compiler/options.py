"""Whether a node's `concat=` and `fallback=` suit what it gives."""

from typing import Any

from graphflow.compiler.flow import Flow
from graphflow.compiler.parts import Plain, specialise
from graphflow.runtime.fan_out import Each
from graphflow.runtime.policy import Guarded
from graphflow.runtime.work import Work
from graphflow.scheduler.stages import CHUNKS, WHOLE, Demand
from graphflow.typecheck import Fit, bind, describe, fits, substitute
from graphflow.values.concat import can_concat


def check_concat(flow: Flow, work: Work[Any, Any], concat: Plain | None, demand: Demand) -> None:
    """Refuse a stream that has to be joined and cannot be."""
    while isinstance(work, Each | Guarded) and not work.streams:
        work, demand = work.work, WHOLE
    if not work.streams:
        return
    tp = work.output_type
    if concat is not None:
        chunks = list[tp]  # type: ignore[valid-type]
        joined = substitute(concat.returns, bind(chunks, concat.takes[0]))
        if Fit.NO in (fits(chunks, concat.takes[0]), fits(joined, tp)):
            message = (
                f"{flow.giver} streams {describe(tp)}, but its concat, {concat.name}(), makes "
                f"{describe(joined)} of {describe(concat.takes[0])}."
            )
            hint = "concat= takes a list of the chunks, and returns one value of their type."
            flow.report.add("type-mismatch", flow.site, message, hint, flow.nodes, (tp, joined))
    elif work.concat is None and not demand <= CHUNKS and not can_concat(tp):
        message = f"{flow.giver} streams {describe(tp)}, and its chunks are needed as one value."
        hint = "Only text, bytes, lists, dicts and messages join by themselves. Give it concat=."
        flow.report.add("missing-concat", flow.site, message, hint, flow.nodes, (tp,))


def check_fallback(flow: Flow, work: Work[Any, Any]) -> None:
    """A fallback takes the node's input, and its result stands for the node's."""
    if not isinstance(work, Guarded) or (fallback := work.fallback) is None:
        return
    title = f"{fallback.name}(), the fallback of {flow.giver},"
    given = Flow(flow.report, flow.site, flow.nodes, f"the input of {flow.giver}", work.input_type)
    bindings = given.bindings(fallback.input_type)
    if fits(given.type, fallback.input_type) is Fit.NO:
        given.require(fallback.input_type, title)
    result = substitute(fallback.output_type, bindings)
    instead = Flow(flow.report, flow.site, flow.nodes, title, result, flow.stages)
    instead.require(work.output_type, f"the output of {flow.giver}")
    work.fallback = specialise(fallback, bindings)
    if result is Any:
        work.fallback.output_type = work.output_type
