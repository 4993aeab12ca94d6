"""The database of a `PostgresStore`, for the store itself and for code that adds tables to it."""

from functools import partial
from typing import Any, TypeVar

import anyio

from adk.stores.errors import check_storable
from adk.stores.postgres.connection import PostgresConnection
from adk.stores.postgres.settings import PostgresSettings
from adk.stores.postgres.statements import PostgresStatements
from adk.stores.sql.job import Job
from adk.stores.sql.pool import ConnectionPool
from adk.stores.store import Lease
from graphflow.errors import StoreError

T = TypeVar("T")


class PostgresDatabase:
    """Runs SQL on a store's connections, from any event loop. It is the store's `database`.

    Statements see the store's schema. Any fault, a timeout too, raises `StoreError`.
    """

    def __init__(
        self, settings: PostgresSettings, pool_size: int, *, migrates: bool = True
    ) -> None:
        self._settings = settings
        self.schema = settings.schema
        abandoned: set[Lease] = set()
        new_connection = partial(PostgresConnection, settings, abandoned, migrates=migrates)
        self._pool = ConnectionPool(new_connection, pool_size)
        # Renewals have their own connection, so that a backlog of writes lets no lease expire.
        self._renewal_pool = ConnectionPool(new_connection)
        self._index_pool = ConnectionPool(new_connection, pool_size)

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
        check_storable(key)
        return await self.run(Job(lambda statements: statements.fetch(sql, lock, values), key))

    async def ensure_tables(self, table: str, ddl: str) -> None:
        """Run the statements `ddl` unless `table` exists. One process does, if several try."""
        await self.run(Job(lambda statements: statements.ensure_tables(table, ddl)))

    async def expire_lease(self, checkpoint_id: str) -> None:
        """Count a run's owner as dead, so that the next claim voids its writes."""
        await self.run(
            Job(lambda statements: statements.expire_lease(checkpoint_id), checkpoint_id)
        )

    def error(self, reason: str) -> StoreError:
        """Return an error that names the database, without its password, and gives the reason."""
        return self._settings.error(reason)

    def without_migrating(self) -> "PostgresDatabase":
        """The same database, on a connection that reads an earlier format as it is."""
        return PostgresDatabase(self._settings, 1, migrates=False)

    def close(self) -> None:
        """Wait for the calls in progress, and close the connections. A later call opens them."""
        self._pool.close()
        self._renewal_pool.close()
        self._index_pool.close()

    async def run(self, job: Job[PostgresStatements, T]) -> T:
        """Submit a job, and return its result or raise its error, within the store's timeout."""
        pool, timeout = self._pool_for(job), self._settings.timeout
        timed_from, done = 0.0, pool.start(job)
        while timed_from < (timed_from := job.timed_from):  # A long job restarts its timeout.
            with anyio.move_on_after(timeout):
                await done.wait()
                return job.outcome()
        for connection in pool.connections():
            connection.abort_if_overdue(job)
        raise self.error(
            f"it gave no answer within {timeout:g} seconds. Check the server and the network, or "
            "raise the store's timeout or pool_size, and try again"
        )

    def submit(self, job: Job[PostgresStatements, Any]) -> None:
        """Submit a job without waiting for it."""
        self._pool_for(job).submit(job)

    def _pool_for(self, job: Job[PostgresStatements, Any]) -> ConnectionPool[PostgresConnection]:
        if job.for_index:
            return self._index_pool
        return self._renewal_pool if job.lease_to_renew else self._pool
