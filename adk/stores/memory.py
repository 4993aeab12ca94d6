"""A store that lasts as long as its process."""

import heapq
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Unpack

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.cursors import parse_timed_cursor, timed_cursor
from adk.stores.memory_runs import MemoryRun, RunTable
from adk.stores.store import (
    Blobs,
    ConversationInfo,
    Ending,
    Item,
    Lease,
    Order,
    RunFilter,
    RunInfo,
    Status,
    Store,
    target_names,
)

_Holder = tuple[Literal["run", "conversation", "user"], str]
"""What a blob or an item is deleted with."""


@dataclass(slots=True, kw_only=True)
class _Conversation:
    id: str
    number: int
    user: str | None
    created_at: datetime
    updated_at: datetime
    targets: set[str] = field(default_factory=set)
    entries: list[bytes] = field(default_factory=list)

    def sort_key(self) -> tuple[datetime, int]:
        return self.updated_at, self.number

    def info(self) -> ConversationInfo:
        return ConversationInfo(
            conversation_id=self.id,
            user=self.user,
            targets=frozenset(self.targets),
            length=len(self.entries),
            created_at=self.created_at,
            updated_at=self.updated_at,
            cursor=timed_cursor(*self.sort_key()),
        )


class _BlobTable:
    def __init__(self) -> None:
        self.data: dict[str, bytes] = {}
        self._held: dict[_Holder, set[str]] = {}
        self._holders = Counter[str]()

    def add(self, holder: _Holder, blobs: Blobs) -> None:
        for digest, data in blobs.items():
            self.data.setdefault(digest, data)
        self.hold(holder, blobs)

    def hold(self, holder: _Holder, digests: Iterable[str]) -> None:
        for digest in digests:
            if digest not in (held := self._held.setdefault(holder, set())):
                held.add(digest)
                self._holders[digest] += 1

    def release(self, holder: _Holder) -> None:
        for digest in self._held.pop(holder, ()):
            self._holders[digest] -= 1
            if not self._holders[digest]:
                del self._holders[digest], self.data[digest]


class _ItemTable:
    def __init__(self) -> None:
        self.namespaces: dict[str, dict[str, Item]] = {}
        self._held: dict[_Holder, set[tuple[str, str]]] = {}

    def put(self, item: Item) -> None:
        self.remove(item.namespace, item.key)
        self.namespaces.setdefault(item.namespace, {})[item.key] = item
        for holder in _holders_of(item):
            self._held.setdefault(holder, set()).add((item.namespace, item.key))

    def remove(self, namespace: str, key: str) -> bool:
        if (item := self.namespaces.get(namespace, {}).pop(key, None)) is None:
            return False
        if not self.namespaces[namespace]:
            del self.namespaces[namespace]
        for holder in _holders_of(item):
            self._held[holder].remove((namespace, key))
            if not self._held[holder]:
                del self._held[holder]
        return True

    def release(self, holder: _Holder) -> None:
        for namespace, key in list(self._held.get(holder, ())):
            self.remove(namespace, key)


class MemoryStore(Store):
    """Keeps runs in this process's memory, until they are deleted or the process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._runs: dict[str, MemoryRun] = {}
        self._table = RunTable()
        self._conversations: dict[str, _Conversation] = {}
        self._blobs, self._items = _BlobTable(), _ItemTable()

    def __repr__(self) -> str:
        return "MemoryStore()"

    async def create(
        self,
        run: RunInfo,
        records: Sequence[bytes],
        *,
        exclusive: bool = False,
        blobs: Blobs | None = None,
    ) -> Lease:
        with self._lock:
            if run.checkpoint_id in self._runs:
                raise CheckpointExistsError(run.checkpoint_id)
            id = run.conversation_id
            if exclusive and id is not None and (other := self._table.unfinished_in(id)):
                raise errors.busy_conversation(id, other.created_as.checkpoint_id)
            number = next(self._numbers)
            lease = Lease(run.checkpoint_id, str(number))
            added = self._runs[run.checkpoint_id] = MemoryRun(
                number=number,
                created_as=run,
                updated_at=run.updated_at,
                lease=lease,
                records=list(records),
                labels=dict(run.labels),
            )
            self._table.add(added)
            if run.conversation_id is not None:
                self._join(run.conversation_id, run)
            if blobs:
                self._blobs.add(("run", run.checkpoint_id), blobs)
            return lease

    async def claim(self, checkpoint_id: str) -> tuple[Lease, RunInfo]:
        with self._lock:
            run = self._unowned(checkpoint_id)
            before = run.info()
            run.lease = Lease(checkpoint_id, str(next(self._numbers)))
            self._table.set_status(run, "running", None)
            return run.lease, before

    async def renew(self, lease: Lease) -> int:
        with self._lock:
            return self._owned(lease).inbox_length

    async def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        with self._lock:
            run = self._owned(lease)
            length = run.dropped_records + len(run.records)
            if start > length:
                if ending:
                    run.lease = None
                    self._table.set_status(run, "crashed", None)
                raise errors.journal_gap(lease.checkpoint_id, start, length)
            run.records += records[length - start :]
            if blobs:
                self._blobs.add(("run", lease.checkpoint_id), blobs)
            if ending:
                self._end(run, ending)

    async def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        with self._lock:
            run = self._owned(lease)
            length = run.dropped_records + len(run.records)
            if start > length:
                raise errors.journal_gap(lease.checkpoint_id, start, length)
            run.records += records[length - start :]
            del run.records[: start - run.dropped_records]
            del run.inbox[: inbox_start - run.dropped_messages]
            run.dropped_records, run.dropped_messages = start, inbox_start
            if not run.inbox:
                self._blobs.release(("run", lease.checkpoint_id))
            self._blobs.add(("run", lease.checkpoint_id), blobs)

    async def post(self, checkpoint_id: str, letter: bytes, blobs: Blobs | None = None) -> None:
        with self._lock:
            run = self._run(checkpoint_id)
            run.inbox.append(letter)
            if blobs:
                self._blobs.add(("run", checkpoint_id), blobs)
            self._set_status(run, run.status, run.wake_at)

    async def set_labels(self, checkpoint_id: str, labels: Mapping[str, str]) -> None:
        with self._lock:
            run = self._run(checkpoint_id)
            for name, value in labels.items():
                self._table.set_label(run, name, value)

    async def read(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        with self._lock:
            run = self._run(checkpoint_id)
            return run.records[max(start - run.dropped_records, 0) :]

    async def inbox(self, checkpoint_id: str, start: int = 0) -> list[bytes]:
        with self._lock:
            run = self._run(checkpoint_id)
            return run.inbox[max(start - run.dropped_messages, 0) :]

    async def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        with self._lock:
            stored = self._blobs.data
            return {digest: stored[digest] for digest in digests if digest in stored}

    async def info(self, checkpoint_id: str) -> RunInfo:
        with self._lock:
            return self._run(checkpoint_id).info()

    async def find(
        self,
        *,
        order: Order = "newest",
        cursor: str | None = None,
        limit: int = 100,
        **filters: Unpack[RunFilter],
    ) -> list[RunInfo]:
        errors.check_filter_names(filters)
        errors.check_storable(filters.get("id_contains"))
        with self._lock:
            page = itertools.islice(self._table.find(filters, order, cursor), max(limit, 0))
            return [
                run.info(timed_cursor(run.wake_at, run.number))
                if order == "due" and run.wake_at
                else run.info()
                for run in page
            ]

    async def usage(
        self, *, by_label: str | None = None, **filters: Unpack[RunFilter]
    ) -> dict[str | None, dict[str, int]]:
        errors.check_filter_names(filters)
        sums: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        with self._lock:
            for run in self._table.find(filters):
                if run.usage:
                    group = run.created_as.user if by_label is None else run.labels.get(by_label)
                    sums[group].update(run.usage)
        return {group: dict(counters) for group, counters in sums.items()}

    async def conversation(self, conversation_id: str, start: int = 0) -> list[bytes]:
        with self._lock:
            found = self._conversations.get(conversation_id)
            return found.entries[start:] if found else []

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
        below = None if cursor is None else parse_timed_cursor(cursor)
        with self._lock:
            ids = self._conversations if conversation_id is None else [conversation_id]
            matching = (
                found
                for id in ids
                if (found := self._conversations.get(id)) is not None
                and (id_contains is None or id_contains in id)
                and (user is None or found.user == user)
                and (target is None or not found.targets.isdisjoint(target_names(target)))
                and (updated_since is None or found.updated_at >= updated_since)
                and (updated_before is None or found.updated_at < updated_before)
                and (below is None or found.sort_key() < below)
            )
            page = heapq.nlargest(max(limit, 0), matching, key=_Conversation.sort_key)
            return [found.info() for found in page]

    async def add_entry(self, conversation_id: str, index: int, entry: bytes, at: datetime) -> None:
        with self._lock:
            found = self._conversations.get(conversation_id)
            if found is None or len(found.entries) != index:
                raise errors.changed_conversation(conversation_id)
            found.entries.append(entry)
            found.updated_at = max(found.updated_at, at)

    async def put_item(self, item: Item, lease: Lease | None = None) -> None:
        with self._lock:
            if lease is not None:
                self._owned(lease)
            if item.checkpoint_id is not None:
                self._run(item.checkpoint_id)
            self._items.put(item)

    async def get_item(self, namespace: str, key: str, *, now: datetime) -> Item | None:
        with self._lock:
            item = self._items.namespaces.get(namespace, {}).get(key)
        return None if item is None or _has_expired(item, now) else item

    async def items(
        self, namespace: str, *, now: datetime, after: str | None = None, limit: int = 100
    ) -> list[Item]:
        with self._lock:
            matching = (
                item
                for item in self._items.namespaces.get(namespace, {}).values()
                if (after is None or item.key > after) and not _has_expired(item, now)
            )
            return heapq.nsmallest(max(limit, 0), matching, key=lambda item: item.key)

    async def delete_item(self, namespace: str, key: str) -> bool:
        with self._lock:
            return self._items.remove(namespace, key)

    async def delete_expired_items(self, now: datetime) -> None:
        with self._lock:
            stored = [item for items in self._items.namespaces.values() for item in items.values()]
            for item in stored:
                if _has_expired(item, now):
                    self._items.remove(item.namespace, item.key)

    async def delete(self, checkpoint_id: str, *, if_unchanged: RunInfo | None = None) -> None:
        with self._lock:
            run = self._unowned(checkpoint_id)
            errors.check_run_unchanged(run.info(), if_unchanged)
            self._remove_runs([run])

    async def delete_conversation(
        self, conversation_id: str, *, if_unchanged: ConversationInfo | None = None
    ) -> None:
        with self._lock:
            if found := self._conversations.get(conversation_id):
                errors.check_conversation_unchanged(found.info(), if_unchanged)
            if if_unchanged is not None:
                for run in self._runs_of(conversation_id):
                    self._unowned(run.created_as.checkpoint_id)
            self._remove_conversation(conversation_id)

    async def delete_user(self, user: str) -> None:
        with self._lock:
            for id in [id for id, found in self._conversations.items() if found.user == user]:
                self._remove_conversation(id)
            self._remove_runs(self._table.find({"user": user}))
            self._items.release(("user", user))

    def _run(self, checkpoint_id: str) -> MemoryRun:
        run = self._runs.get(checkpoint_id)
        if run is None:
            raise CheckpointNotFoundError(checkpoint_id)
        return run

    def _unowned(self, checkpoint_id: str) -> MemoryRun:
        run = self._run(checkpoint_id)
        if run.lease:
            raise errors.still_running(checkpoint_id)
        return run

    def _owned(self, lease: Lease) -> MemoryRun:
        run = self._runs.get(lease.checkpoint_id)
        if run is None or run.lease is None or run.lease.token != lease.token:
            raise errors.void_lease(lease.checkpoint_id)
        return run

    def _join(self, conversation_id: str, run: RunInfo) -> None:
        if (conversation := self._conversations.get(conversation_id)) is None:
            conversation = self._conversations[conversation_id] = _Conversation(
                id=conversation_id,
                number=next(self._numbers),
                user=run.user,
                created_at=run.created_at,
                updated_at=run.updated_at,
            )
        conversation.targets.add(run.target)
        conversation.updated_at = max(conversation.updated_at, run.updated_at)

    def _end(self, run: MemoryRun, ending: Ending) -> None:
        run.lease, run.updated_at, run.inbox_seen = None, ending.at, ending.inbox_seen
        status = "crashed" if ending.status == "running" else ending.status
        if ending.target is not None:
            self._table.set_target(run, ending.target)
        self._set_status(run, status, ending.wake_at)
        if ending.usage is not None:
            run.usage = dict(ending.usage)
        if (conversation_id := run.created_as.conversation_id) is None:
            return
        conversation = self._conversations[conversation_id]
        conversation.targets.add(run.created_as.target)
        conversation.updated_at = max(conversation.updated_at, ending.at)
        if ending.conversation_entry is not None:
            conversation.entries.append(ending.conversation_entry)
            self._blobs.hold(("conversation", conversation_id), ending.entry_blobs)

    def _set_status(self, run: MemoryRun, status: Status, wake_at: datetime | None) -> None:
        """A run that waits for an event and has an unread inbox message is due since it paused."""
        unread = run.inbox_seen is not None and run.inbox_length > run.inbox_seen
        if unread and status == "interrupted":
            wake_at = min(wake_at or run.updated_at, run.updated_at)
        self._table.set_status(run, status, wake_at)

    def _remove_runs(self, runs: Iterable[MemoryRun]) -> None:
        for run in list(runs):
            checkpoint_id = run.created_as.checkpoint_id
            del self._runs[checkpoint_id]
            self._table.remove(run)
            self._blobs.release(("run", checkpoint_id))
            self._items.release(("run", checkpoint_id))

    def _runs_of(self, conversation_id: str) -> list[MemoryRun]:
        """A conversation's own runs, and those that have a copy of its messages."""
        return [
            *self._table.find({"conversation_id": conversation_id}),
            *self._table.find({"origin_conversation_id": conversation_id}),
        ]

    def _remove_conversation(self, conversation_id: str) -> None:
        self._remove_runs(self._runs_of(conversation_id))
        self._conversations.pop(conversation_id, None)
        self._blobs.release(("conversation", conversation_id))
        self._items.release(("conversation", conversation_id))


def _holders_of(item: Item) -> list[_Holder]:
    holders: list[_Holder] = []
    if item.user is not None:
        holders.append(("user", item.user))
    if item.checkpoint_id is not None:
        holders.append(("run", item.checkpoint_id))
    if item.conversation_id is not None:
        holders.append(("conversation", item.conversation_id))
    return holders


def _has_expired(item: Item, now: datetime) -> bool:
    return item.expires_at is not None and item.expires_at <= now
