"""The blocking half of a SQL store, as far as both databases read the same SQL.

In table `runs`, `token` says who owns a run, and `left_as` and `timer` how its last owner left it.
Columns `status` and `wake_at` follow from those. So a claim overwrites nothing that matters, and
can be taken back.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from typing import Any, ClassVar, Protocol

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import refusals
from adk.stores.sql.job import Job
from adk.stores.sql.query import Query
from adk.stores.store import UNFINISHED, Ending, Lease, RunInfo

_DUE = """CASE WHEN left_as = 'interrupted' AND letters > inbox_seen
    AND coalesce(timer, updated_at) >= updated_at THEN updated_at ELSE timer END"""

STATUS_COLUMN = "CASE WHEN token IS NULL THEN left_as ELSE 'running' END"
WAKE_COLUMN = f"CASE WHEN token IS NULL THEN {_DUE} END"

OWNED = "checkpoint_id = :id AND token = :token"
LEFT = "token = NULL, left_as = :status, updated_at = :at, timer = :wake_at, inbox_seen = :seen"
"""The assignments that `ending_values` fills in."""

_FACTS = "id, checkpoint_id, target, conversation_id, created_at, updated_at"


class Cursor(Protocol):
    """What we use of either driver's cursor."""

    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Session(ABC):
    """The methods of `Store` on one connection, which opens on first use and again after a fault.

    No write here needs a transaction: one statement decides each.
    """

    DEAD: ClassVar[str]
    """The condition that a run's owner is dead, given the values of `_look_for_the_dead`."""
    OWN: ClassVar[str]
    """The assignments that make `:token` a run's owner."""
    ITEMS: ClassVar[str]
    """The query for the records or letters (`{table}`) of run `:id`. An empty run gives a NULL."""

    def serve(self, batch: list[Job[Any]]) -> None:
        """Leave each job with a result or an error."""
        leases = [job.renews for job in batch if job.renews]
        if len(leases) < 2:
            self._run(batch)
            return
        shared: Job[Any] = Job(lambda session: session.renew(leases))
        shared.result = None
        self._run([*(job for job in batch if not job.renews), shared])
        for job in batch:
            if job.renews:
                job.result, job.error = shared.result, shared.error

    @abstractmethod
    def close(self) -> None: ...

    def interrupt(self) -> None:  # noqa: B027
        """Stop waiting for the server. Unlike the rest, this is called from another thread."""

    @abstractmethod
    def create(
        self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool
    ) -> None: ...

    def claim(self, lease: Lease) -> RunInfo:
        self._unless_running(
            f"UPDATE runs SET {self.OWN}, timer = CASE WHEN token IS NULL THEN timer END, "
            "left_as = CASE WHEN token IS NULL THEN left_as ELSE 'crashed' END",
            lease.checkpoint_id,
            token=lease.token,
        )
        sql = f"SELECT {_FACTS}, {_DUE}, left_as FROM runs WHERE {OWNED}"
        if rows := self._rows(sql, **lease_values(lease)):
            return self._info(*rows[0])
        raise refusals.void_lease(lease.checkpoint_id)

    def undo(self, lease: Lease) -> None:
        """Take back the `create` or `claim` that made this lease, if it took effect."""
        values = lease_values(lease)
        self._execute(f"DELETE FROM runs WHERE {OWNED} AND left_as IS NULL", **values)
        self._execute(f"UPDATE runs SET token = NULL WHERE {OWNED}", **values)

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        """Return the number of letters by token, for the leases that are not void."""

    @abstractmethod
    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None: ...

    def items(self, table: str, checkpoint_id: str) -> list[bytes]:
        """Return a run's "records" or its "letters"."""
        if rows := self._rows(self.ITEMS.format(table=table), id=checkpoint_id):
            return [data for (data,) in rows if data is not None]
        raise CheckpointNotFoundError(checkpoint_id)

    def info(self, checkpoint_id: str) -> RunInfo:
        if found := self.find(Query(checkpoint_id=checkpoint_id)):
            return found[0]
        raise CheckpointNotFoundError(checkpoint_id)

    def find(self, query: Query) -> list[RunInfo]:
        status = f"CASE WHEN {self.DEAD} THEN 'crashed' ELSE status END"
        rows = self._search(
            f"SELECT {_FACTS}, wake_at, {status} FROM runs {{index}} "
            f"WHERE {query.where(status)} ORDER BY id DESC LIMIT :limit",
            query,
        )
        return [self._info(*row) for row in rows]

    @abstractmethod
    def post(self, checkpoint_id: str, letter: bytes) -> None: ...

    def conversation(self, conversation_id: str) -> list[bytes]:
        sql = "SELECT data FROM entries WHERE conversation_id = :id ORDER BY id"
        return [data for (data,) in self._rows(sql, id=conversation_id)]

    def delete_conversation(self, conversation_id: str) -> None:
        self._execute("DELETE FROM entries WHERE conversation_id = :id", id=conversation_id)

    def delete(self, checkpoint_id: str) -> None:
        self._unless_running("DELETE FROM runs", checkpoint_id)

    @abstractmethod
    def _run(self, batch: list[Job[Any]]) -> None:
        """Do the jobs, the writes in their order, and raise nothing."""

    @abstractmethod
    def _execute(self, sql: str, **values: object) -> Cursor:
        """Run one statement, whose parameters are spelled `:name`."""

    @abstractmethod
    def _search(self, sql: str, query: Query) -> list[Any]:
        """Run a query's SQL, in which `{index}` is the place for a hint, on the best index."""

    @abstractmethod
    def _look_for_the_dead(self, checkpoint_id: str | None) -> dict[str, object]:
        """Return the parameters of `DEAD`, for one run or for all."""

    @abstractmethod
    def _moment(self, stored: Any) -> datetime: ...

    def _rows(self, sql: str, **values: object) -> list[Any]:
        return self._execute(sql, **values).fetchall()

    def _check_conversation(self, run: RunInfo) -> None:
        """Refuse an exclusive run whose conversation has an unfinished one."""
        query = Query(conversation_id=run.conversation_id, statuses=frozenset(UNFINISHED), limit=1)
        if others := self.find(query):
            if self.find(Query(checkpoint_id=run.checkpoint_id)):
                raise CheckpointExistsError(run.checkpoint_id)
            raise refusals.busy_conversation(run.conversation_id, others[0].checkpoint_id)

    def _unless_running(self, change: str, checkpoint_id: str, **values: object) -> None:
        sql = f"{change} WHERE checkpoint_id = :id AND (token IS NULL OR {self.DEAD})"
        values |= self._look_for_the_dead(checkpoint_id)
        if not self._execute(sql, id=checkpoint_id, **values).rowcount:
            self.info(checkpoint_id)  # raises if there is no such run
            raise refusals.still_running(checkpoint_id)

    def _info(self, *row: Any) -> RunInfo:
        number, checkpoint_id, target, conversation_id, created, updated, wake, status = row
        return RunInfo(
            checkpoint_id=checkpoint_id,
            target=target,
            status=status,
            conversation_id=conversation_id,
            created_at=self._moment(created),
            updated_at=self._moment(updated),
            wake_at=None if wake is None else self._moment(wake),
            cursor=str(number),
        )


def lease_values(lease: Lease) -> dict[str, object]:
    """Return the parameters of `OWNED`."""
    return {"id": lease.checkpoint_id, "token": lease.token}


def run_values(run: RunInfo) -> dict[str, object]:
    """Return the parameters of a new run's row."""
    return {
        "target": run.target,
        "conversation": run.conversation_id,
        "created_at": run.created_at,
        "at": run.updated_at,
    }


def ending_values(ending: Ending) -> dict[str, object]:
    """Return the parameters of `LEFT`, and the `:entry` for the conversation."""
    return {
        "status": "crashed" if ending.status == "running" else ending.status,
        "at": ending.at,
        "wake_at": ending.wake_at,
        "seen": ending.inbox_seen,
        "entry": ending.conversation_entry,
    }
