"""The `deps` that a work's functions declare, and the check that a call has brought them."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from graphflow.errors import UsageError
from graphflow.runtime.core.step import Work
from graphflow.typecheck import class_of, describe, fields_of, members, misfit

Needs = Sequence[tuple[str, Any]]
"""Each type that is needed, after the name of the first part that needs it."""


def needed_deps(work: Work[Any, Any], placed: Container[str] = ()) -> Needs:
    """What the work, and all that it is known to run, declare in their `Context[Deps]`.

    The agents and tools whose names are in `placed` are left out, since they run elsewhere.
    """
    needs: list[tuple[str, Any]] = []
    _add_needs(needs, work, work.name, "", placed)
    return needs


def _add_needs(
    needs: list[tuple[str, Any]],
    work: Work[Any, Any],
    name: str,
    prefix: str,
    placed: Container[str],
) -> None:
    for tp in work.deps_types:
        if tp not in [known for _, known in needs]:
            needs.append((name, tp))
    for helper in work.helpers:
        if helper.name not in placed:
            _add_needs(needs, helper, name, prefix, placed)
    for _, _, callee in work.callees():
        if callee.name not in placed:
            _add_needs(needs, callee, name, prefix, placed)
    for path, part in work.parts():
        if part.name not in placed:
            _add_needs(needs, part, prefix + path, f"{prefix}{path}/", placed)


def require_deps(needs: Needs, deps: Any) -> None:
    """Refuse deps that are missing, or that are neither of a needed type nor a stand-in for it."""
    for name, wanted in needs:
        reason = misfit(deps, wanted)
        if reason is None or any(_stands_in(deps, member) for member in members(wanted)):
            continue
        lack = "none were given" if deps is None else f"those given do not fit: {reason}"
        raise UsageError(
            f"{name!r} needs the deps {describe(wanted)}, but {lack}. Pass deps=, or take a plain "
            "Context if it does not use them."
        )


def _stands_in(deps: Any, wanted: Any) -> bool:
    """Whether this could be a test's fake, which has only those attributes that the test uses."""
    cls, fields = class_of(wanted), fields_of(wanted) or {}
    if deps is None or cls is None:
        return False
    if issubclass(cls, Mapping):
        return isinstance(deps, Mapping) and all(k in deps for k in fields if fields[k].required)
    if type(deps).__module__ == "builtins":
        return isinstance(deps, cls)
    # An ordinary class shows no attribute that only its `__init__` sets, so nothing rules it out.
    return not fields or any(hasattr(deps, name) for name in (*fields, *_methods(cls)))


def _methods(cls: type) -> list[str]:
    return [name for name in vars(cls) if not name.startswith(("_", "model_"))]
