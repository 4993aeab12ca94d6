"""The store's operations as blocking SQL, as far as SQLite and PostgreSQL agree.

Leases and fencing. A run's owner is whoever knows the `token` in its row of `runs`. A claim puts
a new token there, in one statement that succeeds only if there is none or its owner is dead, so
one of several claims wins. Every write of an owner has the token in its WHERE clause. An owner
that was wrongly taken for dead, such as a frozen process, therefore matches no row when it wakes,
and changes nothing. The journal's safety rests on the token alone. How a database decides that
an owner is dead (`OWNER_IS_DEAD`) only sets how soon a run can be taken over.

Undoing a claim. The columns `left_as` and `timer` keep the status and the time to wake that the
last owner left, and `status` and `wake_at` are generated from them and the token. Since a claim
only sets the token, clearing the token restores the run as it was.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, ClassVar, Literal, Protocol

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.cursors import timed_cursor
from adk.stores.sql.run_query import RunQuery
from adk.stores.store import Blobs, Ending, Lease, RunInfo

# A run that waits for an event and has an unread inbox message is due since it paused.
_DUE_AT = """CASE WHEN left_as = 'interrupted' AND letters > inbox_seen
    AND coalesce(timer, updated_at) >= updated_at THEN updated_at ELSE timer END"""

STATUS_COLUMN = "CASE WHEN token IS NULL THEN left_as ELSE 'running' END"
WAKE_COLUMN = f"CASE WHEN token IS NULL THEN {_DUE_AT} END"

IS_UNFINISHED = "status NOT IN ('completed', 'cancelled', 'failed')"
"""An index has this condition, so that a turn does not look at its conversation's earlier runs."""

HOLDS_LEASE = "checkpoint_id = :id AND token = :token"
"""The condition that fences a write. `lease_params` gives its parameters."""

SET_ENDING = (
    "token = NULL, left_as = :status, updated_at = :at, timer = :wake_at, inbox_seen = :seen, "
    "usage = coalesce(:usage, usage)"
)
"""The assignments that release a run. `ending_params` gives their parameters."""

SET_CRASHED = "token = NULL, left_as = 'crashed', timer = NULL"

NEW_RUN_COLUMNS = (
    "checkpoint_id, target, conversation_id, token, created_at, updated_at, user_id, origin_id, "
    "origin_conversation_id, claims"
)
NEW_RUN_VALUES = (
    ":id, :target, :conversation, :token, :created_at, :at, :user, :origin, :origin_conversation, 1"
)
"""`lease_params` and `run_params` give the parameters."""

_UNFINISHED_RUN = f"""
    SELECT checkpoint_id FROM runs WHERE conversation_id = :id AND {IS_UNFINISHED} LIMIT 1
"""

_SET_LABEL = """
    INSERT INTO labels SELECT id, :name, :value FROM runs WHERE checkpoint_id = :id
    ON CONFLICT (run, name) DO UPDATE SET value = excluded.value
"""


class DriverCursor(Protocol):
    """What we use of a cursor of sqlite3 or psycopg."""

    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Statements(ABC):
    """The methods of `Store`, blocking, on one open connection.

    A write that one statement decides needs no transaction.
    """

    OWNER_IS_DEAD: ClassVar[str]
    """The condition that a run's owner is dead. `_dead_owner_params` gives its parameters."""
    SET_OWNER: ClassVar[str]
    """The assignments that make `:token` a run's owner."""
    SELECT_FROM_START: ClassVar[str]
    """The query for run `:id`'s rows in `{table}` from `:start` on. No rows give one NULL."""
    JSON_ARRAY: ClassVar[str]
    JSON_OBJECT: ClassVar[str]
    """The names of the aggregates that make JSON."""
    USAGE_COUNTERS: ClassVar[str]
    """The table of the `key` and `value` of each counter in a run's `usage`."""

    @abstractmethod
    def create(
        self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool, blobs: Blobs
    ) -> None:
        """Add a run that is owned by `lease`."""

    def claim(self, lease: Lease) -> RunInfo:
        """Make `lease` the owner of its run, and return the run as it was."""
        # If there is a token, its owner is dead. Store that, in case this claim is undone.
        self._change_unless_running(
            f"UPDATE runs SET {self.SET_OWNER}, claims = claims + 1, "
            "timer = CASE WHEN token IS NULL THEN timer END, "
            "left_as = CASE WHEN token IS NULL THEN left_as ELSE 'crashed' END",
            lease.checkpoint_id,
            token=lease.token,
        )
        sql = f"SELECT {self._info_columns()}, {_DUE_AT}, left_as FROM runs WHERE {HOLDS_LEASE}"
        if rows := self.rows(sql, **lease_params(lease)):
            return self._run_info(rows[0])
        raise errors.void_lease(lease.checkpoint_id)

    def undo(self, lease: Lease) -> None:
        """Take back the `create` or `claim` that made this lease, if it took effect."""
        params = lease_params(lease)
        # Only a run that was just created has no `left_as`.
        self.execute(f"DELETE FROM runs WHERE {HOLDS_LEASE} AND left_as IS NULL", **params)
        self.execute(f"UPDATE runs SET token = NULL WHERE {HOLDS_LEASE}", **params)

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        """Return the size of each run's inbox by its owner's token. A void lease is missing."""

    @abstractmethod
    def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None,
        blobs: Blobs,
    ) -> None: ...

    @abstractmethod
    def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None: ...

    @abstractmethod
    def post(self, checkpoint_id: str, message: bytes, blobs: Blobs) -> None: ...

    def set_labels(self, checkpoint_id: str, labels: Mapping[str, str]) -> None:
        with self.transaction():
            if not self.lock_rows("runs", "checkpoint_id = :id", id=checkpoint_id):
                raise CheckpointNotFoundError(checkpoint_id)
            for name, value in labels.items():
                self.execute(_SET_LABEL, id=checkpoint_id, name=name, value=value)

    def read(
        self, table: Literal["records", "letters"], checkpoint_id: str, start: int
    ) -> list[bytes]:
        """Return a run's journal or its inbox, from `start` on."""
        sql = self.SELECT_FROM_START.format(table=table)
        if rows := self.rows(sql, id=checkpoint_id, start=start):
            return [data for (data,) in rows if data is not None]
        raise CheckpointNotFoundError(checkpoint_id)

    @abstractmethod
    def blobs(self, digests: Collection[str]) -> dict[str, bytes]: ...

    def info(self, checkpoint_id: str) -> RunInfo:
        # Not by `find`, whose statement is planned anew for each call.
        columns = f"{self._info_columns()}, wake_at, {self._reported_status()}"
        sql = f"SELECT {columns} FROM runs WHERE checkpoint_id = :id"
        if rows := self.rows(sql, id=checkpoint_id, **self._dead_owner_params(checkpoint_id)):
            return self._run_info(rows[0])
        raise CheckpointNotFoundError(checkpoint_id)

    def find(self, query: RunQuery) -> list[RunInfo]:
        status = self._reported_status()
        rows = self._search(
            f"SELECT {self._info_columns()}, wake_at, {status} FROM runs {{index}} {query.joins()} "
            f"WHERE {query.where(status)} ORDER BY {query.order_by()} LIMIT :limit",
            query,
        )
        return [self._run_info(row, by_wake=query.order == "due") for row in rows]

    def usage(self, query: RunQuery, by_label: str | None) -> dict[str | None, dict[str, int]]:
        label = "(SELECT value FROM labels WHERE run = runs.id AND name = :by_label)"
        rows = self._search(
            f"SELECT {'user_id' if by_label is None else label}, counter.key, "
            f"sum(CAST(counter.value AS bigint)) FROM runs {{index}} {query.joins()} "
            f"CROSS JOIN {self.USAGE_COUNTERS} AS counter "
            f"WHERE {query.where(self._reported_status())} GROUP BY 1, 2",
            query,
            by_label=by_label,
        )
        sums: dict[str | None, dict[str, int]] = {}
        for group, name, total in rows:
            sums.setdefault(group, {})[name] = int(total)
        return sums

    def delete(self, checkpoint_id: str, if_unchanged: RunInfo | None) -> None:
        if if_unchanged is None:
            self._change_unless_running("DELETE FROM runs", checkpoint_id)
            self.erase_deleted()
            return
        # This is how a prune deletes, for which erasing each run at once would be too slow.
        with self.transaction():
            self.lock_rows("runs", "checkpoint_id = :id", id=checkpoint_id)
            errors.check_run_unchanged(self.info(checkpoint_id), if_unchanged)
            self._change_unless_running("DELETE FROM runs", checkpoint_id)

    @abstractmethod
    def execute(self, sql: str, /, **params: object) -> DriverCursor:
        """Run one statement, whose parameters are spelled `:name`."""

    def rows(self, sql: str, /, **params: object) -> list[Any]:
        """Run one statement, and return its rows."""
        return self.execute(sql, **params).fetchall()

    @abstractmethod
    def transaction(self) -> AbstractContextManager[object]:
        """Make a write of several statements atomic. It must refuse before it changes a row."""

    @abstractmethod
    def lock_rows(self, table: str, condition: str, /, **params: object) -> int:
        """Keep other writers from these rows until the transaction ends, and count them."""

    @abstractmethod
    def erase_deleted(self) -> None:
        """Leave no copy of deleted rows in the database's files, as far as a client can."""

    @abstractmethod
    def to_datetime(self, stored: Any) -> datetime:
        """Convert a time as the driver returns it."""

    @abstractmethod
    def _search(self, sql: str, query: RunQuery, **params: object) -> list[Any]:
        """Run the SQL for a query, in which `{index}` marks the place for an index hint."""

    @abstractmethod
    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        """Return the parameters of `OWNER_IS_DEAD`, for one run or, with None, for all."""

    def _reported_status(self) -> str:
        return f"CASE WHEN {self.OWNER_IS_DEAD} THEN 'crashed' ELSE status END"

    def _info_columns(self) -> str:
        return (
            "runs.id, checkpoint_id, target, conversation_id, created_at, updated_at, user_id, "
            "origin_id, origin_conversation_id, "
            f"(SELECT CAST({self.JSON_OBJECT}(name, value) AS text) FROM labels "
            "WHERE run = runs.id)"
        )

    def _check_conversation_is_free(self, run: RunInfo) -> None:
        """Refuse a new run whose conversation has an unfinished one."""
        if others := self.rows(_UNFINISHED_RUN, id=run.conversation_id):
            if self.find(RunQuery({"checkpoint_id": run.checkpoint_id})):
                raise CheckpointExistsError(run.checkpoint_id)
            raise errors.busy_conversation(run.conversation_id, others[0][0])

    def _change_unless_running(self, change: str, checkpoint_id: str, **params: object) -> None:
        """Apply an UPDATE or DELETE to a run, or raise if its owner is alive."""
        sql = f"{change} WHERE checkpoint_id = :id AND (token IS NULL OR {self.OWNER_IS_DEAD})"
        params |= self._dead_owner_params(checkpoint_id)
        if not self.execute(sql, id=checkpoint_id, **params).rowcount:
            self.info(checkpoint_id)  # Raises if there is no such run.
            raise errors.still_running(checkpoint_id)

    def _run_info(self, row: Sequence[Any], *, by_wake: bool = False) -> RunInfo:
        number, checkpoint_id, target, conversation_id, created, updated, *rest = row
        user, origin_id, origin_conversation_id, labels, wake, status = rest
        wake_at = None if wake is None else self.to_datetime(wake)
        return RunInfo(
            checkpoint_id=checkpoint_id,
            target=target,
            status=status,
            conversation_id=conversation_id,
            created_at=self.to_datetime(created),
            updated_at=self.to_datetime(updated),
            wake_at=wake_at,
            user=user,
            labels=json.loads(labels or "{}"),
            origin_id=origin_id,
            origin_conversation_id=origin_conversation_id,
            cursor=timed_cursor(wake_at, number) if by_wake and wake_at else str(number),
        )


def lease_params(lease: Lease) -> dict[str, object]:
    """Return the parameters of `HOLDS_LEASE`."""
    return {"id": lease.checkpoint_id, "token": lease.token}


def run_params(run: RunInfo) -> dict[str, object]:
    """Return the parameters of a new run's row."""
    return {
        "target": run.target,
        "conversation": run.conversation_id,
        "created_at": run.created_at,
        "at": run.updated_at,
        "user": run.user,
        "origin": run.origin_id,
        "origin_conversation": run.origin_conversation_id,
    }


def ending_params(ending: Ending) -> dict[str, object]:
    """Return the parameters of `SET_ENDING`, the `:target`, and the conversation's `:entry`."""
    return {
        "status": "crashed" if ending.status == "running" else ending.status,
        "at": ending.at,
        "wake_at": ending.wake_at,
        "seen": ending.inbox_seen,
        "usage": None if ending.usage is None else json.dumps(dict(ending.usage)),
        "target": ending.target,
        "entry": ending.conversation_entry,
    }
