"""The filters of `find`, as SQL that both databases read."""

from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from adk.stores.store import Status

_TESTS = {
    "checkpoint_id": "checkpoint_id = :checkpoint_id",
    "target": "target = :target",
    "conversation_id": "conversation_id = :conversation_id",
    "wake_by": "wake_at <= :wake_by",
    "updated_before": "updated_at < :updated_before",
    "below": "id < :below",
}


@dataclass(frozen=True, kw_only=True)
class Query:
    """Which runs to list."""

    checkpoint_id: str | None = None
    statuses: frozenset[Status] | None = None
    target: str | None = None
    conversation_id: str | None = None
    wake_by: datetime | None = None
    updated_before: datetime | None = None
    below: int | None = None
    limit: int = 1

    def where(self, status: str) -> str:
        """Return the condition on table `runs`, whose parameters are named after our fields.

        `status` is the SQL for a run's status as it is reported.
        """
        terms = [test for name, test in _TESTS.items() if getattr(self, name) is not None]
        if self.statuses is not None:
            # The first term can use an index: a run whose owner died is still stored as running.
            stored = self.statuses | {"running"} if "crashed" in self.statuses else self.statuses
            terms += [f"status IN ({_listed(stored)})", f"{status} IN ({_listed(self.statuses)})"]
        return " AND ".join(terms) or "TRUE"


def _listed(statuses: frozenset[str]) -> str:
    """Only the names that we know reach the SQL text."""
    return ", ".join(f"'{name}'" for name in get_args(Status) if name in statuses) or "NULL"
