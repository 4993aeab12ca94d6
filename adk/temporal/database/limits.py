"""`concurrency=` and `rate_limit=` over the whole fleet."""

import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

import anyio

from adk.stores.store import Lease
from adk.temporal.database.retry import retry_store_call
from adk.temporal.database.tables import FleetTables
from graphflow.errors import StoreError
from graphflow.runtime.signals import Abort

# A slot lasts only as long as its run's lease, so a takeover frees a dead worker's slots.
_TAKE = """
    WITH live AS (
        SELECT holder FROM fleet_slots JOIN runs USING (checkpoint_id, token)
        WHERE name = :name AND holder <> :holder AND expires_at > now()
    ), void AS (
        DELETE FROM fleet_slots slot WHERE name = :name AND holder <> :holder AND NOT EXISTS (
            SELECT FROM runs WHERE checkpoint_id = slot.checkpoint_id AND token = slot.token
        )
    )
    INSERT INTO fleet_slots SELECT :holder, :name, checkpoint_id, token FROM runs
    WHERE checkpoint_id = :id AND token = :token AND (SELECT count(*) FROM live) < :limit
    ON CONFLICT (holder) DO UPDATE SET name = :name RETURNING 1
"""
_FREE = "DELETE FROM fleet_slots WHERE holder = :holder RETURNING 1"
_RESERVE_START = """
    INSERT INTO fleet_rates VALUES (:name, clock_timestamp() + :gap)
    ON CONFLICT (name) DO UPDATE
    SET next_start = greatest(fleet_rates.next_start, clock_timestamp()) + :gap
    RETURNING next_start - :gap - clock_timestamp()
"""


class FleetLimits:
    """The `SharedLimits` of one segment."""

    def __init__(self, tables: FleetTables, lease: Lease) -> None:
        self._tables, self._lease = tables, lease

    @asynccontextmanager
    async def slot(
        self, name: str, concurrency: int | None, rate_limit: float | None
    ) -> AsyncIterator[None]:
        """Wait until an attempt may start, and count it until it ends."""
        holder, name = os.urandom(12).hex(), ascii(name)
        try:
            if concurrency is not None:
                await self._take(name, holder, concurrency)
            if rate_limit is not None:
                ((wait,),) = await self._rows(
                    _RESERVE_START, name=name, gap=timedelta(seconds=1 / rate_limit)
                )
                await anyio.sleep(max(wait.total_seconds(), 0))
            yield
        finally:
            if concurrency is not None:
                with anyio.CancelScope(shield=True):
                    await self._rows(_FREE, holder=holder)

    async def _take(self, name: str, holder: str, limit: int) -> None:
        lease = self._lease
        values = {"name": name, "holder": holder, "id": lease.checkpoint_id, "token": lease.token}
        while not await self._rows(_TAKE, lock=f"slots {name}", limit=limit, **values):
            await anyio.sleep(random.uniform(0.02, 0.1))

    async def _rows(self, sql: str, **values: Any) -> list[Any]:
        try:
            return await retry_store_call(
                self._tables.rows, sql, key=self._lease.checkpoint_id, **values
            )
        except StoreError as error:
            raise Abort(error) from None
