"""Repeating calls to the store, so that runs outlast a restart of the database."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime
from itertools import count
from typing import ParamSpec, TypeVar

import anyio

from adk.stores.store import Ending, Lease, RunInfo, Status, Store
from graphflow.base.backoff import backoff
from graphflow.errors import StoreError

P = ParamSpec("P")
T = TypeVar("T")

OUTAGE_TIMEOUT = 30  # seconds


async def retry_store_call(call: Callable[P, Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Make a call that is safe to repeat, until the store answers or OUTAGE_TIMEOUT has passed."""
    deadline, attempts = anyio.current_time() + OUTAGE_TIMEOUT, count(1)
    while True:
        try:
            return await call(*args, **kwargs)
        except StoreError:
            if anyio.current_time() > deadline:
                raise
        await anyio.sleep(backoff(next(attempts), 0.1, 0.8))


class RetryingStore:
    """A `Store` that repeats the calls which a running segment cannot do without."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        await retry_store_call(self._store.append, lease, start, records, ending)

    async def read(self, checkpoint_id: str) -> list[bytes]:
        return await retry_store_call(self._store.read, checkpoint_id)

    async def info(self, checkpoint_id: str) -> RunInfo:
        return await retry_store_call(self._store.info, checkpoint_id)

    async def inbox(self, checkpoint_id: str) -> list[bytes]:
        return await retry_store_call(self._store.inbox, checkpoint_id)

    async def conversation(self, conversation_id: str) -> list[bytes]:
        return await retry_store_call(self._store.conversation, conversation_id)

    # The rest are made once. Either their callers poll anyway, or a call whose outcome is unknown
    # would not have the same effect a second time.

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        return await self._store.create(run, records, exclusive=exclusive)

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        return await self._store.claim(checkpoint_id)

    async def renew(self, lease: Lease) -> int:
        return await self._store.renew(lease)

    async def find(
        self,
        *,
        statuses: Collection[Status] | None = None,
        target: str | None = None,
        conversation_id: str | None = None,
        wake_by: datetime | None = None,
        updated_before: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        return await self._store.find(
            statuses=statuses,
            target=target,
            conversation_id=conversation_id,
            wake_by=wake_by,
            updated_before=updated_before,
            cursor=cursor,
            limit=limit,
        )

    async def post(self, checkpoint_id: str, letter: bytes) -> None:
        await self._store.post(checkpoint_id, letter)

    async def delete(self, checkpoint_id: str) -> None:
        await self._store.delete(checkpoint_id)

    async def delete_conversation(self, conversation_id: str) -> None:
        await self._store.delete_conversation(conversation_id)
