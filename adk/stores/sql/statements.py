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

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, Protocol, get_args

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.store import UNFINISHED, Ending, Lease, RunInfo, Status

# A run that waits for an event and has an unread inbox message is due since it paused.
_DUE_AT = """CASE WHEN left_as = 'interrupted' AND letters > inbox_seen
    AND coalesce(timer, updated_at) >= updated_at THEN updated_at ELSE timer END"""

STATUS_COLUMN = "CASE WHEN token IS NULL THEN left_as ELSE 'running' END"
WAKE_COLUMN = f"CASE WHEN token IS NULL THEN {_DUE_AT} END"

HOLDS_LEASE = "checkpoint_id = :id AND token = :token"
"""The condition that fences a write. `lease_params` gives its parameters."""

SET_ENDING = (
    "token = NULL, left_as = :status, updated_at = :at, timer = :wake_at, inbox_seen = :seen"
)
"""The assignments that release a run. `ending_params` gives their parameters."""

_INFO_COLUMNS = "id, checkpoint_id, target, conversation_id, created_at, updated_at"

_CONDITIONS = {
    "checkpoint_id": "checkpoint_id = :checkpoint_id",
    "target": "target = :target",
    "conversation_id": "conversation_id = :conversation_id",
    "wake_by": "wake_at <= :wake_by",
    "updated_before": "updated_at < :updated_before",
    "id_below": "id < :id_below",
}


@dataclass(frozen=True, kw_only=True)
class RunQuery:
    """Which runs to list. A field that is None does not filter."""

    checkpoint_id: str | None = None
    statuses: frozenset[Status] | None = None
    target: str | None = None
    conversation_id: str | None = None
    wake_by: datetime | None = None
    updated_before: datetime | None = None
    id_below: int | None = None
    limit: int = 1

    def where(self, reported_status: str) -> str:
        """Return the condition on table `runs`. Its parameters are named after the fields.

        `reported_status` is the SQL for the status that callers see, which may be "crashed" for
        a run that is stored as "running".
        """
        terms = [term for name, term in _CONDITIONS.items() if getattr(self, name) is not None]
        if self.statuses is not None:
            # The second term decides. The first is there because it can use an index.
            stored = self.statuses | {"running"} if "crashed" in self.statuses else self.statuses
            terms.append(f"status IN ({_sql_list(stored)})")
            terms.append(f"{reported_status} IN ({_sql_list(self.statuses)})")
        return " AND ".join(terms) or "TRUE"


class DriverCursor(Protocol):
    """What we use of a cursor of sqlite3 or psycopg."""

    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Statements(ABC):
    """The methods of `Store`, blocking, on one open connection.

    The writes in this class need no transaction, because one statement decides each of them.
    """

    OWNER_IS_DEAD: ClassVar[str]
    """The condition that a run's owner is dead. `_dead_owner_params` gives its parameters."""
    SET_OWNER: ClassVar[str]
    """The assignments that make `:token` a run's owner."""
    SELECT_ITEMS: ClassVar[str]
    """The query for run `:id`'s rows in `{table}`. It gives one NULL for a run that has none."""

    @abstractmethod
    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        """Add a run that is owned by `lease`."""

    def claim(self, lease: Lease) -> RunInfo:
        """Make `lease` the owner of its run, and return the run as it was."""
        # If there is a token, its owner is dead. Store that, in case this claim is undone.
        self._change_unless_running(
            f"UPDATE runs SET {self.SET_OWNER}, timer = CASE WHEN token IS NULL THEN timer END, "
            "left_as = CASE WHEN token IS NULL THEN left_as ELSE 'crashed' END",
            lease.checkpoint_id,
            token=lease.token,
        )
        sql = f"SELECT {_INFO_COLUMNS}, {_DUE_AT}, left_as FROM runs WHERE {HOLDS_LEASE}"
        if rows := self._fetch(sql, **lease_params(lease)):
            return self._run_info(rows[0])
        raise errors.void_lease(lease.checkpoint_id)

    def undo(self, lease: Lease) -> None:
        """Take back the `create` or `claim` that made this lease, if it took effect."""
        params = lease_params(lease)
        # Only a run that was just created has no `left_as`.
        self._execute(f"DELETE FROM runs WHERE {HOLDS_LEASE} AND left_as IS NULL", **params)
        self._execute(f"UPDATE runs SET token = NULL WHERE {HOLDS_LEASE}", **params)

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        """Return the size of each run's inbox by its owner's token. A void lease is missing."""

    @abstractmethod
    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None: ...

    def items(self, table: Literal["records", "letters"], checkpoint_id: str) -> list[bytes]:
        """Return a run's journal or its inbox."""
        if rows := self._fetch(self.SELECT_ITEMS.format(table=table), id=checkpoint_id):
            return [data for (data,) in rows if data is not None]
        raise CheckpointNotFoundError(checkpoint_id)

    def info(self, checkpoint_id: str) -> RunInfo:
        if found := self.find(RunQuery(checkpoint_id=checkpoint_id)):
            return found[0]
        raise CheckpointNotFoundError(checkpoint_id)

    def find(self, query: RunQuery) -> list[RunInfo]:
        status = f"CASE WHEN {self.OWNER_IS_DEAD} THEN 'crashed' ELSE status END"
        rows = self._search(
            f"SELECT {_INFO_COLUMNS}, wake_at, {status} FROM runs {{index}} "
            f"WHERE {query.where(status)} ORDER BY id DESC LIMIT :limit",
            query,
        )
        return [self._run_info(row) for row in rows]

    @abstractmethod
    def post(self, checkpoint_id: str, message: bytes) -> None: ...

    def conversation(self, conversation_id: str) -> list[bytes]:
        sql = "SELECT data FROM entries WHERE conversation_id = :id ORDER BY id"
        return [data for (data,) in self._fetch(sql, id=conversation_id)]

    def delete_conversation(self, conversation_id: str) -> None:
        self._execute("DELETE FROM entries WHERE conversation_id = :id", id=conversation_id)

    def delete(self, checkpoint_id: str) -> None:
        self._change_unless_running("DELETE FROM runs", checkpoint_id)

    @abstractmethod
    def _execute(self, sql: str, /, **params: object) -> DriverCursor:
        """Run one statement, whose parameters are spelled `:name`."""

    @abstractmethod
    def _search(self, sql: str, query: RunQuery) -> list[Any]:
        """Run the SQL of `find`, in which `{index}` marks the place for an index hint."""

    @abstractmethod
    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        """Return the parameters of `OWNER_IS_DEAD`, for one run or, with None, for all."""

    @abstractmethod
    def _to_datetime(self, stored: Any) -> datetime:
        """Convert a time as the driver returns it."""

    def _fetch(self, sql: str, /, **params: object) -> list[Any]:
        return self._execute(sql, **params).fetchall()

    def _check_conversation_is_free(self, run: RunInfo) -> None:
        """Refuse a new run whose conversation has an unfinished one."""
        query = RunQuery(conversation_id=run.conversation_id, statuses=frozenset(UNFINISHED))
        if others := self.find(query):
            if self.find(RunQuery(checkpoint_id=run.checkpoint_id)):
                raise CheckpointExistsError(run.checkpoint_id)
            raise errors.busy_conversation(run.conversation_id, others[0].checkpoint_id)

    def _change_unless_running(self, change: str, checkpoint_id: str, **params: object) -> None:
        """Apply an UPDATE or DELETE to a run, or raise if its owner is alive."""
        sql = f"{change} WHERE checkpoint_id = :id AND (token IS NULL OR {self.OWNER_IS_DEAD})"
        params |= self._dead_owner_params(checkpoint_id)
        if not self._execute(sql, id=checkpoint_id, **params).rowcount:
            self.info(checkpoint_id)  # Raises if there is no such run.
            raise errors.still_running(checkpoint_id)

    def _run_info(self, row: Sequence[Any]) -> RunInfo:
        number, checkpoint_id, target, conversation_id, created, updated, wake, status = row
        return RunInfo(
            checkpoint_id=checkpoint_id,
            target=target,
            status=status,
            conversation_id=conversation_id,
            created_at=self._to_datetime(created),
            updated_at=self._to_datetime(updated),
            wake_at=None if wake is None else self._to_datetime(wake),
            cursor=str(number),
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
    }


def ending_params(ending: Ending) -> dict[str, object]:
    """Return the parameters of `SET_ENDING`, and the `:entry` for the conversation."""
    return {
        "status": "crashed" if ending.status == "running" else ending.status,
        "at": ending.at,
        "wake_at": ending.wake_at,
        "seen": ending.inbox_seen,
        "entry": ending.conversation_entry,
    }


def _sql_list(statuses: frozenset[str]) -> str:
    """Quote statuses for `IN (...)`. Only the known names reach the SQL text."""
    return ", ".join(f"'{name}'" for name in get_args(Status) if name in statuses) or "NULL"
