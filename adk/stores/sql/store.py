"""The async methods of a SQL store. Each hands a job to a connection's thread."""

import itertools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol, TypeVar, Unpack

from adk.stores import errors
from adk.stores.cursors import parse_timed_cursor
from adk.stores.sql import conversations, items
from adk.stores.sql.job import Job
from adk.stores.sql.run_query import RunQuery, checked_limit
from adk.stores.sql.statements import Statements
from adk.stores.store import (
    Blobs,
    ConversationInfo,
    Ending,
    Item,
    Lease,
    Order,
    RunFilter,
    RunInfo,
    Store,
)

T = TypeVar("T")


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
        self,
        run: RunInfo,
        records: Sequence[bytes],
        *,
        exclusive: bool = False,
        blobs: Blobs | None = None,
    ) -> Lease:
        errors.check_storable(
            run.target, run.conversation_id, run.user, run.origin_id, run.origin_conversation_id
        )
        errors.check_labels(run.labels)
        lease, records, held = _new_lease(run.checkpoint_id), tuple(records), dict(blobs or ())
        exclusive = exclusive and run.conversation_id is not None
        await self._acquire(lease, lambda sql: sql.create(lease, run, records, exclusive, held))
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
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        # Copies, since the job may outlive a cancelled caller, who reuses its own.
        records, held = tuple(records), dict(blobs) if blobs else {}
        job: Job[Statements, None] = Job(
            lambda sql: sql.append(lease, start, records, ending, held),
            lease.checkpoint_id,
            writes=True,
            lease_to_release=lease if ending else None,
            ends_lease=ending is not None,
        )
        await self._run(job)

    async def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        records, held = tuple(records), dict(blobs)
        await self._write(
            lease.checkpoint_id, lambda sql: sql.replace(lease, start, records, inbox_start, held)
        )

    async def post(self, checkpoint_id: str, letter: bytes, blobs: Blobs | None = None) -> None:
        held = dict(blobs or ())
        await self._write(checkpoint_id, lambda sql: sql.post(checkpoint_id, letter, held))

    async def set_labels(self, checkpoint_id: str, labels: Mapping[str, str]) -> None:
        errors.check_labels(labels := dict(labels))
        await self._write(checkpoint_id, lambda sql: sql.set_labels(checkpoint_id, labels))

    async def read(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        return await self._read(
            checkpoint_id, lambda sql: sql.read("records", checkpoint_id, start)
        )

    async def inbox(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        return await self._read(
            checkpoint_id, lambda sql: sql.read("letters", checkpoint_id, start)
        )

    async def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        errors.check_storable(*(digests := set(digests)))
        return await self._read(None, lambda sql: sql.blobs(digests))

    async def info(self, checkpoint_id: str) -> RunInfo:
        return await self._read(checkpoint_id, lambda sql: sql.info(checkpoint_id))

    async def find(
        self,
        *,
        order: Order = "newest",
        cursor: str | None = None,
        limit: int = 100,
        **filters: Unpack[RunFilter],
    ) -> list[RunInfo]:
        errors.check_filter_names(filters)
        query = RunQuery(filters, order, cursor, limit)
        return await self._read(None, lambda sql: sql.find(query))

    async def usage(
        self, *, by_label: str | None = None, **filters: Unpack[RunFilter]
    ) -> dict[str | None, dict[str, int]]:
        errors.check_filter_names(filters)
        errors.check_storable(by_label)
        query = RunQuery(filters)
        return await self._read(None, lambda sql: sql.usage(query, by_label))

    async def conversation(self, conversation_id: str, start: int = 0) -> list[bytes]:
        return await self._read(
            conversation_id, lambda sql: conversations.read(sql, conversation_id, start)
        )

    async def conversations(
        self,
        *,
        conversation_id: str | None = None,
        id_contains: str | None = None,
        user: str | None = None,
        target: str | Collection[str] | None = None,
        updated_since: datetime | None = None,
        updated_before: datetime | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> list[ConversationInfo]:
        errors.check_storable(user, id_contains)
        cursor_time, cursor_id = (None, None) if cursor is None else parse_timed_cursor(cursor)
        return await self._read(
            conversation_id,
            lambda sql: conversations.find(
                sql,
                checked_limit(limit),
                target,
                conversation_id=conversation_id,
                id_contains=id_contains,
                user=user,
                updated_since=updated_since,
                updated_before=updated_before,
                cursor_time=cursor_time,
                cursor_id=cursor_id,
            ),
        )

    async def add_entry(self, conversation_id: str, index: int, entry: bytes, at: datetime) -> None:
        await self._write(
            conversation_id,
            lambda sql: conversations.add_entry(sql, conversation_id, index, entry, at),
        )

    async def put_item(self, item: Item, lease: Lease | None = None) -> None:
        errors.check_keys(item.namespace, item.key)
        errors.check_storable(item.user, item.checkpoint_id, item.conversation_id)
        await self._write(item.namespace, lambda sql: items.put(sql, item, lease))

    async def get_item(self, namespace: str, key: str, *, now: datetime) -> Item | None:
        errors.check_keys(namespace, key)
        return await self._read(namespace, lambda sql: items.get(sql, namespace, key, now))

    async def items(
        self, namespace: str, *, now: datetime, after: str | None = None, limit: int = 100
    ) -> list[Item]:
        errors.check_keys(namespace, after or "")
        return await self._read(
            namespace, lambda sql: items.page(sql, namespace, now, after, checked_limit(limit))
        )

    async def delete_item(self, namespace: str, key: str) -> bool:
        errors.check_keys(namespace, key)
        return await self._write(namespace, lambda sql: items.delete(sql, namespace, key))

    async def delete_expired_items(self, now: datetime) -> None:
        await self._write(None, lambda sql: items.delete_expired(sql, now))

    async def delete(self, checkpoint_id: str, *, if_unchanged: RunInfo | None = None) -> None:
        await self._write(checkpoint_id, lambda sql: sql.delete(checkpoint_id, if_unchanged))

    async def delete_conversation(
        self, conversation_id: str, *, if_unchanged: ConversationInfo | None = None
    ) -> None:
        await self._write(
            conversation_id, lambda sql: conversations.delete(sql, conversation_id, if_unchanged)
        )

    async def delete_user(self, user: str) -> None:
        await self._write(user, lambda sql: conversations.delete_user(sql, user))

    async def _run(self, job: Job[Statements, T]) -> T:
        errors.check_storable(job.key)
        return await self._jobs.run(job)

    async def _read(self, key: str | None, work: Callable[[Statements], T]) -> T:
        return await self._run(Job(work, key))

    async def _write(self, key: str | None, work: Callable[[Statements], T]) -> T:
        return await self._run(Job(work, key, writes=True))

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
