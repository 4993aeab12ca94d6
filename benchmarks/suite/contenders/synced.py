"""Makes sure that a peer's SQLite connection waits for the disk, as Graphflow's does."""

from benchmarks.suite.script import check

FULL = 2


async def check_synced(connection):
    async with connection.execute("PRAGMA synchronous") as cursor:
        check(tuple(await cursor.fetchone()), (FULL,))
