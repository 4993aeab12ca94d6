"""How well one type fits another, in more detail than the verdict gives."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any


class Degree(IntEnum):
    """Ordered, so that `min` is "and" and `max` is "or"."""

    NONE = 0
    SOME = 1  # The source is wider than the target.
    GRADUAL = 2  # A static checker accepts it, on the word of an `Any`.
    ALL = 3


Compare = Callable[[Any, Any], Degree]


def each(degrees: Iterable[Degree]) -> Degree:
    """The fit of a type with several parts, all of which have to fit."""
    least = Degree.ALL
    for degree in degrees:
        if not (least := min(least, degree)):
            break
    return least


def contravariant(compare: Compare, source: Any, target: Any) -> Degree:
    """The fit of what a type takes in. No look at a value could settle a doubt about that."""
    return Degree.ALL if compare(target, source) >= Degree.GRADUAL else Degree.NONE


def invariant(compare: Compare, source: Any, target: Any) -> Degree:
    """The fit of what can be both read and written."""
    forward = compare(source, target)
    if forward < Degree.GRADUAL:
        return Degree.NONE
    return min(forward, contravariant(compare, source, target))
