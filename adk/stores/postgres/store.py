"""The public face of the PostgreSQL store. psycopg loads when one is made."""

from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import anyio

from adk.stores import refusals
from adk.stores.sql.job import Job
from adk.stores.sql.lane import Lane
from adk.stores.sql.store import SQLStore
from adk.stores.store import Lease
from graphflow.errors import DefinitionError

T = TypeVar("T")


class PostgresStore(SQLStore):
    """Keeps runs in a PostgreSQL database, which many machines can share.

    Args:
        url: Such as "postgresql://user:password@host/database", or any other connection string
            of libpq. The `PG*` environment variables fill in what it leaves out.
        schema: The schema for the tables. Both are made on first use.
        lease: For how many seconds after its last sign of life an owner counts as alive.
        pool_size: How many connections to open at most for work. One more renews leases.
        timeout: How many seconds one operation may take.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str = "graphflow",
        lease: float = 15.0,
        pool_size: int = 4,
        timeout: float = 30.0,
    ) -> None:
        if find_spec("psycopg") is None:
            raise DefinitionError(
                'PostgresStore needs psycopg. Run pip install ".[postgres]" in your clone of '
                "Graphflow."
            )
        from adk.stores.postgres.server import Server
        from adk.stores.postgres.tables import PostgresSession

        refusals.check_seconds("lease", lease)
        refusals.check_seconds("timeout", timeout)
        if not isinstance(pool_size, int) or pool_size < 1:
            raise DefinitionError(f"pool_size must be at least 1, not {pool_size!r}.")
        self._server = Server(url, schema=schema, lease=lease, timeout=timeout)
        given_up: set[Lease] = set()
        new_session = partial(PostgresSession, self._server, given_up)
        self._pool = [Lane(new_session) for _ in range(pool_size)]
        self._renewals = Lane(new_session)  # apart, so that a backlog of writes costs no lease

    def __repr__(self) -> str:
        return f"PostgresStore({self._server.name!r}, schema={self._server.schema!r})"

    def close(self) -> None:
        """Close the connections now, rather than when the store is collected or the process ends.

        A later call opens them again.
        """
        for lane in (*self._pool, self._renewals):
            lane.close()

    def _lane(self, key: str | None, job: Job[T]) -> Lane:
        return self._renewals if job.renews else self._pool[hash(key) % len(self._pool)]

    async def _do(self, key: str | None, job: Job[T]) -> T:
        with anyio.move_on_after(self._server.timeout):
            return await super()._do(key, job)
        self._lane(key, job).interrupt()
        raise self._server.fault(
            f"it gave no answer within {self._server.timeout:g} seconds. Check the server and the "
            "network, or raise the store's timeout or pool_size, and try again"
        )
