"""`SQLiteStore`."""

import os
from functools import partial
from pathlib import Path

from adk.stores import errors
from adk.stores.sql.pool import ConnectionPool
from adk.stores.sql.store import SQLStore
from adk.stores.sqlite.connection import SQLiteConnection
from adk.stores.store import ConversationInfo, Lease, RunInfo, Store
from graphflow.base.validate import Duration, positive_seconds
from graphflow.errors import DefinitionError


class SQLiteStore(SQLStore):
    """Keeps runs in a SQLite file, which the processes of one machine can share.

    Args:
        path: The file, on a local disk. It is made on first use, in a folder that must exist.
        fsync: Whether each commit waits for the disk. Without that a killed process still loses
            nothing, but a power cut may lose the last commits, and their steps run again.
        timeout: How long to wait while another process is in the middle of a write, in seconds
            or as a timedelta.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, fsync: bool = True, timeout: Duration = 30.0
    ) -> None:
        name = os.fspath(path)
        if name == ":memory:":
            raise DefinitionError(
                "SQLiteStore keeps runs in a file. To keep them in memory, use MemoryStore()."
            )
        if not name or "\0" in name:
            raise DefinitionError(f"SQLiteStore needs a file's path, like 'runs.db', not {name!r}.")
        timeout = positive_seconds(timeout, "timeout")
        self.path = Path(name).expanduser().absolute()
        self._new_connection = partial(SQLiteConnection, self.path, fsync=fsync, timeout=timeout)
        self._pool = ConnectionPool(self._new_connection)
        super().__init__(self._pool)

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def close(self) -> None:
        """Close the file now, rather than when the store is collected or the process ends.

        Runs that the store still owns count as crashed. A later call opens the file again.
        """
        self._pool.close()

    def without_migrating(self) -> Store:
        """A store for reading these runs, which leaves an earlier format as it is.

        It is for checks before a deploy, which must not shut out the release that is still
        running.
        """
        return SQLStore(ConnectionPool(partial(self._new_connection, migrates=False)))

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        await self._refuse_if_running(checkpoint_id)
        return await super().claim(checkpoint_id)

    async def delete(self, checkpoint_id: str, *, if_unchanged: RunInfo | None = None) -> None:
        await self._refuse_if_running(checkpoint_id)
        await super().delete(checkpoint_id, if_unchanged=if_unchanged)

    async def delete_conversation(
        self, conversation_id: str, *, if_unchanged: ConversationInfo | None = None
    ) -> None:
        # As in `_refuse_if_running`.
        if running := await self.find(conversation_id=conversation_id, statuses=["running"]):
            raise errors.still_running(running[0].checkpoint_id)
        await super().delete_conversation(conversation_id, if_unchanged=if_unchanged)

    async def _refuse_if_running(self, checkpoint_id: str) -> None:
        """Check with a read first. A write would wait for the lock that a frozen owner may hold."""
        if (await self.info(checkpoint_id)).status == "running":
            raise errors.still_running(checkpoint_id)
