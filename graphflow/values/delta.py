"""Differences between JSON values, so that what grows is stored by what it adds.

A delta is one of:

    ["=", value]                      replace
    ["+", tail]                       append to a string or a list
    ["[", {index: delta}, kept, tail] change items, cut the list to `kept`, append
    ["{", {key: delta}, removed]      change, add and remove keys
"""

import json
import marshal
from operator import is_
from typing import Any

Data = Any
Delta = list[Any]

to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def diff(old: Data, new: Data) -> Delta | None:
    """Return what turns `old` into `new`, or None if they are identical."""
    if _identical(old, new):
        return None
    if type(old) is type(new) and old:
        if isinstance(new, str) and new.startswith(old):
            return ["+", new[len(old) :]]
        if isinstance(new, list):
            return _diff_lists(old, new)
        if isinstance(new, dict):
            return _diff_dicts(old, new)
    return ["=", new]


def patch(old: Data, delta: Delta) -> Data:
    """Apply a delta. `old` is left alone, and shares its unchanged parts with the result."""
    match delta:
        case ["=", value]:
            return value
        case ["+", tail]:
            return old + tail
        case ["[", changes, kept, tail]:
            items = old[:kept] + tail
            for index, change in changes.items():
                items[int(index)] = patch(old[int(index)], change)
            return items
        case ["{", changes, removed]:
            entries = old | {key: patch(old.get(key), change) for key, change in changes.items()}
            for key in removed:
                del entries[key]
            return entries
    raise ValueError("not a delta")


def _identical(old: Data, new: Data) -> bool:
    if old is new:
        return True
    if old != new:
        return False
    if type(old) is str or (type(old) is list and all(map(is_, old, new))):
        return True
    # To `==`, 1, 1.0 and True are alike, and so are dicts in any order. Their bytes differ.
    return _bytes(old) == _bytes(new)


def _bytes(data: Data) -> bytes:
    # marshal is far quicker than JSON. From version 3 on, its bytes depend on object identity.
    return marshal.dumps(data, 2)


def _diff_lists(old: list[Data], new: list[Data]) -> Delta:
    if _identical(old, new[: len(old)]):
        return ["+", new[len(old) :]]
    kept = min(len(old), len(new))
    changes = {str(i): change for i in range(kept) if (change := diff(old[i], new[i]))}
    return ["[", changes, kept, new[kept:]] if len(changes) < kept else ["=", new]


def _diff_dicts(old: dict[str, Data], new: dict[str, Data]) -> Delta:
    kept = [key for key in old if key in new]
    if list(new)[: len(kept)] != kept:  # A patch cannot reorder keys.
        return ["=", new]
    changes = {
        key: change
        for key, value in new.items()
        if (change := diff(old[key], value) if key in old else ["=", value])
    }
    return ["{", changes, [key for key in old if key not in new]]
