"""The history of a run's cells. A cell is a value that steps share, such as a graph's state."""

from bisect import bisect_right
from collections import defaultdict
from functools import reduce

from graphflow.values.delta import Data, Delta, patch

SESSION_KEY = "session"


class CellHistory:
    """Every update of every cell, in order. A version is a number of updates.

    Old versions are kept because a step that is entered again on resume has to see the cells as
    it saw them the first time, and not as later steps left them.
    """

    def __init__(self) -> None:
        self.version = 0
        self._deltas: dict[str, list[tuple[int, Delta]]] = defaultdict(list)
        self._latest: dict[str, Data] = {}
        # A replay asks for versions in order, so each one is built from the last that was read.
        self._last_read: dict[str, tuple[int, Data]] = {}

    def apply(self, key: str, delta: Delta) -> None:
        """Add an update."""
        self.version += 1
        self._deltas[key].append((self.version, delta))
        self._latest[key] = patch(self.latest(key), delta)

    def latest(self, key: str) -> Data:
        """A cell's data now, which must not be edited. Cells start as empty dicts."""
        return self._latest.get(key, {})

    def at(self, key: str, version: int) -> Data:
        """A cell's data as it was at a version."""
        deltas = self._deltas[key]
        count = bisect_right(deltas, version, key=lambda update: update[0])
        if count == len(deltas):
            return self.latest(key)
        applied, data = self._last_read.get(key, (0, {}))
        if applied > count:
            applied, data = 0, {}
        data = reduce(patch, (delta for _, delta in deltas[applied:count]), data)
        self._last_read[key] = count, data
        return data
