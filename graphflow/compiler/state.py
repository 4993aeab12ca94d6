"""A graph's state: whether it can be made and stored, and whether the nodes agree on it."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

from graphflow.base.hints import listed
from graphflow.compiler.blueprint import Blueprint
from graphflow.compiler.dicts import keys_of
from graphflow.compiler.parts import NodeParts, works_of
from graphflow.compiler.problems import ProblemReport
from graphflow.compiler.structure import Structure
from graphflow.runtime.user_code.functions import is_required
from graphflow.typecheck import Fit, describe, fits, signature_of
from graphflow.values.classes import why_unstorable

_STATE_HINT = (
    "Pass state= a class whose fields all have defaults, or a function that makes the state."
)


def state_type_of(blueprint: Blueprint, report: ProblemReport) -> Any:
    """The type of the state that the nodes see, or None if they see none."""
    state, site = blueprint.state, blueprint.nodes[0].site
    if state is None:
        return blueprint.outer_state
    if not callable(state):
        report.add(
            "bad-state", site, f"state= is a {type(state).__name__}, not its class.", _STATE_HINT
        )
        return type(state)
    signature = signature_of(state)
    tp = signature.returns
    if isinstance(state, type) and (keys := keys_of(tp)) is not None:
        needed = [name for name, key in keys.items() if key.required]
    elif getattr(tp, "__module__", "") != "builtins":
        needed = [parameter.name for parameter in signature.parameters if is_required(parameter)]
    else:
        needed = []
    if blueprint.outer_state is not None:
        message, hint = "A graph has one state.", "Give either state= or outer_state=."
    elif signature.style != "sync":
        message, hint = "state= is no plain function.", _STATE_HINT
    elif needed:
        message, hint = f"A new {describe(tp)} needs {listed(needed)}.", _STATE_HINT
    elif reason := why_unstorable(tp, "state"):
        message, hint = f"The state, a {describe(tp)}, cannot be stored.", reason
    else:
        return tp
    report.add("bad-state", site, message, hint, types=[tp])
    return tp


def check_state(
    structure: Structure, parts: Sequence[NodeParts], state_type: Any, report: ProblemReport
) -> None:
    """Report each node, `pre`, `post` or route that expects another state than the graph has."""
    for vertex, site, work in works_of(structure.vertices, parts):
        node, wanted = parts[vertex.index], work.state_type
        is_pre_or_post = work is node.pre or work is node.post
        if not is_pre_or_post and (wanted is Any or wanted is NoneType):
            continue
        if state_type is None:
            has = "none"
            hint = "Give the graph state=, or outer_state= if a graph around it has the state."
        elif fits(state_type, wanted) is Fit.NO or _is_wider(state_type, wanted):
            has, hint = describe(state_type), "Make the two annotations agree."
        else:
            continue
        who = repr(vertex.name) if work is node.work else f"{work.name}() at {vertex.name!r}"
        what = "a state" if wanted is Any else f"the state {describe(wanted)}"
        message = f"{who} needs {what}, but the graph has {has}."
        report.add("state-mismatch", site, message, hint, [vertex.name], [state_type, wanted])


def _is_wider(state_type: Any, wanted: Any) -> bool:
    """Whether the state's class is a base of the one wanted.

    An edge would check that at run time. A state is made from its own class, so it never fits.
    """
    return (
        fits(state_type, wanted) is Fit.MAYBE
        and fits(wanted, state_type) is Fit.YES
        and (isinstance(state_type, type) and state_type is not Any and isinstance(wanted, type))
    )
