"""A store that lasts as long as its process."""

import itertools
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.store import UNFINISHED, Ending, Lease, RunInfo, Status, Store


@dataclass(slots=True, kw_only=True)
class _MemoryRun:
    number: int
    created_as: RunInfo
    updated_at: datetime
    lease: Lease | None
    records: list[bytes]
    status: Status = "running"
    wake_at: datetime | None = None
    inbox_seen: int | None = None
    inbox: list[bytes] = field(default_factory=list)

    def info(self) -> RunInfo:
        return RunInfo(
            checkpoint_id=self.created_as.checkpoint_id,
            target=self.created_as.target,
            status=self.status,
            conversation_id=self.created_as.conversation_id,
            created_at=self.created_as.created_at,
            updated_at=self.updated_at,
            wake_at=self.wake_at,
            cursor=str(self.number),
        )

    def wake_if_unread(self) -> None:
        """Make the run due now, if it waits for an event and has an unread inbox message."""
        unread = self.inbox_seen is not None and len(self.inbox) > self.inbox_seen
        if unread and self.status == "interrupted":
            self.wake_at = min(self.wake_at or self.updated_at, self.updated_at)


class MemoryStore(Store):
    """Keeps runs in this process's memory, until they are deleted or the process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._runs: dict[str, _MemoryRun] = {}
        self._unfinished: dict[str, set[str]] = {}  # Checkpoint ids, by conversation.
        self._conversations: dict[str, list[bytes]] = {}

    def __repr__(self) -> str:
        return "MemoryStore()"

    async def create(
        self, run: RunInfo, records: Sequence[bytes], *, exclusive: bool = False
    ) -> Lease:
        with self._lock:
            if run.checkpoint_id in self._runs:
                raise CheckpointExistsError(run.checkpoint_id)
            if exclusive and run.conversation_id in self._unfinished:
                other = min(self._unfinished[run.conversation_id])
                raise errors.busy_conversation(run.conversation_id, other)
            number = next(self._numbers)
            lease = Lease(run.checkpoint_id, str(number))
            self._runs[run.checkpoint_id] = _MemoryRun(
                number=number,
                created_as=run,
                updated_at=run.updated_at,
                lease=lease,
                records=list(records),
            )
            self._index_unfinished(run, unfinished=True)
            return lease

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        with self._lock:
            run = self._unowned(checkpoint_id)
            before = run.info()
            run.lease = Lease(checkpoint_id, str(next(self._numbers)))
            run.status, run.wake_at = "running", None
            self._index_unfinished(before, unfinished=True)
            return run.lease, before

    async def renew(self, lease: Lease) -> int:
        with self._lock:
            return len(self._owned(lease).inbox)

    async def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None = None
    ) -> None:
        with self._lock:
            run = self._owned(lease)
            length = len(run.records)
            if start > length:
                if ending:
                    run.lease, run.status = None, "crashed"
                raise errors.journal_gap(lease.checkpoint_id, start, length)
            run.records += records[length - start :]
            if ending:
                self._end(run, ending)

    async def read(self, checkpoint_id: str) -> list[bytes]:
        with self._lock:
            return self._run(checkpoint_id).records.copy()

    async def info(self, checkpoint_id: str) -> RunInfo:
        with self._lock:
            return self._run(checkpoint_id).info()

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
        below = None if cursor is None else errors.checked_cursor(cursor)
        with self._lock:
            found = (
                run.info()
                for run in reversed(self._runs.values())
                if (statuses is None or run.status in statuses)
                and (target is None or run.created_as.target == target)
                and (conversation_id is None or run.created_as.conversation_id == conversation_id)
                and (wake_by is None or (run.wake_at is not None and run.wake_at <= wake_by))
                and (updated_before is None or run.updated_at < updated_before)
                and (below is None or run.number < below)
            )
            return list(itertools.islice(found, max(limit, 0)))

    async def post(self, checkpoint_id: str, letter: bytes) -> None:
        with self._lock:
            run = self._run(checkpoint_id)
            run.inbox.append(letter)
            run.wake_if_unread()

    async def inbox(self, checkpoint_id: str) -> list[bytes]:
        with self._lock:
            return self._run(checkpoint_id).inbox.copy()

    async def conversation(self, conversation_id: str) -> list[bytes]:
        with self._lock:
            return list(self._conversations.get(conversation_id, ()))

    async def delete_conversation(self, conversation_id: str) -> None:
        with self._lock:
            self._conversations.pop(conversation_id, None)

    async def delete(self, checkpoint_id: str) -> None:
        with self._lock:
            self._index_unfinished(self._unowned(checkpoint_id).created_as, unfinished=False)
            del self._runs[checkpoint_id]

    def _run(self, checkpoint_id: str) -> _MemoryRun:
        run = self._runs.get(checkpoint_id)
        if run is None:
            raise CheckpointNotFoundError(checkpoint_id)
        return run

    def _unowned(self, checkpoint_id: str) -> _MemoryRun:
        run = self._run(checkpoint_id)
        if run.lease:
            raise errors.still_running(checkpoint_id)
        return run

    def _owned(self, lease: Lease) -> _MemoryRun:
        run = self._runs.get(lease.checkpoint_id)
        if run is None or run.lease is None or run.lease.token != lease.token:
            raise errors.void_lease(lease.checkpoint_id)
        return run

    def _end(self, run: _MemoryRun, ending: Ending) -> None:
        run.lease = None
        run.status = "crashed" if ending.status == "running" else ending.status
        run.updated_at, run.wake_at, run.inbox_seen = ending.at, ending.wake_at, ending.inbox_seen
        run.wake_if_unread()
        self._index_unfinished(run.created_as, unfinished=run.status in UNFINISHED)
        conversation_id = run.created_as.conversation_id
        if conversation_id is not None and ending.conversation_entry is not None:
            self._conversations.setdefault(conversation_id, []).append(ending.conversation_entry)

    def _index_unfinished(self, run: RunInfo, *, unfinished: bool) -> None:
        """Update `_unfinished`, which lets an exclusive `create` avoid scanning every run."""
        if run.conversation_id is None:
            return
        ids = self._unfinished.setdefault(run.conversation_id, set())
        if unfinished:
            ids.add(run.checkpoint_id)
        else:
            ids.discard(run.checkpoint_id)
        if not ids:
            del self._unfinished[run.conversation_id]
