"""The public face of the SQLite store."""

import os
from functools import partial
from pathlib import Path
from typing import TypeVar

from adk.stores import refusals
from adk.stores.sql.job import Job
from adk.stores.sql.lane import Lane
from adk.stores.sql.store import SQLStore
from adk.stores.sqlite.tables import SQLiteSession
from adk.stores.store import Lease, RunInfo
from graphflow.errors import DefinitionError

T = TypeVar("T")


class SQLiteStore(SQLStore):
    """Keeps runs in a SQLite file, which the processes of one machine can share.

    Args:
        path: The file, on a local disk. It is made on first use, in a folder that must exist.
        fsync: Whether each commit waits for the disk. Without that a killed process still loses
            nothing, but a power cut may lose the last commits, and their steps run again.
        timeout: How many seconds to wait while another process is in the middle of a write.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, fsync: bool = True, timeout: float = 30.0
    ) -> None:
        name = os.fspath(path)
        if name == ":memory:":
            raise DefinitionError(
                "SQLiteStore keeps runs in a file. To keep them in memory, use MemoryStore()."
            )
        if not name or "\0" in name:
            raise DefinitionError(f"SQLiteStore needs a file's path, like 'runs.db', not {name!r}.")
        refusals.check_seconds("timeout", timeout)
        self.path = Path(name).expanduser().absolute()
        self._only_lane = Lane(partial(SQLiteSession, self.path, fsync=fsync, timeout=timeout))

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    def close(self) -> None:
        """Close the file now, rather than when the store is collected or the process ends.

        Runs that the store still owns count as crashed. A later call opens the file again.
        """
        self._only_lane.close()

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        await self._refuse_if_running(checkpoint_id)
        return await super().claim(checkpoint_id)

    async def delete(self, checkpoint_id: str) -> None:
        await self._refuse_if_running(checkpoint_id)
        await super().delete(checkpoint_id)

    async def _refuse_if_running(self, checkpoint_id: str) -> None:
        """Look before asking for the write lock, which a frozen owner may be holding."""
        if (await self.info(checkpoint_id)).status == "running":
            raise refusals.still_running(checkpoint_id)

    def _lane(self, key: str | None, job: Job[T]) -> Lane:
        return self._only_lane
