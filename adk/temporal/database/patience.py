"""Sitting out a restart of the database."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

import anyio

from adk.stores.store import Store
from graphflow.errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE = 30  # seconds


async def patiently(call: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Repeat a call that can be repeated, until the store answers or PATIENCE is used up."""
    deadline, delay = anyio.current_time() + PATIENCE, 0.05
    while True:
        try:
            return await call(*args, **kwargs)
        except StoreError:
            if anyio.current_time() > deadline:
                raise
        await anyio.sleep(delay := min(2 * delay, 1))


def patient(store: Store) -> Store:
    """The store, with its reads and appends repeated through an outage."""
    return cast(Store, _Patient(store))


class _Patient:
    def __init__(self, store: Store) -> None:
        self._store = store
        for name in ("append", "read", "info", "inbox", "conversation"):
            setattr(self, name, partial(patiently, getattr(store, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)
