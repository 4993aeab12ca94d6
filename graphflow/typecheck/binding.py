"""Working out what a target's type variables stand for, from the source that it is given.

Both types are walked side by side, and each part of the source that lands on a variable is a
candidate for it. A variable stands for the union of its candidates, narrowed to its bound.
"""

from collections import abc, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from typing_extensions import get_protocol_members, is_protocol, is_typeddict

from graphflow.typecheck.attributes import arguments_as, attribute_of, fields_of, result_of
from graphflow.typecheck.expand import (
    alternatives,
    is_generic,
    members,
    open_variables,
    substitute,
    upper_bound,
)
from graphflow.typecheck.fit import Fit, fits
from graphflow.typecheck.forms import CALLABLE, LITERALS, is_any, split, union
from graphflow.typecheck.inheritance import derives, shape_of
from graphflow.typecheck.rules import parameter_pairs
from graphflow.typecheck.signatures import Signature

# Ends the walk through types that grow as they recur.
_MAX_PAIRS = 500


def bind(source: Any, target: Any) -> dict[TypeVar, Any]:
    """What the free variables of `target` stand for when it is given a `source`."""
    if not is_generic(target):
        return {}
    candidates: defaultdict[TypeVar, list[Any]] = defaultdict(list)
    pairs = [(substitute(source, {}), target)]
    for given, wanted in pairs:  # The list is a queue: it grows as it is read.
        if isinstance(wanted, TypeVar):
            candidates[wanted].append(given)
        elif len(pairs) < _MAX_PAIRS:
            with suppress(TypeError):  # A part that does not fit binds nothing.
                pairs.extend(pair for pair in _paired_parts(given, wanted) if pair not in pairs)
    return {variable: _solve(variable, union(types)) for variable, types in candidates.items()}


def _solve(variable: TypeVar, given: Any) -> Any:
    """Narrow a variable's candidate type to what its bound or constraints allow."""
    bound = upper_bound(variable)
    if variable.__constraints__:
        limits = alternatives(bound)
        exact = [limit for limit in limits if fits(given, limit) is Fit.YES]
        closest = [a for a in exact if all(fits(a, b) is Fit.YES for b in exact)] or exact
        return closest[0] if exact else union(c for c in limits if fits(given, c) is not Fit.NO)
    if fits(given, bound) is Fit.YES:
        return given
    verdicts = [(case, fits(case, bound)) for case in alternatives(given)]
    kept = [case if fit is Fit.YES else bound for case, fit in verdicts if fit is not Fit.NO]
    return union(kept or [bound])


def _paired_parts(source: Any, target: Any) -> Iterator[tuple[Any, Any]]:
    """Pair the parts of the source with the parts of the target that they go to."""
    if isinstance(target, Signature):
        if isinstance(source, Signature):
            yield result_of(source), result_of(target)
            yield from parameter_pairs(source, target)
        return
    cases = alternatives(target)
    variables = [case for case in cases if isinstance(case, TypeVar)]
    if len(cases) == 1 and variables:
        yield source, variables[0]
        return
    for given in alternatives(source):
        receivers = [c for c in cases if c not in variables and fits(given, c) is not Fit.NO]
        for receiver in filter(is_generic, receivers):
            for member in members(given):
                yield from _paired_arguments(member, receiver)
        if variables and not any(fits(given, receiver) is Fit.YES for receiver in receivers):
            yield given, variables[0]


def _paired_arguments(source: Any, target: Any) -> Iterator[tuple[Any, Any]]:
    (cls, given), (base, wanted) = split(source), split(target)
    wanted = wanted or open_variables(target)
    if cls in LITERALS:
        yield union(map(type, given)), target
    elif is_any(source) or not (isinstance(cls, type) and isinstance(base, type)):
        yield from ((Any, argument) for argument in wanted if is_generic(argument))
    elif base is tuple and issubclass(cls, tuple):
        have, want = shape_of(source), shape_of(target)
        length = max(len(shape.items) for shape in (have, want))
        for n in (length, length - 1):
            yield from zip(have.at_length(n) or (), want.at_length(n) or (), strict=False)
    elif base is not CALLABLE and (seen := arguments_as(source, base)) is not None:
        yield from zip(seen, wanted, strict=False)
    elif is_typeddict(base):
        fields = fields_of(source) or {}
        values = (arguments_as(source, abc.Mapping) or (Any, Any))[1]
        for name, field in (fields_of(target) or {}).items():
            if name in fields or not fields:
                yield fields[name].type if fields else values, field.type
    elif base is CALLABLE or (is_protocol(base) and not derives(base, cls)):
        for name in ["__call__"] if base is CALLABLE else sorted(get_protocol_members(base)):
            if (has := attribute_of(source, name)) and (wants := attribute_of(target, name)):
                yield has.type, wants.type
    elif base is tuple and given:
        yield from ((given[0], item) for item in shape_of(target).items)
    else:
        yield from zip(given, arguments_as(target, cls) or (), strict=False)
