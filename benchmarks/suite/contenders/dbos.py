"""DBOS Transact, which commits each step's result before the next step starts."""

import sqlite3
from contextlib import asynccontextmanager, closing
from uuid import uuid4

from dbos import DBOS, SetWorkflowID

from benchmarks.suite.contenders.synced import FULL
from benchmarks.suite.script import check


class AsyncDBOS:
    """An async workflow with async steps, like Graphflow's function, and the default settings."""

    def workflow(self):
        @DBOS.step()
        async def add_one(total):
            return total + 1

        @DBOS.workflow()
        async def count_up(steps):
            total = 0
            for _ in range(steps):
                total = await add_one(total)
            return total

        return count_up

    def prepare_sqlite(self, connection):
        """DBOS sets neither `synchronous` nor the journal mode, so SQLite's defaults hold."""
        check(connection.execute("PRAGMA synchronous").fetchone(), (FULL,))

    @asynccontextmanager
    async def function(self, steps, url):
        async def run():
            check(await count_up(steps), steps)

        if url.startswith("sqlite:///"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
                self.prepare_sqlite(connection)
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
        try:
            count_up = self.workflow()
            DBOS.launch()
            with SetWorkflowID(first := uuid4().hex):
                await run()
            yield run
            stored = await DBOS.list_workflow_steps_async(first)
            check([step["output"] for step in stored], [*range(1, steps + 1)])
        finally:
            DBOS.destroy(destroy_registry=True)


class TunedDBOS(AsyncDBOS):
    """Its fastest form that is as durable: a sync workflow, and SQLite's write-ahead log."""

    def workflow(self):
        @DBOS.step()
        def add_one(total):
            return total + 1

        @DBOS.workflow()
        def count_up(steps):
            total = 0
            for _ in range(steps):
                total = add_one(total)
            return total

        async def blocking(steps):
            return count_up(steps)

        return blocking

    def prepare_sqlite(self, connection):
        check(connection.execute("PRAGMA journal_mode=WAL").fetchone(), ("wal",))
        super().prepare_sqlite(connection)
