"""The async half of a SQL store: it turns each call into a job for a session's thread."""

import itertools
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.stores import refusals
from adk.stores.lane import Lane
from adk.stores.query import Query
from adk.stores.session import Job, Session
from adk.stores.store import Ending, Lease, RunInfo, Status, Store

T = TypeVar("T")


class SQLStore(Store):
    """What `SQLiteStore` and `PostgresStore` have in common."""

    @abstractmethod
    def _lane(self, key: str | None, job: Job[T]) -> Lane:
        """Return the lane for a job. Writes to one run must share one, to stay in order."""

    async def _do(self, key: str | None, job: Job[T]) -> T:
        return await self._lane(key, job).do(job)

    async def _take(self, lease: Lease, work: Callable[[Session], T]) -> T:
        """Do a write that makes a lease, and take it back if the caller will never have it."""
        try:
            return await self._do(lease.checkpoint_id, Job(work, writes=True))
        except (CheckpointExistsError, CheckpointNotFoundError, RunConflictError):
            raise
        except BaseException:
            undo = Job(lambda session: session.undo(lease), writes=True, gives_up=lease)
            self._lane(lease.checkpoint_id, undo).submit(undo)
            raise

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        lease, records = _new_lease(run.checkpoint_id), tuple(records)
        await self._take(lease, lambda session: session.create(lease, run, records, exclusive))
        return lease

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        lease = _new_lease(checkpoint_id)
        return lease, await self._take(lease, lambda session: session.claim(lease))

    async def renew(self, lease: Lease) -> int:
        job = Job(lambda session: session.renew([lease]), renews=lease)
        letters = await self._do(lease.checkpoint_id, job)
        if lease.token not in letters:
            raise refusals.void_lease(lease.checkpoint_id)
        return letters[lease.token]

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        records = tuple(records)  # the job may outlive a cancelled caller, who reuses the list
        if ending and ending.status == "running":
            ending = replace(ending, status="crashed")
        job = Job(
            lambda session: session.append(lease, start, records, ending),
            writes=True,
            gives_up=lease if ending else None,
        )
        await self._do(lease.checkpoint_id, job)

    async def read(self, checkpoint_id: str) -> list[bytes]:
        return await self._do(checkpoint_id, Job(lambda session: session.read(checkpoint_id)))

    async def info(self, checkpoint_id: str) -> RunInfo:
        return await self._do(checkpoint_id, Job(lambda session: session.info(checkpoint_id)))

    async def find(
        self,
        *,
        statuses: Collection[Status] | None = None,
        target: str | None = None,
        conversation_id: str | None = None,
        wake_by: datetime | None = None,
        updated_before: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> list[RunInfo]:
        query = Query(
            statuses=None if statuses is None else frozenset(statuses),
            target=target,
            conversation_id=conversation_id,
            wake_by=wake_by,
            updated_before=updated_before,
            below=None if cursor is None else refusals.read_cursor(cursor),
            limit=min(max(limit, 0), 2**63 - 1),
        )
        return await self._do(None, Job(lambda session: session.find(query)))

    async def post(self, checkpoint_id: str, letter: bytes) -> None:
        job = Job(lambda session: session.post(checkpoint_id, letter), writes=True)
        await self._do(checkpoint_id, job)

    async def inbox(self, checkpoint_id: str) -> list[bytes]:
        return await self._do(checkpoint_id, Job(lambda session: session.inbox(checkpoint_id)))

    async def conversation(self, conversation_id: str) -> list[bytes]:
        job = Job(lambda session: session.conversation(conversation_id))
        return await self._do(conversation_id, job)

    async def delete(self, checkpoint_id: str) -> None:
        job = Job(lambda session: session.delete(checkpoint_id), writes=True)
        await self._do(checkpoint_id, job)


def _new_lease(checkpoint_id: str) -> Lease:
    return Lease(checkpoint_id, str(next(_tokens)))


def _seed_tokens() -> None:
    """Count up from a random 62-bit number, anew in each process.

    SQLite's owners lock the byte at their token, and the kernel keeps adjacent locks as one.
    """
    global _tokens
    _tokens = itertools.count(int.from_bytes(os.urandom(8)) >> 2)


_tokens: "itertools.count[int]"
_seed_tokens()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seed_tokens)
