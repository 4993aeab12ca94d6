"""Ranking by meaning: the cosine between a text's vector and the query's."""

from collections.abc import Sequence, Set

import numpy
from numpy.typing import NDArray

Vector = NDArray[numpy.float32]


class VectorIndex:
    """Vectors by key. A search compares them all, so it is exact."""

    def __init__(self, dimensions: int) -> None:
        self._keys: list[str] = []
        self._rows: dict[str, int] = {}
        self._matrix: Vector = numpy.empty((1, dimensions), numpy.float32)
        """A row for each key, and then room for more."""

    def put(self, key: str, vector: Sequence[float]) -> None:
        """Add a vector, or replace the one with this key."""
        self.remove(key)
        if (row := len(self._keys)) == len(self._matrix):
            full, self._matrix = self._matrix, numpy.empty((2 * row, len(vector)), numpy.float32)
            self._matrix[:row] = full
        self._matrix[row], self._rows[key] = _unit(vector), row
        self._keys.append(key)

    def remove(self, key: str) -> None:
        """Remove a vector, if it is here. The last one takes its row."""
        if (row := self._rows.pop(key, None)) is not None and (last := self._keys.pop()) != key:
            self._keys[row], self._rows[last] = last, row
            self._matrix[row] = self._matrix[len(self._keys)]

    def rank(
        self, query: Sequence[float], limit: int, among: Set[str] | None, minimum: float
    ) -> list[str]:
        """The keys of the nearest vectors whose cosine is above `minimum`, best first."""
        # A matrix product would round a cosine differently in different rows, and so break ties by
        # the order of adding.
        cosines = numpy.vecdot(self._matrix[: len(self._keys)], _unit(query))
        rows = numpy.flatnonzero(cosines > minimum)
        if among is not None:
            rows = rows[numpy.isin(rows, [self._rows.get(key, -1) for key in among])]
        if len(rows) > limit:  # Only the best are sorted, along with any that tie with the last.
            rows = rows[cosines[rows] >= numpy.partition(cosines[rows], -limit)[-limit]]
        best = sorted((-cosines[row], self._keys[row]) for row in rows)
        return [key for _, key in best[:limit]]


def _unit(vector: Sequence[float]) -> Vector:
    array = numpy.asarray(vector, dtype=numpy.float32)
    return array / (numpy.linalg.norm(array) or numpy.float32(1))
