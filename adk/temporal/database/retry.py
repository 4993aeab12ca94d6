"""Repeating calls to the store, so that runs outlast a restart of the database."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from typing import ParamSpec, TypeVar

import anyio

from adk.stores.store import Store
from adk.stores.wrapper import StoreWrapper
from graphflow.base.backoff import backoff
from graphflow.errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")

OUTAGE_TIMEOUT = 30  # seconds
_ITEM_CALLS = ("put_item", "get_item", "items", "delete_item")


class OutageError(StoreError):
    """The store has not answered for `OUTAGE_TIMEOUT`, which says nothing against the run."""


async def retry_store_call(call: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a call that is safe to repeat, until the store answers or OUTAGE_TIMEOUT has passed."""
    deadline, attempts = anyio.current_time() + OUTAGE_TIMEOUT, count(1)
    while True:
        try:
            return await call(*args, **kwargs)
        except StoreError as error:
            if anyio.current_time() > deadline:
                raise OutageError(*error.args) from error.__cause__
        await anyio.sleep(backoff(next(attempts), 0.1, 0.8))


class RetryingStore(StoreWrapper):
    """A `Store` that repeats the calls which a running segment cannot do without.

    The rest are made once. Either their callers poll anyway, or a call whose outcome is unknown
    would not have the same effect a second time.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        reads = "read", "info", "inbox", "blobs", "conversation", "conversations"
        for name in ("append", "replace", *reads, *_ITEM_CALLS):
            setattr(self, name, partial(retry_store_call, getattr(store, name)))
