"""The runs of a `MemoryStore`, and the indexes that let it find some without looking at all."""

import heapq
import operator
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeVar

from adk.stores.cursors import parse_cursor, parse_timed_cursor
from adk.stores.store import UNFINISHED, Lease, Order, RunFilter, RunInfo, Status, target_names

Key = TypeVar("Key", int, tuple[datetime, int])
_INDEXED_FIELDS = ("conversation_id", "user", "origin_id", "origin_conversation_id")


@dataclass(slots=True, kw_only=True)
class MemoryRun:
    """One run. Change its target, `status`, `wake_at` and `labels` only through its `RunTable`."""

    number: int
    created_as: RunInfo
    updated_at: datetime
    lease: Lease | None
    records: list[bytes]
    labels: dict[str, str]
    status: Status = "running"
    wake_at: datetime | None = None
    inbox_seen: int | None = None
    inbox: list[bytes] = field(default_factory=list)
    usage: dict[str, int] = field(default_factory=dict)
    dropped_records: int = 0
    dropped_messages: int = 0

    @property
    def inbox_length(self) -> int:
        """How many messages it has been sent."""
        return self.dropped_messages + len(self.inbox)

    def info(self, cursor: str | None = None) -> RunInfo:
        """Return a copy of what callers may know of it."""
        first = self.created_as
        return RunInfo(
            checkpoint_id=first.checkpoint_id,
            target=first.target,
            status=self.status,
            conversation_id=first.conversation_id,
            created_at=first.created_at,
            updated_at=self.updated_at,
            wake_at=self.wake_at,
            user=first.user,
            labels=self.labels.copy(),
            origin_id=first.origin_id,
            origin_conversation_id=first.origin_conversation_id,
            cursor=cursor or str(self.number),
        )


def _has_field(name: str) -> Callable[[MemoryRun, str], bool]:
    field_of = operator.attrgetter(f"created_as.{name}")
    return lambda run, wanted: field_of(run) == wanted


_CONDITIONS: dict[str, Callable[[MemoryRun, Any], bool]] = {
    **{name: _has_field(name) for name in _INDEXED_FIELDS},
    "target": lambda run, target: run.created_as.target in target_names(target),
    "id_contains": lambda run, text: text in run.created_as.checkpoint_id,
    "statuses": lambda run, statuses: run.status in statuses,
    "labels": lambda run, labels: labels.items() <= run.labels.items(),
    "wake_by": lambda run, time: run.wake_at is not None and run.wake_at <= time,
    "updated_before": lambda run, time: run.updated_at < time,
    "created_before": lambda run, time: run.created_as.created_at < time,
    "created_since": lambda run, time: run.created_as.created_at >= time,
}


class RunTable:
    """Runs by their numbers. It takes no lock."""

    def __init__(self) -> None:
        self._runs: dict[int, MemoryRun] = {}
        self._numbers: dict[Hashable, list[int]] = {}
        """The sorted numbers of the runs with each (field, value). Under None are those of all."""
        self._due: dict[str, list[tuple[datetime, int]]] = {}
        """By target, the `wake_at` and number of each run that has such a time, sorted."""

    def add(self, run: MemoryRun) -> None:
        """Add a run that has no `wake_at` yet."""
        self._runs[run.number] = run
        for key in _keys_of(run):
            self._index(key, run)

    def remove(self, run: MemoryRun) -> None:
        """Remove a run."""
        self.set_status(run, run.status, None)
        for key in _keys_of(run):
            self._unindex(key, run)
        del self._runs[run.number]

    def set_status(self, run: MemoryRun, status: Status, wake_at: datetime | None) -> None:
        """Change a run's status and its time to wake."""
        self._unindex(("status", run.status), run)
        self._index(("status", status), run)
        conversation_id, is_unfinished = run.created_as.conversation_id, status in UNFINISHED
        if conversation_id is not None and is_unfinished != (run.status in UNFINISHED):
            (self._index if is_unfinished else self._unindex)(("unfinished", conversation_id), run)
        if run.wake_at is not None:
            due = self._due[run.created_as.target]
            del due[bisect_left(due, (run.wake_at, run.number))]
        if wake_at is not None:
            insort(self._due.setdefault(run.created_as.target, []), (wake_at, run.number))
        run.status, run.wake_at = status, wake_at

    def set_target(self, run: MemoryRun, target: str) -> None:
        """List a run that has no `wake_at` under another target's name."""
        self._unindex(("target", run.created_as.target), run)
        self._index(("target", target), run)
        run.created_as = replace(run.created_as, target=target)

    def set_label(self, run: MemoryRun, name: str, value: str) -> None:
        """Add a label to a run, or change its value."""
        if name in run.labels:
            self._unindex(("label", name, run.labels[name]), run)
        self._index(("label", name, value), run)
        run.labels[name] = value

    def unfinished_in(self, conversation_id: str) -> MemoryRun | None:
        """Return one of a conversation's unfinished runs, if it has any."""
        numbers = self._numbers.get(("unfinished", conversation_id))
        return self._runs[numbers[-1]] if numbers else None

    def find(
        self, filters: RunFilter, order: Order = "newest", cursor: str | None = None
    ) -> Iterator[MemoryRun]:
        """Yield the matching runs. The table must not change meanwhile."""
        given = [(_CONDITIONS[name], value) for name, value in filters.items() if value is not None]
        if order == "due":
            numbers = self._by_wake(filters, cursor)
        else:
            after = None if cursor is None else parse_cursor(cursor)
            newest = order == "newest"
            parts = [_following(part, after, newest) for part in self._candidates(filters)]
            numbers = heapq.merge(*parts, reverse=newest)
        for number in numbers:
            run = self._runs[number]
            if all(holds(run, value) for holds, value in given):
                yield run

    def _candidates(self, filters: RunFilter) -> list[list[int]]:
        """Return the shortest lists of numbers that together hold all the matching runs."""
        keys: list[Hashable] = [None]
        keys += [(name, value) for name in _INDEXED_FIELDS if (value := filters.get(name))]
        keys += [("label", *label) for label in (filters.get("labels") or {}).items()]
        choices = [[self._numbers.get(key, [])] for key in keys]
        if (statuses := filters.get("statuses")) is not None:
            choices.append([self._numbers.get(("status", status), []) for status in set(statuses)])
        if (target := filters.get("target")) is not None:
            names = set(target_names(target))
            choices.append([self._numbers.get(("target", name), []) for name in names])
        return min(choices, key=lambda lists: sum(map(len, lists)))

    def _by_wake(self, filters: RunFilter, cursor: str | None) -> Iterator[int]:
        target, wake_by = filters.get("target"), filters.get("wake_by")
        after = None if cursor is None else parse_timed_cursor(cursor)
        names = self._due if target is None else set(target_names(target))
        parts = [_following(self._due.get(name, []), after, False) for name in names]
        for wake_at, number in heapq.merge(*parts):
            if wake_by is not None and wake_at > wake_by:
                return
            yield number

    def _index(self, key: Hashable, run: MemoryRun) -> None:
        insort(self._numbers.setdefault(key, []), run.number)

    def _unindex(self, key: Hashable, run: MemoryRun) -> None:
        numbers = self._numbers[key]
        del numbers[bisect_left(numbers, run.number)]
        if not numbers:
            del self._numbers[key]


def _keys_of(run: MemoryRun) -> list[Hashable]:
    first = run.created_as
    keys: list[Hashable] = [None, ("status", run.status), ("target", first.target)]
    keys += [(name, value) for name in _INDEXED_FIELDS if (value := getattr(first, name))]
    if run.labels:
        keys += [("label", *label) for label in run.labels.items()]
    if first.conversation_id is not None and run.status in UNFINISHED:
        keys.append(("unfinished", first.conversation_id))
    return keys


def _following(numbers: list[Key], after: Key | None, descending: bool) -> Iterator[Key]:
    """Go through a sorted list from just past `after`, without copying it."""
    if descending:
        end = len(numbers) if after is None else bisect_left(numbers, after)
        return map(numbers.__getitem__, reversed(range(end)))
    start = 0 if after is None else bisect_right(numbers, after)
    return map(numbers.__getitem__, range(start, len(numbers)))
