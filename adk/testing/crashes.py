"""Simulating a crash at a chosen write, without killing the test's process."""

from collections.abc import Sequence
from functools import partial

import anyio

from adk.stores.memory import MemoryStore
from adk.stores.store import Blobs, Ending, Lease, RunInfo, Store
from adk.stores.wrapper import StoreWrapper
from graphflow.errors import DefinitionError, StoreError
from graphflow.journal.address import ends_with
from graphflow.journal.framing import parse

CrashPoint = str | int
"""A step's address or its last parts, such as its name; or the number of a write, from 1."""


class SimulatedCrash(StoreError):
    """A CrashingStore has stopped a run. No code inside the run can catch it."""


class CrashingStore(StoreWrapper):
    """Wraps a store, and at one chosen write leaves a run as if its process had died.

    With `before="charge"`, that step has done its work but its result is lost. With `after=`, the
    result is the last thing stored. The Runner raises SimulatedCrash, and the run can be resumed.
    """

    def __init__(
        self,
        store: Store | None = None,
        *,
        before: CrashPoint | None = None,
        after: CrashPoint | None = None,
    ) -> None:
        if (before is None) == (after is None):
            raise DefinitionError("Give a CrashingStore either before= or after=.")
        self._store = store = MemoryStore() if store is None else store
        self._crash_point, self._after_write = (before, False) if after is None else (after, True)
        self._writes = 0
        self._dead_lease: Lease | None = None
        self.crashed = False
        """Whether the crash has happened."""
        super().__init__(store)

    async def create(
        self,
        run: RunInfo,
        records: Sequence[bytes],
        *,
        exclusive: bool = False,
        blobs: Blobs | None = None,
    ) -> Lease:
        """As in `Store`."""
        create = partial(self._store.create, run, records, exclusive=exclusive, blobs=blobs)
        if not self._reaches_crash_point(records):
            return await create()
        if self._after_write:
            await self._release_as_crashed(await create())
        raise self._error()

    async def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        """As in `Store`."""
        if lease == self._dead_lease:
            raise self._error()
        if not self._reaches_crash_point(records):
            return await self._store.append(lease, start, records, ending, blobs)
        self._dead_lease = lease
        if self._after_write and ending is not None:
            await self._store.append(lease, start, records, ending, blobs)
        elif self._after_write:
            await self._release_as_crashed(lease, start, records, blobs)
        else:
            await self._release_as_crashed(lease, start)
        raise self._error()

    async def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        """As in `Store`."""
        if lease == self._dead_lease:
            raise self._error()
        crashes = self._reaches_crash_point(records)
        if not crashes or self._after_write:
            await self._store.replace(lease, start, records, inbox_start, blobs)
        if crashes:
            self._dead_lease = lease
            await self._release_as_crashed(lease, start)
            raise self._error()

    def _reaches_crash_point(self, records: Sequence[bytes]) -> bool:
        if self.crashed or not records:
            return False
        self._writes += 1
        decoded = map(parse, records)
        self.crashed = self._writes == self._crash_point or any(
            record["type"] in ("done", "failed") and ends_with(record["address"], self._crash_point)
            for record in decoded
            if isinstance(self._crash_point, str)
        )
        return self.crashed

    async def _release_as_crashed(
        self,
        lease: Lease,
        start: int = 0,
        records: Sequence[bytes] = (),
        blobs: Blobs | None = None,
    ) -> None:
        with anyio.CancelScope(shield=True):
            ending = Ending(
                status="crashed", at=(await self._store.info(lease.checkpoint_id)).updated_at
            )
            await self._store.append(lease, start, records, ending, blobs)

    def _error(self) -> SimulatedCrash:
        side = "after" if self._after_write else "before"
        return SimulatedCrash(
            f"The run was cut off {side} {self._crash_point!r} was stored. Resume it."
        )
