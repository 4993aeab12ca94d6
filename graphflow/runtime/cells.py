"""Shared values that steps update: each graph's state, the session, an agent's data."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from functools import reduce

import anyio

from graphflow.values.codec import Codec, codec_for
from graphflow.values.delta import Data, Delta, patch


@dataclass(frozen=True, slots=True)
class Cell:
    """Names one shared value."""

    key: str
    codec: Codec


SESSION = Cell("session", codec_for(dict[str, object]))


class Updates:
    """All updates of a run's cells, in order. A version is a number of updates."""

    def __init__(self) -> None:
        self.version = 0
        self.locks: dict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        self._deltas: dict[str, list[tuple[int, Delta]]] = defaultdict(list)
        self._latest: dict[str, Data] = {}
        self._recent: dict[str, tuple[int, Data]] = {}  # A replay asks for versions in order.

    def apply(self, key: str, delta: Delta) -> None:
        """Add an update."""
        self.version += 1
        self._deltas[key].append((self.version, delta))
        self._latest[key] = patch(self.latest(key), delta)

    def latest(self, key: str) -> Data:
        """A cell's data now. Cells start as empty dicts."""
        return self._latest.get(key, {})

    def at(self, key: str, version: int) -> Data:
        """A cell's data as it was at a version."""
        deltas = self._deltas[key]
        count = bisect_right(deltas, version, key=lambda update: update[0])
        if count == len(deltas):
            return self.latest(key)
        done, data = self._recent.get(key, (0, {}))
        if done > count:
            done, data = 0, {}
        data = reduce(patch, (delta for _, delta in deltas[done:count]), data)
        self._recent[key] = count, data
        return data
