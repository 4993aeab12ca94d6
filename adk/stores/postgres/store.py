"""`PostgresStore`. This module imports no psycopg, which is an optional dependency."""

from importlib.util import find_spec

from adk.stores.sql.store import SQLStore
from adk.stores.store import Store
from graphflow.base.validate import Duration, check_counts
from graphflow.errors import DefinitionError


class PostgresStore(SQLStore):
    """Keeps runs in a PostgreSQL database, which many machines can share.

    Args:
        url: Such as "postgresql://user:password@host/database", or any other connection string
            of libpq. The `PG*` environment variables fill in what it leaves out.
        schema: The schema for the tables. Both are made on first use.
        lease: How long an owner counts as alive after it last wrote or renewed its lease, in
            seconds or as a timedelta.
        pool_size: The most connections to open for reads and writes. One more renews leases,
            and any `PostgresIndex`es share as many again.
        timeout: How long one call may take, in seconds or as a timedelta.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str = "graphflow",
        lease: Duration = 15.0,
        pool_size: int = 4,
        timeout: Duration = 30.0,
    ) -> None:
        if find_spec("psycopg") is None:
            raise DefinitionError(
                'PostgresStore needs psycopg. Run pip install ".[postgres]" in your clone of '
                "Graphflow."
            )
        from adk.stores.postgres.database import PostgresDatabase
        from adk.stores.postgres.settings import PostgresSettings

        check_counts(pool_size=pool_size)
        self._settings = PostgresSettings(url, schema=schema, lease=lease, timeout=timeout)
        # For `adk.temporal` and `PostgresIndex`, which keep tables beside the store's.
        self.database = PostgresDatabase(self._settings, pool_size)
        super().__init__(self.database)

    def __repr__(self) -> str:
        return f"PostgresStore({self._settings.display_name!r}, schema={self._settings.schema!r})"

    def without_migrating(self) -> Store:
        """A store for reading these runs, which leaves an earlier format as it is.

        It is for checks before a deploy, which must not shut out the release that is still
        running. It is not public API.
        """
        return SQLStore(self.database.without_migrating())

    def close(self) -> None:
        """Close the connections now, rather than when the store is collected or the process ends.

        A later call opens them again.
        """
        self.database.close()
