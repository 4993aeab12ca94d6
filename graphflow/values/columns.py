"""Working on a long list of records one field at a time.

A loop in Python takes microseconds for each record, and a value that grows pays that in every
round. `map` over a built-in function runs in C, so these take a fraction of it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat
from operator import itemgetter, setitem
from typing import Any

Row = dict[str, Any]
"""A record's fields, by name."""

MANY = 16
"""Fewer records than this are quicker one by one."""


def are_all(cls: type, values: Iterable[Any]) -> bool:
    """Whether each value has exactly this class."""
    return {cls}.issuperset(map(type, values))


def have_keys(rows: Sequence[Row], names: list[str]) -> bool:
    """Whether each row has just these keys, in this order."""
    # No row can lack a key, since another would then have it twice.
    return list(chain.from_iterable(rows)) == names * len(rows)


def column_of(rows: Iterable[Row], name: str) -> list[Any]:
    """One field of each row."""
    return list(map(itemgetter(name), rows))


def set_column(rows: Iterable[Row], name: str, column: Iterable[Any]) -> None:
    """Replace one field of each row."""
    call_each(setitem, rows, repeat(name), column)


def call_each(fn: Callable[..., Any], *arguments: Iterable[Any]) -> None:
    """Like `map`, for a function that is called for its effect."""
    deque(map(fn, *arguments), maxlen=0)


def new_records(cls: type, rows: Sequence[Row]) -> list[Any]:
    """Instances whose `__dict__`s are these very rows. No code of the class runs."""
    records: list[Any] = list(map(object.__new__, repeat(cls, len(rows))))
    slot = next(vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base))
    call_each(slot.__set__, records, rows)
    return records


def has_no_slots(cls: type) -> bool:
    """Whether the instances of a class keep all their attributes in `__dict__`."""
    return not any(vars(base).get("__slots__") for base in cls.__mro__)
