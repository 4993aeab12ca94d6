"""Differences between JSON values, so that what grows is stored by what it adds.

A delta is one of:

    ["=", value]                      replace
    ["+", tail]                       append to a string or a list
    ["{", {key: delta}, removed]      change, add and remove keys
    ["*", pieces]                     join pieces into a string, a list, or a dict's list of pairs
    ["[", {index: delta}, kept, tail] change items, cut to `kept`, append; only format 1 wrote it

A piece is one of:

    [start, stop]                     that slice of the old value
    [index, delta]                    that item of the old value, changed
    ["=", part]                       new characters or items
"""

import json
import marshal
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import is_, is_not
from typing import Any

from graphflow.values.columns import MANY, are_all
from graphflow.values.overlap import overlaps

Data = Any
Delta = list[Any]

to_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode

_BATCH = 32
_SHORTEST_SLICE = 48
"""Fewer characters than this are not worth a piece."""
_FEW_ITEMS, _NUMBERS = 8, frozenset({int, float})


def diff(old: Data, new: Data) -> Delta | None:
    """Return what turns `old` into `new`, or None if they are identical."""
    if identical(old, new):
        return None
    if type(old) is type(new) and old:
        if isinstance(new, str):
            return _diff_texts(old, new)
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
        case ["*", pieces]:
            return _joined(old, pieces)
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


def _joined(old: Data, pieces: list[Data]) -> Data:
    if isinstance(old, dict):
        return dict(_joined(_pairs(old), pieces))
    parts = []
    for piece in pieces:
        match piece:
            case ["=", part]:
                parts.append(part)
            case [start, int(stop)]:
                parts.append(old[start:stop])
            case [index, delta]:
                parts.append([patch(old[index], delta)])
    return "".join(parts) if isinstance(old, str) else _chained(parts)


def _pairs(entries: dict[str, Data]) -> list[Data]:
    return list(map(list, entries.items()))


def identical(old: Data, new: Data) -> bool:
    """Whether both have the same JSON."""
    if old is new:
        return True
    if old != new:
        return False
    if type(old) is str or (type(old) is list and all(map(is_, old, new))):
        return True
    # To `==`, 1, 1.0 and True are alike, and so are dicts in any order. Their bytes differ.
    if type(old) is dict and len(old) < _BATCH:  # Such as a state, whose lists may be long.
        return list(old) == list(new) and all(map(identical, old.values(), new.values()))
    if type(old) is list and len(old) >= MANY:
        return _are_identical(old, new)
    return _bytes(old) == _bytes(new)


def _are_identical(old: list[Data], new: list[Data]) -> bool:
    """Compare two equal lists level by level, so that the texts which they share are not read."""
    while any(unshared := list(map(is_not, old, new))):
        old, new = list(compress(old, unshared)), list(compress(new, unshared))
        if are_all(dict, old):
            if _chained(old) != _chained(new):
                return False
            old, new = _chained(map(dict.values, old)), _chained(map(dict.values, new))
        elif are_all(list, old):
            old, new = _chained(old), _chained(new)
        else:  # In batches, which stay in the processor's cache.
            batches = (slice(start, start + _BATCH) for start in range(0, len(old), _BATCH))
            return all(_bytes(old[batch]) == _bytes(new[batch]) for batch in batches)
    return True


def _chained(parts: Iterable[Iterable[Data]]) -> list[Data]:
    return list(chain.from_iterable(parts))


def _bytes(data: Data) -> bytes:
    # marshal is far quicker than JSON. From version 3 on, its bytes depend on object identity.
    return marshal.dumps(data, 2)


def _shorter(first: Delta, second: Delta) -> Delta:
    return first if len(_bytes(first)) <= len(_bytes(second)) else second


def _diff_texts(old: str, new: str) -> Delta:
    if new.startswith(old):
        return ["+", new[len(old) :]]
    if min(len(old), len(new)) < _SHORTEST_SLICE:
        return ["=", new]
    pieces: list[Data] = []
    done = 0
    for at, start, stop in overlaps(old, new, _SHORTEST_SLICE):
        pieces += [["=", new[done:at]], [start, stop]]
        done = at + stop - start
    pieces.append(["=", new[done:]])
    return ["*", [piece for piece in pieces if piece[1]]] if done else ["=", new]


def _diff_lists(old: list[Data], new: list[Data]) -> Delta:
    if identical(old, new[: len(old)]):
        return ["+", new[len(old) :]]
    if len(new) <= _FEW_ITEMS and _NUMBERS.issuperset(map(type, new)):  # Such as some counters.
        return ["=", new]
    pieces: list[Data] = []
    for piece in _item_pieces(old, new):
        match pieces[-1:], piece:
            case [["=", items]], ["=", [item]]:
                items.append(item)
            case [[_, int(stop)]], [start, int()] if start == stop:
                pieces[-1][1] += 1
            case _:
                pieces.append(piece)
    return _shorter(["=", new], ["*", pieces])


def _item_pieces(old: list[Data], new: list[Data]) -> Iterator[Data]:
    """A piece for each item of `new`."""
    indexes: dict[bytes, int] = {}
    # Each item as the index of the first old one that is identical to it, or as -1.
    olds = [indexes.setdefault(_bytes(item), index) for index, item in enumerate(old)]
    news = [indexes.get(_bytes(item), -1) for item in new]
    # Where items repeat, only their neighbours tell which is which.
    found = overlaps(_as_text(olds), _as_text(news), 1) if len(indexes) < len(old) else []
    starts, kept = {overlap.at: overlap.start for overlap in found}, set(news)
    index = 0
    for at, (item, first) in enumerate(zip(new, news, strict=True)):
        index = starts.get(at, index)
        expected = olds[index] if index < len(olds) else None
        if first >= 0:
            index = index if expected == first else first
            yield [index, index + 1]
        elif expected is not None and expected not in kept:  # It may be that item, edited.
            yield _shorter(["=", [item]], [index, diff(old[index], item)])
        else:
            yield ["=", [item]]
        index += 1


def _as_text(numbers: list[int]) -> str:
    return "".join([chr(number % sys.maxunicode) for number in numbers])


def _diff_dicts(old: dict[str, Data], new: dict[str, Data]) -> Delta:
    kept = [key for key in old if key in new]
    if list(new)[: len(kept)] != kept:  # Only pieces can give keys another order.
        delta = _diff_lists(_pairs(old), _pairs(new))
        return delta if delta[0] == "*" else ["=", new]
    changes = {
        key: change
        for key, value in new.items()
        if (change := diff(old[key], value) if key in old else ["=", value])
    }
    return ["{", changes, [key for key in old if key not in new]]
