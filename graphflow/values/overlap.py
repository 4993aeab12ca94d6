"""Finding the stretches that a text has taken over from an earlier one, in linear time."""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

_PROBES = 8
"""What is not matched yet is cut into this many parts, and each is looked for. So a stretch is only
missed if it is less than a quarter of that rest."""
_MAX_SEARCHES = 32


class Overlap(NamedTuple):
    """The new text has `old[start:stop]` at the index `at`."""

    at: int
    start: int
    stop: int


def overlaps(old: str, new: str, shortest: int) -> list[Overlap]:
    """The long stretches of `new` that are in `old`, in order. None is shorter than `shortest`."""
    found, gaps = [], [(0, len(new))]
    for _ in range(_MAX_SEARCHES):
        if not gaps:
            break
        low, high = gaps.pop(0)
        if overlap := _overlap(old, new[low:high], shortest):
            at = low + overlap.at
            found.append(overlap._replace(at=at))
            gaps += [(low, at), (at + overlap.stop - overlap.start, high)]
    return sorted(found)


def _overlap(old: str, new: str, shortest: int) -> Overlap | None:
    size = max(len(new) // _PROBES, shortest)
    for at in range(0, len(new) - size + 1, size):
        if (start := old.find(new[at : at + size])) >= 0:
            return _widened(old, new, start, at)
    return None


def _widened(old: str, new: str, start: int, at: int) -> Overlap:
    """All that is alike on both sides of `old[start]` and `new[at]`."""
    before = _longest(at, lambda length: old.endswith(new[at - length : at], 0, start))
    after = _longest(len(new) - at, lambda length: old.startswith(new[at : at + length], start))
    return Overlap(at - before, start - before, start + after)


def _longest(most: int, matches: Callable[[int], bool]) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda length: not matches(length))
