"""Whether a node's `concat=` and `fallback=` suit what it gives."""

import copy
from typing import Any

from graphflow.compiler.flow import Flow
from graphflow.compiler.parts import WRAPPERS, plain, specialise
from graphflow.messages.chunks import can_concat
from graphflow.runtime.fan_out import Each, item_type
from graphflow.runtime.policy import Guarded
from graphflow.runtime.work import Work
from graphflow.scheduler.stages import CHUNKS, WHOLE, Convert, Demand
from graphflow.scheduler.works import Checked
from graphflow.typecheck import Fit, bind, describe, fits, substitute


def check_concat(flow: Flow, work: Work[Any, Any], demand: Demand) -> None:
    """Refuse a stream that has to be joined and cannot be."""
    if not work.streams:
        if isinstance(work, WRAPPERS):
            check_concat(flow, work.work, WHOLE)
        return
    tp = work.output_type
    if work.concat is not None:
        concat = plain(work.concat, "concat=", "chunks")
        chunks = list[tp]  # type: ignore[valid-type]
        joined = substitute(concat.returns, bind(chunks, concat.takes[0]))
        if Fit.NO in (fits(chunks, concat.takes[0]), fits(joined, tp)):
            message = (
                f"{flow.giver} streams {describe(tp)}, but its concat, {concat.name}(), makes "
                f"{describe(joined)} of {describe(concat.takes[0])}."
            )
            hint = "concat= takes a list of the chunks, and returns one value of their type."
            flow.report.add("type-mismatch", flow.site, message, hint, flow.nodes, (tp, joined))
    elif not demand <= CHUNKS and not can_concat(tp):
        message = f"{flow.giver} streams {describe(tp)}, and its chunks are needed as one value."
        hint = "Only text, bytes, lists, dicts and messages join by themselves. Give it concat=."
        flow.report.add("missing-concat", flow.site, message, hint, flow.nodes, (tp,))


def fit_fallbacks(flow: Flow, work: Work[Any, Any], arriving: Any) -> Work[Any, Any]:
    """The work, with each fallback in it checked against what arrives here."""
    if not isinstance(work, WRAPPERS):
        return work
    if fits(arriving, work.input_type) is not Fit.YES:
        arriving = work.input_type  # The edge lets nothing else through.
    work = copy.copy(work)  # It may be a node elsewhere too.
    inner = item_type(arriving) if isinstance(work, Each) else arriving
    work.work = fit_fallbacks(flow, work.work, inner)
    if isinstance(work, Guarded) and work.fallback is not None:
        work.fallback = _fitted(flow, work, work.fallback, arriving)
    return work


def _fitted(flow: Flow, work: Guarded, fallback: Work[Any, Any], arriving: Any) -> Work[Any, Any]:
    """A fallback takes the node's input, and its result stands for the node's."""
    title = f"{fallback.name}(), the fallback of {flow.giver},"
    given = Flow(flow.report, flow.site, flow.nodes, f"the input of {flow.giver}", arriving)
    fallback = specialise(fallback, given.bindings(fallback.input_type))
    given.require(fallback.input_type, title, by_chunk=fallback.takes_stream)
    given.consult(fallback, title)
    result = Flow(flow.report, flow.site, flow.nodes, title, fallback.output_type)
    if not work.streams:
        check_concat(result, fallback, WHOLE)
    result.require(work.output_type, f"the output of {flow.giver}")
    if not given.stages and not result.stages:
        return fallback
    before, after = ([s for s in each.stages if type(s) is Convert] for each in (given, result))
    checked = Checked(fallback, before, after)
    checked.output_type = work.output_type
    return checked
