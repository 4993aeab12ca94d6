"""A crash at a chosen moment, without killing the test's process."""

from collections.abc import Sequence
from functools import partial

import anyio

from adk.stores.memory import MemoryStore
from adk.stores.store import Ending, Lease, RunInfo, Store
from graphflow.errors import DefinitionError, StoreError
from graphflow.journal.framing import decode

Moment = str | int
"""A step, by its address or the end of it, or else the number of a write, counted from 1."""


class SimulatedCrash(StoreError):
    """A CrashingStore has cut a run off. No code inside the run can catch it."""


class CrashingStore:
    """Wraps a store, and once leaves a run as if its process had died.

    With `before="charge"`, that step has done its work but its result is lost. With `after=`, the
    result is the last thing stored. The Runner raises SimulatedCrash, and the run can be resumed.
    """

    def __init__(
        self,
        store: Store | None = None,
        *,
        before: Moment | None = None,
        after: Moment | None = None,
    ) -> None:
        if (before is None) == (after is None):
            raise DefinitionError("Give a CrashingStore either before= or after=.")
        self._store = store = MemoryStore() if store is None else store
        self._moment, self._stores_it = (before, False) if after is None else (after, True)
        self._writes = 0
        self._dead: Lease | None = None
        self.crashed = False
        """Whether the moment has come."""
        self.claim, self.renew, self.delete = store.claim, store.renew, store.delete
        self.delete_conversation = store.delete_conversation
        self.read, self.info, self.find = store.read, store.info, store.find
        self.post, self.inbox, self.conversation = store.post, store.inbox, store.conversation

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        """As in `Store`."""
        create = partial(self._store.create, run, records, exclusive=exclusive)
        if not self._is_the_moment(0, records):
            return await create()
        if self._stores_it:
            await self._abandon(await create())
        raise self._crash()

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        """As in `Store`."""
        if lease == self._dead:
            raise self._crash()
        if not self._is_the_moment(start, records):
            return await self._store.append(lease, start, records, ending)
        self._dead = lease
        if self._stores_it and ending is not None:
            await self._store.append(lease, start, records, ending)
        else:
            await self._abandon(lease, start, records if self._stores_it else ())
        raise self._crash()

    def _is_the_moment(self, start: int, records: Sequence[bytes]) -> bool:
        if self.crashed or not records:
            return False
        self._writes += 1
        decoded = (decode(each, at, where="A record") for at, each in enumerate(records, start))
        self.crashed = self._writes == self._moment or any(
            each["type"] in ("done", "failed")
            and f"/{each['address']}".endswith(f"/{self._moment}")
            for each in decoded
            if isinstance(self._moment, str)
        )
        return self.crashed

    async def _abandon(self, lease: Lease, start: int = 0, records: Sequence[bytes] = ()) -> None:
        with anyio.CancelScope(shield=True):
            ending = Ending(status="crashed", at=(await self.info(lease.checkpoint_id)).updated_at)
            await self._store.append(lease, start, records, ending)

    def _crash(self) -> SimulatedCrash:
        side = "after" if self._stores_it else "before"
        return SimulatedCrash(f"The run was cut off {side} {self._moment!r} was stored. Resume it.")
