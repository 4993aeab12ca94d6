"""Finding the open interrupts of many runs."""

import logging
from collections.abc import Collection
from typing import NamedTuple

from adk.errors import CheckpointNotFoundError
from adk.stores.store import RunInfo, Store
from adk.wire.runs import InterruptJson, interrupts_of
from graphflow.journal.log import RunLog
from graphflow.journal.records import InterruptKind

logger = logging.getLogger("graphflow")

_MAX_RUNS = 100_000


class _Seen(NamedTuple):
    version: int
    """A hash of the run's info, which changes whenever someone claims or releases the run."""
    kinds: tuple[InterruptKind, ...]


class InterruptReader:
    """Remembers which kinds each paused run waits for, so that a poll skips the sleeping ones."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[str, _Seen] = {}

    async def read(self, run: RunInfo, kinds: Collection[InterruptKind]) -> list[InterruptJson]:
        """A run's open interrupts of these kinds. One that has been deleted has none."""
        seen = self._seen.get(run.checkpoint_id)
        if seen and seen.version == hash(run) and not any(kind in kinds for kind in seen.kinds):
            return []
        try:
            interrupts = await self._read_all(run)
        except CheckpointNotFoundError:
            return []
        if run.status in ("interrupted", "queued"):  # The journal of a running run still grows.
            found = tuple({interrupt.kind for interrupt in interrupts})
            if len(self._seen) >= _MAX_RUNS:  # Most of them will have ended long ago.
                self._seen.clear()
            self._seen[run.checkpoint_id] = _Seen(hash(run), found)
        return [interrupt for interrupt in interrupts if interrupt.kind in kinds]

    async def _read_all(self, run: RunInfo) -> list[InterruptJson]:
        """One damaged journal must not hide all the others. If the store fails, so does this."""
        raw = await self._store.read(run.checkpoint_id)
        try:
            return interrupts_of(run, await RunLog.of(self._store, run.checkpoint_id, raw))
        except CheckpointNotFoundError:
            raise
        except Exception:
            logger.exception("The interrupts of run %r cannot be listed", run.checkpoint_id)
            return []
