"""Types that fit by their structure: tuples, TypedDicts, protocols and callables."""

import inspect
from collections import abc
from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import Any

from graphflow.typecheck.arguments import arguments_as
from graphflow.typecheck.attributes import Attribute, attribute_of, result_of
from graphflow.typecheck.degrees import Compare, Degree, contravariant, each, invariant
from graphflow.typecheck.fields import Field, fields_of
from graphflow.typecheck.forms import is_any, is_model, split
from graphflow.typecheck.inheritance import Shape
from graphflow.typecheck.signatures import POSITIONAL, Signature

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def tuples(compare: Compare, source: Shape, target: Shape) -> Degree:
    """Compare two tuple shapes at each length that tells them apart."""
    degrees = []
    for length in range(len(source.items) + len(target.items) + 1):
        if (given := source.stretched(length)) is not None:
            wanted = target.stretched(length)
            degrees.append(Degree.NONE if wanted is None else each(map(compare, given, wanted)))
    if min(degrees) >= Degree.GRADUAL:
        return min(degrees)
    if source.repeated is not None and len(source.items) == 1:
        if is_any(source.items[0]):
            return Degree.GRADUAL
        # That both can be empty does not make `tuple[int, ...]` fit `tuple[str, ...]`.
        if target.items:
            del degrees[0]
    return min(max(degrees), Degree.SOME)


def typed_dicts(compare: Compare, source: Any, target: Any) -> Degree:
    """Compare two TypedDicts key by key."""
    given = fields_of(source) or {}
    wanted = fields_of(target) or {}
    if given and wanted and given.keys().isdisjoint(wanted):
        return Degree.NONE
    return each(_key(compare, given.get(name), field) for name, field in wanted.items())


def _key(compare: Compare, given: Field | None, wanted: Field) -> Degree:
    if given is None:
        if wanted.required:
            return Degree.NONE
        # A subtype of the source may have the key, with any value.
        return compare(object, wanted.type) if wanted.read_only else Degree.SOME
    present = Degree.SOME if wanted.required and not given.required else Degree.ALL
    if wanted.read_only:
        return min(present, compare(given.type, wanted.type))
    # The receiver could write or delete what the source promises to keep.
    if given.read_only or (given.required and not wanted.required):
        return Degree.NONE
    return min(present, invariant(compare, given.type, wanted.type))


def required_types(typed_dict: Any) -> list[Any]:
    """The types of the values that every dict of this TypedDict holds."""
    return [field.type for field in (fields_of(typed_dict) or {}).values() if field.required]


def mapping_to_typed_dict(compare: Compare, source: Any, target: Any) -> Degree:
    """A plain mapping may have the right keys."""
    keys, values = arguments_as(source, abc.Mapping) or (Any, Any)
    possible = compare(keys, str) and all(compare(values, tp) for tp in required_types(target))
    return Degree.SOME if possible else Degree.NONE


def attributes(compare: Compare, source: Any, target: Any, names: Iterable[str]) -> Degree:
    """Compare two types by the attributes with these names."""
    # Static checkers do not see that a model's configuration freezes it.
    settable = is_model(split(source)[0])
    return each(
        attribute(compare, attribute_of(source, name), wanted, settable=settable)
        for name in sorted(names)
        if (wanted := attribute_of(target, name))
    )


def attribute(
    compare: Compare, given: Attribute | None, wanted: Attribute, *, settable: bool = False
) -> Degree:
    """Compare what a type has under a name with what is asked for."""
    if given is None:
        return Degree.NONE
    if wanted.writable:
        if not (given.writable or settable):
            return Degree.NONE
        return invariant(compare, given.type, wanted.type)
    return compare(given.type, wanted.type)


def signatures(compare: Compare, source: Signature, target: Signature) -> Degree:
    """Whether every call that the target allows suits the source, and so does the result."""
    result = compare(result_of(source), result_of(target))
    if sum(p.kind in _VARIADIC and is_any(p.annotation) for p in target.parameters) == 2:
        return result
    try:
        pairs = list(parameter_pairs(source, target))
    except TypeError:
        return Degree.NONE
    return min(result, each(contravariant(compare, given, wanted) for given, wanted in pairs))


def parameter_pairs(source: Signature, target: Signature) -> Iterator[tuple[Any, Any]]:
    """The types of the parameters that meet when the source is called as the target would be.

    Raises TypeError if it cannot be called that way.
    """
    callee = inspect.Signature(source.parameters)
    shortest = [p for p in target.parameters if p.default is p.empty and p.kind not in _VARIADIC]
    for call in (shortest, target.parameters):
        positional = [p for p in call if p.kind in (*POSITIONAL, Parameter.VAR_POSITIONAL)]
        bound = callee.bind(*positional, **{p.name: p for p in call if p not in positional})
    for name, passed in bound.arguments.items():
        taker = callee.parameters[name]
        group = passed.values() if isinstance(passed, dict) else passed
        for parameter in group if taker.kind in _VARIADIC else [passed]:
            if parameter.kind in _VARIADIC and parameter.kind != taker.kind:
                raise TypeError("it takes a fixed number of arguments")
            yield taker.annotation, parameter.annotation
