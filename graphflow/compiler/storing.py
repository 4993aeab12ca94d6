"""Letting a step whose result type says `Any` store the classes that its graph names elsewhere.

An unannotated node mostly returns what it was given, what another node takes, or the state. A graph
that returns a `dict[str, Any]` holds what its nodes returned.
"""

from collections.abc import Sequence
from typing import Any, get_args

from graphflow.compiler.dicts import is_synthetic, keys_of
from graphflow.compiler.parts import WRAPPERS, specialise
from graphflow.runtime.core.component import all_parts
from graphflow.runtime.core.step import Work
from graphflow.runtime.works.policies import PolicyWork
from graphflow.scheduler.graph_work import GraphWork
from graphflow.typecheck import members
from graphflow.values.classes import is_open

_BARE_CONTAINERS = (dict, list, tuple, set, frozenset)


def share_types(graph: GraphWork, state_type: Any) -> None:
    """Give the graph, and each of its steps, the types that it needs for storing its results."""
    stages = [stage for node in graph.plan.nodes for stage in node.steps]
    outputs = {id(stage.work.output_type): stage.work.output_type for stage in stages}
    open_outputs = {key for key, tp in outputs.items() if _says_any(tp)}
    untyped = [stage for stage in stages if id(stage.work.output_type) in open_outputs]
    if not untyped and not _says_any(graph.output_type):
        return
    typed: list[Any] = [*graph.plan.nodes, *(part for _, part in all_parts(graph))]
    by_id = {id(tp): tp for part in typed for tp in (part.input_type, part.output_type)}
    types = [*by_id.values(), state_type]  # A type need not be hashable.
    if _says_any(graph.output_type):
        graph.inferred_types = types
    for stage in untyped:
        stage.work = specialise(stage.work, {})  # A copy, since it may be a node elsewhere too.
        _add_types(stage.work, types)


def _add_types(work: Work[Any, Any], types: Sequence[Any]) -> None:
    work.inferred_types = [*work.inferred_types, *types] if work.inferred_types else types
    if isinstance(work, WRAPPERS):
        _add_types(work.inner, types)
    if isinstance(work, PolicyWork) and work.fallback is not None:
        work.fallback = specialise(work.fallback, {})
        _add_types(work.fallback, types)


def _says_any(tp: Any) -> bool:
    if is_synthetic(tp):
        return any(_says_any(field.type) for field in (keys_of(tp) or {}).values())
    return any(
        is_open(member) or member in _BARE_CONTAINERS or any(map(_says_any, get_args(member)))
        for member in members(tp)
    )
