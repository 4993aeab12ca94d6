"""Classes that fit by inheritance, and the variance of their type arguments."""

import inspect
from collections import abc
from typing import Any, TypeVar

from typing_extensions import is_protocol

from graphflow.typecheck import structural
from graphflow.typecheck.arguments import arguments_as
from graphflow.typecheck.degrees import Compare, Degree, contravariant, each, invariant
from graphflow.typecheck.forms import is_any, split
from graphflow.typecheck.inheritance import bases_of, parameters_of, shape_of


def upcast(compare: Compare, source: Any, target: Any) -> Degree:
    """The fit of a source whose class is the target's or derives from it."""
    cls, base = split(source)[0], split(target)[0]
    if base is abc.Hashable and (inspect.isabstract(cls) or is_protocol(cls)):
        # It only inherits `object.__hash__`, which a list, for one, gives up.
        return Degree.ALL if "__hash__" in vars(cls) else Degree.SOME
    if base is tuple:
        return structural.tuples(compare, shape_of(source), shape_of(target))
    if not (wanted := split(target)[1]):
        return Degree.ALL
    if issubclass(cls, tuple) and issubclass(tuple, base):
        return each(compare(item, wanted[0]) for item in shape_of(source).items)
    return _arguments(compare, base, source, target)


def downcast(compare: Compare, source: Any, target: Any) -> Degree:
    """The fit of a source whose class is a base of the target's."""
    base, given = split(source)
    cls = split(target)[0]
    if base is tuple:
        degree = structural.tuples(compare, shape_of(source), shape_of(target))
    elif not given:
        degree = Degree.ALL
    elif issubclass(cls, tuple) and issubclass(tuple, base):
        degree = each(compare(given[0], item) for item in shape_of(target).items)
    else:
        degree = _arguments(compare, base, source, target)
    return min(degree, Degree.SOME)


def _arguments(compare: Compare, base: type, source: Any, target: Any) -> Degree:
    given, wanted = arguments_as(source, base) or (), arguments_as(target, base) or ()
    parameters = parameters_of(base)
    if given == wanted or all(map(is_any, wanted)):
        return Degree.ALL
    if len(given) != len(wanted):
        return Degree.SOME if given else Degree.GRADUAL
    if len(parameters) != len(wanted) or not all(isinstance(p, TypeVar) for p in parameters):
        return each(_unknown_variance(compare, *pair) for pair in zip(given, wanted, strict=True))
    degree = each(_argument(compare, *row) for row in zip(parameters, given, wanted, strict=True))
    if degree and any(map(_is_inferred, parameters)):
        return min(degree, _by_use(compare, base[given], base[wanted]))  # type: ignore[index]
    return degree


def _argument(compare: Compare, parameter: Any, given: Any, wanted: Any) -> Degree:
    if _is_inferred(parameter):
        return max(compare(given, wanted), contravariant(compare, given, wanted))
    if parameter.__covariant__:
        return compare(given, wanted)
    if parameter.__contravariant__:
        return contravariant(compare, given, wanted)
    return invariant(compare, given, wanted)


def _unknown_variance(compare: Compare, given: Any, wanted: Any) -> Degree:
    related = compare(given, wanted) or compare(wanted, given)
    return invariant(compare, given, wanted) or min(related, Degree.SOME)


def _is_inferred(parameter: Any) -> bool:
    return getattr(parameter, "__infer_variance__", False)


def _by_use(compare: Compare, source: Any, target: Any) -> Degree:
    """The variance of `class Box[T]` is whatever its attributes and bases allow."""
    cls = split(source)[0]
    names = {
        name
        for name in (*inspect.get_annotations(cls), *vars(cls))
        if not name.startswith("_") or inspect.isfunction(vars(cls).get(name))
    } - {"__init__", "__new__", "__replace__"}
    inherited = each(map(compare, bases_of(source), bases_of(target)))
    return min(inherited, structural.attributes(compare, source, target, names))
