"""The async half of a SQL store: it turns each call into a job for a session's thread."""

import itertools
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import TypeVar

from adk.stores import refusals
from adk.stores.sql.job import Job
from adk.stores.sql.lane import Lane
from adk.stores.sql.query import Query
from adk.stores.sql.session import Session
from adk.stores.store import Ending, Lease, RunInfo, Status, Store

T = TypeVar("T")


class SQLStore(Store):
    """What `SQLiteStore` and `PostgresStore` have in common."""

    @abstractmethod
    def _lane(self, key: str | None, job: Job[T]) -> Lane:
        """Return the lane for a job. Writes to one run must share one, to stay in order."""

    async def _do(self, key: str | None, job: Job[T]) -> T:
        refusals.check_names(key)
        return await self._lane(key, job).do(job)

    async def _take(self, lease: Lease, work: Callable[[Session], T]) -> T:
        """Do a write that makes a lease, and take it back if the caller leaves without it."""
        refusals.check_names(lease.checkpoint_id)
        job = Job(work, writes=True, stakes=lease)
        try:
            return await self._do(lease.checkpoint_id, job)
        except BaseException:
            if job.error is None:
                undo = Job(
                    lambda session: session.undo(lease), writes=True, stakes=lease, ends=True
                )
                self._lane(lease.checkpoint_id, undo).submit(undo)
            raise

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        refusals.check_names(run.target, run.conversation_id)
        lease, records = _new_lease(run.checkpoint_id), tuple(records)
        exclusive = exclusive and run.conversation_id is not None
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
        job = Job(
            lambda session: session.append(lease, start, records, ending),
            writes=True,
            stakes=lease if ending else None,
            ends=ending is not None,
        )
        await self._do(lease.checkpoint_id, job)

    async def read(self, checkpoint_id: str) -> list[bytes]:
        job = Job(lambda session: session.items("records", checkpoint_id))
        return await self._do(checkpoint_id, job)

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
        refusals.check_names(target, conversation_id)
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
        job = Job(lambda session: session.items("letters", checkpoint_id))
        return await self._do(checkpoint_id, job)

    async def conversation(self, conversation_id: str) -> list[bytes]:
        job = Job(lambda session: session.conversation(conversation_id))
        return await self._do(conversation_id, job)

    async def delete_conversation(self, conversation_id: str) -> None:
        job = Job(lambda session: session.delete_conversation(conversation_id), writes=True)
        await self._do(conversation_id, job)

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
