"""Ranking by meaning: the cosine between a text's vector and the query's."""

from collections.abc import Sequence, Set

import numpy
from numpy.typing import NDArray

Vector = NDArray[numpy.float32]


class VectorIndex:
    """Vectors by key. A search compares them all, so it is exact."""

    def __init__(self) -> None:
        self._vectors: dict[str, Vector] = {}
        self._table: tuple[list[str], Vector] | None = None

    def put(self, key: str, vector: Sequence[float]) -> None:
        """Add a vector, or replace the one with this key."""
        self._vectors[key], self._table = _unit(vector), None

    def remove(self, key: str) -> None:
        """Remove a vector, if it is here."""
        if self._vectors.pop(key, None) is not None:
            self._table = None

    def rank(
        self, query: Sequence[float], limit: int, among: Set[str] | None, minimum: float
    ) -> list[str]:
        """The keys of the nearest vectors whose cosine is above `minimum`, best first."""
        if not self._vectors:
            return []
        keys, matrix = self._table or self._stack()
        cosines = matrix @ _unit(query)
        is_candidate = cosines > minimum
        if among is not None:
            is_candidate &= numpy.fromiter((key in among for key in keys), bool, len(keys))
        rows = numpy.flatnonzero(is_candidate)
        if len(rows) > limit:  # Only the best are sorted, along with any that tie with the last.
            rows = rows[cosines[rows] >= numpy.partition(cosines[rows], -limit)[-limit]]
        return [keys[row] for row in rows[numpy.argsort(-cosines[rows], kind="stable")][:limit]]

    def _stack(self) -> tuple[list[str], Vector]:
        keys = sorted(self._vectors)  # So that ties do not depend on the order of adding.
        matrix = numpy.stack([self._vectors[key] for key in keys])
        self._vectors = dict(zip(keys, matrix, strict=True))  # Views, so as not to keep copies.
        self._table = keys, matrix
        return self._table


def _unit(vector: Sequence[float]) -> Vector:
    array = numpy.asarray(vector, dtype=numpy.float32)
    return array / (numpy.linalg.norm(array) or numpy.float32(1))
