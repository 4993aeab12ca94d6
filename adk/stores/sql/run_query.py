"""A `RunFilter` and a page, as clauses on the table `runs`."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

from adk.stores import errors
from adk.stores.cursors import parse_cursor, parse_timed_cursor
from adk.stores.store import Order, Status, target_names

MAX_INTEGER = 2**63 - 1

ID_CONTAINS = "(:id_contains = '' OR replace({0}, :id_contains, '') <> {0})"
"""The condition for a column. LIKE has wildcards, and ignores case in only one of the databases."""

_NAMES = {
    "checkpoint_id": "checkpoint_id = :checkpoint_id",
    "id_contains": ID_CONTAINS.format("checkpoint_id"),
    "target": "target = :target",
    "conversation_id": "conversation_id = :conversation_id",
    "user": "user_id = :user",
    "origin_id": "origin_id = :origin_id",
    "origin_conversation_id": "origin_conversation_id = :origin_conversation_id",
}
_CONDITIONS = _NAMES | {
    "wake_by": "wake_at <= :wake_by",
    "updated_before": "updated_at < :updated_before",
    "created_before": "created_at < :created_before",
    "created_since": "created_at >= :created_since",
}
_AFTER_CURSOR = {
    "newest": "runs.id < :cursor_id",
    "oldest": "runs.id > :cursor_id",
    "due": "(wake_at, runs.id) > (:cursor_time, :cursor_id)",
}


class RunQuery:
    """Which runs to take. `filters` are those of a `RunFilter`, or a `checkpoint_id`."""

    def __init__(
        self,
        filters: Mapping[str, Any],
        order: Order = "newest",
        cursor: str | None = None,
        limit: int = 1,
    ) -> None:
        self.order = order
        self.params = {name: value for name, value in filters.items() if value is not None}
        """The parameters of the clauses. Each plain filter that was given is here by its name."""
        statuses = self.params.pop("statuses", None)
        self.statuses: frozenset[Status] | None = None if statuses is None else frozenset(statuses)
        self.labels: dict[str, str] = dict(self.params.pop("labels", ()))
        several = None
        if not isinstance(self.params.get("target", ""), str):
            several = self.params.pop("target")
        errors.check_storable(*(value for name, value in self.params.items() if name in _NAMES))
        errors.check_labels(self.labels)
        self._terms = [_CONDITIONS[name] for name in self.params]
        if several is not None:
            listed, params = target_list(several)
            # Not the bare column: by its index, all these targets' runs would have to be sorted.
            self._terms.append(f"target || '' IN ({listed})")
            self.params |= params
        for number, (name, value) in enumerate(self.labels.items()):
            self.params |= {f"name_{number}": name, f"value_{number}": value}
        self.params["limit"] = checked_limit(limit)
        if order == "due":
            self._terms.append("wake_at IS NOT NULL")
        if cursor is not None:
            self._terms.append(_AFTER_CURSOR[order])
            if order == "due":
                self.params["cursor_time"], self.params["cursor_id"] = parse_timed_cursor(cursor)
            else:
                self.params["cursor_id"] = parse_cursor(cursor)

    def joins(self) -> str:
        """Return the joins that keep only the runs with the wanted labels."""
        return " ".join(
            f"JOIN labels AS label_{number} ON label_{number}.run = runs.id AND "
            f"label_{number}.name = :name_{number} AND label_{number}.value = :value_{number}"
            for number in range(len(self.labels))
        )

    def where(self, reported_status: str) -> str:
        """Return the condition.

        `reported_status` is the SQL for the status that callers see, which may be "crashed" for
        a run that is stored as "running".
        """
        terms = self._terms.copy()
        if self.statuses is not None:
            # The second term decides. The first is there because it can use an index.
            stored = self.statuses | {"running"} if "crashed" in self.statuses else self.statuses
            terms.append(f"status IN ({_sql_list(stored)})")
            terms.append(f"{reported_status} IN ({_sql_list(self.statuses)})")
        return " AND ".join(terms) or "TRUE"

    def order_by(self) -> str:
        """Return the columns to sort by."""
        if self.order == "due":
            return "wake_at, runs.id"
        # The two are equal, but SQLite sees only by the first that a label's index has the order.
        number = "label_0.run" if self.labels else "runs.id"
        return f"{number} DESC" if self.order == "newest" else number


def target_list(target: str | Collection[str]) -> tuple[str, dict[str, str]]:
    """Return the placeholders for `IN (...)`, and their parameters."""
    params = {f"target_{number}": name for number, name in enumerate(target_names(target))}
    errors.check_storable(*params.values())
    return ", ".join(f":{name}" for name in params) or "NULL", params


def checked_limit(limit: int) -> int:
    """Return the nearest count that SQL takes."""
    return min(max(limit, 0), MAX_INTEGER)


def _sql_list(statuses: frozenset[str]) -> str:
    """Quote statuses for `IN (...)`. Only the known names reach the SQL text."""
    return ", ".join(f"'{name}'" for name in get_args(Status) if name in statuses) or "NULL"
