"""The history of a run's cells. A cell is a value that steps share, such as a graph's state."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import reduce

from graphflow.values.delta import Data, Delta, diff, patch

SESSION_KEY = "session"
LASTING = "#lasting:"
"""Begins the key of a cell that each run of a conversation takes over from the one before."""


class CellHistory:
    """Every update of every cell, in order. A version is a number of updates.

    Old versions are kept because a step that is entered again on resume has to see the cells as
    it saw them the first time, and not as later steps left them.

    Args:
        first: The data of the cells that do not start as empty dicts.
    """

    def __init__(self, first: Mapping[str, Data] | None = None) -> None:
        self._first = first or {}
        self.version = 0
        self._deltas: dict[str, list[tuple[int, Delta]]] = {}
        self._latest: dict[str, Data] = dict(self._first)
        # A replay asks for versions in order, so each one is built from the last that was read.
        self._last_read: dict[str, tuple[int, Data]] = {}

    def apply(self, key: str, delta: Delta) -> None:
        """Add an update."""
        self.version += 1
        self._deltas.setdefault(key, []).append((self.version, delta))
        self._latest[key] = patch(self.latest(key), delta)

    def latest(self, key: str) -> Data:
        """A cell's data now, which must not be edited."""
        return self._latest.get(key, {})

    def lasting_changes(self) -> dict[str, Delta]:
        """What the run has changed in the cells that its conversation keeps."""
        keys = (key for key in self._deltas if key.startswith(LASTING))
        deltas = ((key, diff(self._first.get(key, {}), self.latest(key))) for key in keys)
        return {key: delta for key, delta in deltas if delta}

    def at(self, key: str, version: int) -> Data:
        """A cell's data as it was at a version."""
        deltas = self._deltas.get(key, [])
        count = bisect_right(deltas, version, key=lambda update: update[0])
        if count == len(deltas):
            return self.latest(key)
        start = 0, self._first.get(key, {})
        applied, data = self._last_read.get(key, start)
        if applied > count:
            applied, data = start
        data = reduce(patch, (delta for _, delta in deltas[applied:count]), data)
        self._last_read[key] = count, data
        return data
