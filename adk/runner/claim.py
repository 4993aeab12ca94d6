"""Owning a run, and giving it up again."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Unpack

import anyio

from adk.errors import RunConflictError
from adk.stores.store import Ending, Lease, RunInfo, Status, Store
from graphflow.base.clock import from_millis
from graphflow.errors import StoreError
from graphflow.journal.framing import encode
from graphflow.journal.log import RunLog
from graphflow.journal.records import EndFields
from graphflow.journal.writer import Journal


class Claim:
    """A lease on a run, and the run as it was found."""

    ended: Status | None = None
    """How the run was left, once that is stored."""
    _adopted = False

    def __init__(self, store: Store, lease: Lease, before: RunInfo, stored: RunLog) -> None:
        self.store, self.lease, self.before, self.stored = store, lease, before, stored
        self.journal = Journal(stored, partial(store.append, lease))

    async def reload(self) -> None:
        """Read the run again, with all that has been committed under this lease."""
        self.stored = await RunLog.read(self.store, self.lease.checkpoint_id)
        self.journal = Journal(self.stored, partial(self.store.append, self.lease))

    async def adopt(self) -> None:
        """Count this try at a crashed run beforehand, since a process that dies leaves no word."""
        self.journal.append({"type": "adopted", "count": self.stored.adoptions + 1})
        await self.journal.commit()
        self._adopted = True

    async def end(
        self,
        status: Status,
        at: int,
        *,
        wake_at: int | None = None,
        entry: bytes | None = None,
        **fields: Unpack[EndFields],
    ) -> None:
        """Commit all that is pending and an "end" record, and give the run up."""
        journal = self.journal
        if self.stored.end and "usage" in self.stored.end:
            fields.setdefault("usage", self.stored.end["usage"])
        journal.append({"type": "end", "status": status, "at": at, **fields})
        ending = Ending(
            status=status,
            at=from_millis(at),
            wake_at=None if wake_at is None else from_millis(wake_at),
            inbox_seen=fields.get("letters"),
            conversation_entry=entry if self.before.conversation_id else None,
        )
        with anyio.CancelScope(shield=True):
            await self.store.append(self.lease, journal.committed, journal.pending, ending)
        self.ended = ending.status

    async def undo(self) -> None:
        """Give the run up as it was found."""
        start = self.journal.committed
        # This owner has not died, so its adoption must not count against the run.
        records = [encode({"type": "adopted", "count": 0}, start)] if self._adopted else []
        letters = self.stored.inbox_offset if self.stored.end else None
        await _put_back(self.store, self.lease, self.before, letters, start, records)

    async def abandon(self) -> None:
        """Give the run up as if this process had died."""
        await _put_back(self.store, self.lease, replace(self.before, status="crashed"))


@asynccontextmanager
async def creating(
    store: Store, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
) -> AsyncIterator[Claim]:
    """Add a run and own it. If the block fails, the run is left as cancelled."""
    stored = RunLog(run.checkpoint_id, records)
    with anyio.CancelScope(shield=True):  # A lease that nobody learns of would block the run.
        lease = await store.create(run, records, exclusive=exclusive)
    claim = Claim(store, lease, replace(run, status="cancelled"), stored)
    try:
        yield claim
    except BaseException:
        await claim.undo()
        raise


@asynccontextmanager
async def claiming(store: Store, checkpoint_id: str) -> AsyncIterator[Claim]:
    """Own a run. If the block fails, the run is put back as it was; if not, it is still owned."""
    with anyio.CancelScope(shield=True):
        lease, before = await store.claim(checkpoint_id)
    claim = None
    try:
        claim = Claim(store, lease, before, await RunLog.read(store, checkpoint_id))
        yield claim
    except BaseException:
        await (claim.undo() if claim else _put_back(store, lease, before))
        raise


async def _put_back(
    store: Store,
    lease: Lease,
    before: RunInfo,
    letters: int | None = None,
    start: int = 0,
    records: Sequence[bytes] = (),
) -> None:
    ending = Ending(
        status=before.status, at=before.updated_at, wake_at=before.wake_at, inbox_seen=letters
    )
    with anyio.CancelScope(shield=True), suppress(StoreError, RunConflictError):
        await store.append(lease, start, records, ending)
