"""A cache of parsed journals, since clients poll a run and fetch its steps page by page."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from sys import getsizeof
from typing import Any
from weakref import WeakValueDictionary

import anyio

from adk.runner.recent import RecentValues
from adk.server.service.target import ServedTarget
from adk.server.service.timeline import NodeTotals, Timeline
from adk.server.service.under_way import StepsUnderWay
from adk.stores.store import RunInfo
from adk.wire.runs import RunJson, typed_run_of
from adk.wire.steps import StoredSteps
from graphflow.journal.blobs import has_blobs
from graphflow.journal.log import RunLog
from graphflow.values.parts import size_of

MAX_SNAPSHOTS = 32
MAX_SNAPSHOT_BYTES = 64 * 1024 * 1024
# In memory, a record and its step take roughly a fixed overhead plus a multiple of its stored size.
_RECORD_OVERHEAD_BYTES = 1500
_DECODED_SIZE_FACTOR = 3


class RunSnapshot:
    """A run as it was when its journal was last read."""

    def __init__(self, target: ServedTarget, info: RunInfo, log: RunLog) -> None:
        self._target, self.info, self.log = target, info, log
        self.size = _size_from(log, 0)
        self._run: RunJson | None = None
        self._steps: tuple[StoredSteps, NodeTotals] | None = None
        self._under_way: StepsUnderWay | None = None

    def advance(self, info: RunInfo, log: RunLog) -> None:
        """Bring it up to date with the same run's newer info and log."""
        if info == self.info and log is self.log:
            return
        if log is not self.log:
            self.size += _size_from(log, self.log.length)
        if "crashed" in (info.status, self.info.status):
            self._steps = None  # Its cut-off steps are listed without having records.
        if info.status != "running":
            self._under_way = None
        self.info, self.log, self._run = info, log, None

    async def run(self) -> RunJson:
        """Its status, result and open interrupts."""
        if self._run is None:
            self._run = await typed_run_of(self._target.runner, self.info, self.log)
        return self._run

    async def timeline(self) -> Timeline:
        """Its steps."""
        if self.info.status == "running":
            if self._under_way is None:
                handle = self._target.worker.handle(self.info.checkpoint_id)
                self._under_way = StepsUnderWay(handle.open_reader(0))
            await self._under_way.catch_up()
        if self._steps is None:
            self._steps = StoredSteps(self.log, self.info.status), NodeTotals()
        elif self._steps[0].log is not self.log:
            self._steps[0].catch_up(self.log)
        return Timeline(*self._steps, self._under_way.steps() if self._under_way else [])


class SnapshotCache:
    """The snapshots of the runs that were read last. It fetches only their new records."""

    def __init__(self) -> None:
        self._snapshots = RecentValues[RunSnapshot](MAX_SNAPSHOTS, MAX_SNAPSHOT_BYTES)
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def clear(self) -> None:
        """Drop all that it has, since some of that may have been erased."""
        self._snapshots.clear()

    @asynccontextmanager
    async def read(self, target: ServedTarget, id: str) -> AsyncIterator[RunSnapshot]:
        """A run as it is now. No other request advances it before the block ends."""
        async with self._locks.setdefault(id, anyio.Lock(fast_acquire=True)):
            snapshot = await self._current(target, id)
            self._snapshots.keep(target.runner.store, id, snapshot, snapshot.size)
            yield snapshot

    async def _current(self, target: ServedTarget, id: str) -> RunSnapshot:
        store = target.runner.store
        info, cached = await store.info(id), self._snapshots.get(store, id)
        # A deleted run may have had the same id. And a run may have gone on though its info is
        # unchanged, since a clock may be coarse or stand still.
        if (
            cached is not None
            and cached.info.created_at == info.created_at
            and (log := await cached.log.caught_up(store)) is not None
        ):
            cached.advance(info, log)
            return cached
        return RunSnapshot(target, info, await RunLog.read(store, id))


def _size_from(log: RunLog, start: int) -> int:
    """Roughly the memory that the records take from a position on."""
    size = 0
    record: Any
    for raw, record in zip(log.raw[start:], log.records[start:], strict=True):
        size += _RECORD_OVERHEAD_BYTES + _DECODED_SIZE_FACTOR * len(raw)
        if has_blobs(raw):
            size += size_of(record)
        elif "base" in record:  # A delta's value shares most of its parts with its base's.
            value = record["value"]
            fields = value.values() if isinstance(value, dict) else ()
            size += getsizeof(value) + sum(map(getsizeof, fields))
    return size
