"""The database of a `PostgresStore`, for the store itself and for code that adds tables to it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import anyio

from adk.stores import refusals
from adk.stores.postgres.server import Server
from adk.stores.postgres.tables import PostgresSession
from adk.stores.sql.job import Job
from adk.stores.sql.lane import Lane
from adk.stores.store import Lease
from graphflow.errors import StoreError

T = TypeVar("T")

_EXPIRE_LEASE = "UPDATE runs SET expires_at = '-infinity' WHERE checkpoint_id = :id RETURNING 1"


class PostgresDatabase:
    """Runs SQL on a store's connections, from any event loop. It is the store's `database`.

    Statements see the store's schema. Any fault, a timeout too, raises `StoreError`.
    """

    def __init__(self, server: Server, pool_size: int) -> None:
        self._server = server
        self.schema = server.schema
        given_up: set[Lease] = set()
        new_session = partial(PostgresSession, server, given_up)
        self._pool = [Lane(new_session) for _ in range(pool_size)]
        self._renewals = Lane(new_session)  # apart, so that a backlog of writes costs no lease

    async def fetch(
        self, sql: str, /, *, key: str | None = None, lock: str | None = None, **values: object
    ) -> list[Any]:
        """Run one statement that returns rows. Its parameters are spelled `:name`.

        Args:
            key: Calls with one key run in the order in which they were made, even if a caller is
                cancelled. The store's own calls for a run have its checkpoint id as their key.
            lock: The name of an advisory lock to hold, so that no other statement with that lock
                runs at the same time in any process.
        """
        return await self._call(key, lambda session: session.fetch(sql, lock, values))

    async def ensure_tables(self, table: str, ddl: str) -> None:
        """Run the statements `ddl` unless `table` exists. One process does, if several try."""
        await self._call(None, lambda session: session.ensure_tables(table, ddl))

    async def expire_lease(self, checkpoint_id: str) -> None:
        """Count a run's owner as dead, so that the next claim voids its writes."""
        await self.fetch(_EXPIRE_LEASE, key=checkpoint_id, id=checkpoint_id)

    def error(self, reason: str) -> StoreError:
        """Return an error that names the database, without its password, and gives the reason."""
        return self._server.fault(reason)

    def close(self) -> None:
        """Wait for the calls in progress, and close the connections. A later call opens them."""
        for lane in (*self._pool, self._renewals):
            lane.close()

    def lane(self, key: str | None, job: Job[T]) -> Lane:
        return self._renewals if job.renews else self._pool[hash(key) % len(self._pool)]

    async def do(self, key: str | None, job: Job[T]) -> T:
        refusals.check_names(key)
        with anyio.move_on_after(self._server.timeout):
            return await self.lane(key, job).do(job)
        self.lane(key, job).interrupt()
        raise self.error(
            f"it gave no answer within {self._server.timeout:g} seconds. Check the server and the "
            "network, or raise the store's timeout or pool_size, and try again"
        )

    async def _call(self, key: str | None, work: Callable[[PostgresSession], T]) -> T:
        return await self.do(key, Job(lambda session: work(cast(PostgresSession, session))))
