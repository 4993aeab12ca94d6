"""The public face of the PostgreSQL store. psycopg loads when one is made."""

from importlib.util import find_spec
from typing import TypeVar

from adk.stores import refusals
from adk.stores.sql.job import Job
from adk.stores.sql.lane import Lane
from adk.stores.sql.store import SQLStore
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
        from adk.stores.postgres.database import PostgresDatabase
        from adk.stores.postgres.server import Server

        refusals.check_seconds("lease", lease)
        refusals.check_seconds("timeout", timeout)
        if not isinstance(pool_size, int) or pool_size < 1:
            raise DefinitionError(f"pool_size must be at least 1, not {pool_size!r}.")
        self._server = Server(url, schema=schema, lease=lease, timeout=timeout)
        self.database = PostgresDatabase(self._server, pool_size)

    def __repr__(self) -> str:
        return f"PostgresStore({self._server.name!r}, schema={self._server.schema!r})"

    def close(self) -> None:
        """Close the connections now, rather than when the store is collected or the process ends.

        A later call opens them again.
        """
        self.database.close()

    def _lane(self, key: str | None, job: Job[T]) -> Lane:
        return self.database.lane(key, job)

    async def _do(self, key: str | None, job: Job[T]) -> T:
        return await self.database.do(key, job)
