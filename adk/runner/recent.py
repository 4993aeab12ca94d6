"""A cache of what this process has read from stores, bounded by count and by bytes."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

from adk.stores.store import Store

T = TypeVar("T")


class RecentValues(Generic[T]):
    """Values by their store and name. The newest is kept however large it is.

    Whoever takes one has to check it against the store, which any process may have changed.
    """

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count, self._max_bytes = max_count, max_bytes
        self._lock, self._bytes = threading.Lock(), 0
        self._kept: OrderedDict[tuple[int, str], tuple[T, int]] = OrderedDict()

    def get(self, store: Store, name: str) -> T | None:
        """The value, if it is still kept."""
        kept = self._kept.get((id(store), name))
        return None if kept is None else kept[0]

    def keep(self, store: Store, name: str, value: T, size: int) -> None:
        """Add or replace a value of `size` bytes, and drop the oldest to make room."""
        with self._lock:
            self._drop(key := (id(store), name))
            self._kept[key], self._bytes = (value, size), self._bytes + size
            while len(self._kept) > 1 and self._is_over_limit():
                self._drop(next(iter(self._kept)))

    def forget(self, store: Store, name: str) -> None:
        """Drop a value."""
        with self._lock:
            self._drop((id(store), name))

    def clear(self) -> None:
        """Drop all values, since one store's may be kept under several of its wrappers."""
        with self._lock:
            self._kept.clear()
            self._bytes = 0

    def _is_over_limit(self) -> bool:
        return len(self._kept) > self._max_count or self._bytes > self._max_bytes

    def _drop(self, key: tuple[int, str]) -> None:
        if key in self._kept:
            self._bytes -= self._kept.pop(key)[1]
