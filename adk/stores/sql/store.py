"""The async methods of a SQL store. Each hands a job to a connection's thread."""

import itertools
import os
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeVar

from adk.stores import errors
from adk.stores.sql.job import Job
from adk.stores.sql.statements import RunQuery, Statements
from adk.stores.store import Ending, Lease, RunInfo, Status, Store

T = TypeVar("T")

_MAX_SQL_INTEGER = 2**63 - 1


class JobQueue(Protocol):
    """Where a store sends its jobs: a `ConnectionPool`, or a `PostgresDatabase`."""

    async def run(self, job: Job[Statements, T]) -> T:
        """Submit a job, and return its result or raise its error."""

    def submit(self, job: Job[Statements, Any]) -> None:
        """Submit a job without waiting for it."""


class SQLStore(Store):
    """What `SQLiteStore` and `PostgresStore` have in common."""

    def __init__(self, jobs: JobQueue) -> None:
        self._jobs = jobs

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        errors.check_storable(run.target, run.conversation_id)
        lease, records = _new_lease(run.checkpoint_id), tuple(records)
        exclusive = exclusive and run.conversation_id is not None
        await self._acquire(lease, lambda sql: sql.create(lease, run, records, exclusive))
        return lease

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        lease = _new_lease(checkpoint_id)
        return lease, await self._acquire(lease, lambda sql: sql.claim(lease))

    async def renew(self, lease: Lease) -> int:
        inbox_sizes: dict[str, int] = await self._run(
            Job(lambda sql: sql.renew([lease]), lease.checkpoint_id, lease_to_renew=lease)
        )
        if lease.token not in inbox_sizes:
            raise errors.void_lease(lease.checkpoint_id)
        return inbox_sizes[lease.token]

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        records = tuple(records)  # The job may outlive a cancelled caller, who reuses the list.
        job: Job[Statements, None] = Job(
            lambda sql: sql.append(lease, start, records, ending),
            lease.checkpoint_id,
            writes=True,
            lease_to_release=lease if ending else None,
            ends_lease=ending is not None,
        )
        await self._run(job)

    async def read(self, checkpoint_id: str) -> list[bytes]:
        return await self._run(Job(lambda sql: sql.items("records", checkpoint_id), checkpoint_id))

    async def info(self, checkpoint_id: str) -> RunInfo:
        return await self._run(Job(lambda sql: sql.info(checkpoint_id), checkpoint_id))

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
        errors.check_storable(target, conversation_id)
        query = RunQuery(
            statuses=None if statuses is None else frozenset(statuses),
            target=target,
            conversation_id=conversation_id,
            wake_by=wake_by,
            updated_before=updated_before,
            id_below=None if cursor is None else errors.checked_cursor(cursor),
            limit=min(max(limit, 0), _MAX_SQL_INTEGER),
        )
        return await self._run(Job(lambda sql: sql.find(query)))

    async def post(self, checkpoint_id: str, letter: bytes) -> None:
        await self._write(checkpoint_id, lambda sql: sql.post(checkpoint_id, letter))

    async def inbox(self, checkpoint_id: str) -> list[bytes]:
        return await self._run(Job(lambda sql: sql.items("letters", checkpoint_id), checkpoint_id))

    async def conversation(self, conversation_id: str) -> list[bytes]:
        return await self._run(Job(lambda sql: sql.conversation(conversation_id), conversation_id))

    async def delete_conversation(self, conversation_id: str) -> None:
        await self._write(conversation_id, lambda sql: sql.delete_conversation(conversation_id))

    async def delete(self, checkpoint_id: str) -> None:
        await self._write(checkpoint_id, lambda sql: sql.delete(checkpoint_id))

    async def _run(self, job: Job[Statements, T]) -> T:
        errors.check_storable(job.key)
        return await self._jobs.run(job)

    async def _write(self, key: str, work: Callable[[Statements], None]) -> None:
        await self._run(Job(work, key, writes=True))

    async def _acquire(self, lease: Lease, work: Callable[[Statements], T]) -> T:
        """Run a write that makes a lease, and undo it if the caller never receives the lease.

        The job runs even if its caller is cancelled or times out. Nobody would then use or
        release the lease, and the run would look owned. The undo has the same key as the job,
        so it runs after the job and before any later call for that run.
        """
        key = lease.checkpoint_id
        errors.check_storable(key)
        job = Job(work, key, writes=True, lease_to_release=lease)
        try:
            return await self._jobs.run(job)
        except BaseException:
            if job.error is None:
                undo: Job[Statements, None] = Job(
                    lambda sql: sql.undo(lease),
                    key,
                    writes=True,
                    lease_to_release=lease,
                    ends_lease=True,
                )
                self._jobs.submit(undo)
            raise


def _new_lease(checkpoint_id: str) -> Lease:
    return Lease(checkpoint_id, str(next(_tokens)))


def _seed_tokens() -> None:
    """Start this process's tokens at a random 62-bit number, so that no two processes share one.

    They count up because a SQLite owner locks the byte at its token's offset, and the kernel
    merges adjacent locks, which keeps its list of locks short.
    """
    global _tokens
    _tokens = itertools.count(int.from_bytes(os.urandom(8)) >> 2)


_tokens: "itertools.count[int]"
_seed_tokens()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_seed_tokens)
