"""The store's operations on PostgreSQL's tables.

Each write to an existing run is one statement. It takes one round trip, and a client that freezes
never holds the run's row, so it cannot hold up a takeover.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import refusals
from adk.stores.postgres.link import Link
from adk.stores.postgres.server import take_turn
from adk.stores.query import Query
from adk.stores.store import Ending, Lease, RunInfo

_STATUS = "CASE WHEN status = 'running' AND expires_at < now() THEN 'crashed' ELSE status END"
_INFO = f"""
    id, checkpoint_id, target, conversation_id, created_at, updated_at,
    CASE WHEN status <> 'running' THEN wake_at END AS wake_at, {_STATUS} AS reported
"""
_SELECT_RUN = f"SELECT {_INFO} FROM runs WHERE checkpoint_id = %(id)s"
_EXPIRY = "clock_timestamp() + %(lease)s"

_ADD_RECORDS = """
    INSERT INTO records
    SELECT run.id, %(start)s + number - 1, data
    FROM run, unnest(%(records)b::bytea[]) WITH ORDINALITY AS new (data, number)
    ON CONFLICT DO NOTHING
"""

_CREATE = f"""
    WITH run AS (
        INSERT INTO runs (checkpoint_id, target, conversation_id, status, token, expires_at,
                          created_at, updated_at, records)
        VALUES (%(id)s, %(target)s, %(conversation)s, 'running', %(token)s, {_EXPIRY},
                %(created_at)s, %(updated_at)s, %(end)s)
        ON CONFLICT (checkpoint_id) DO NOTHING RETURNING id
    ), added AS ({_ADD_RECORDS})
    SELECT id FROM run
"""

_OTHER_UNFINISHED = """
    SELECT checkpoint_id FROM runs WHERE conversation_id = %(conversation)s
    AND checkpoint_id <> %(id)s AND status IN ('running', 'interrupted', 'crashed') LIMIT 1
"""

_CLAIM = f"""
    WITH before AS ({_SELECT_RUN} FOR UPDATE), claimed AS (
        UPDATE runs
        SET status = 'running', claimed_from = reported, token = %(token)s, expires_at = {_EXPIRY}
        FROM before WHERE runs.id = before.id AND reported <> 'running'
    )
    SELECT * FROM before
"""

_DELETE = f"""
    WITH before AS ({_SELECT_RUN} FOR UPDATE), deleted AS (
        DELETE FROM runs USING before WHERE runs.id = before.id AND reported <> 'running'
    )
    SELECT * FROM before
"""

_OWNED = "checkpoint_id = %(id)s AND token = %(token)s"

_UNDO = f"""
    WITH created AS (DELETE FROM runs WHERE {_OWNED} AND claimed_from IS NULL)
    UPDATE runs SET status = claimed_from, claimed_from = NULL, token = NULL, expires_at = NULL
    WHERE {_OWNED} AND claimed_from IS NOT NULL
"""

# Most renewals only read: a lease is written anew once a fifth of it is used up.
_RENEW = f"""
    WITH renewed AS (
        UPDATE runs SET expires_at = {_EXPIRY} WHERE id IN (
            SELECT id FROM runs
            WHERE checkpoint_id = ANY(%(ids)s) AND token = ANY(%(tokens)s)
            AND expires_at < now() + %(lease)s * 0.8
            FOR NO KEY UPDATE SKIP LOCKED
        )
    )
    SELECT token, letters FROM runs WHERE checkpoint_id = ANY(%(ids)s) AND token IS NOT NULL
"""

_APPEND = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, %(end)s), expires_at = {_EXPIRY}
        WHERE {_OWNED} AND records >= %(start)s RETURNING id
    ), added AS ({_ADD_RECORDS})
    SELECT id FROM run
"""

_END = f"""
    WITH run AS (
        UPDATE runs SET
            records = greatest(records, %(end)s), status = %(status)s, claimed_from = NULL,
            token = NULL, expires_at = NULL, updated_at = %(at)s, inbox_seen = %(seen)s::integer,
            wake_at = CASE WHEN %(status)s = 'interrupted' AND letters > %(seen)s::integer
                THEN least(%(wake_at)s::timestamptz, %(at)s) ELSE %(wake_at)s::timestamptz END
        WHERE {_OWNED} AND records >= %(start)s RETURNING id, conversation_id
    ), added AS ({_ADD_RECORDS}), entered AS (
        INSERT INTO entries (conversation_id, data) SELECT conversation_id, %(entry)b::bytea
        FROM run WHERE conversation_id IS NOT NULL AND %(entry)b::bytea IS NOT NULL
    )
    SELECT id FROM run
"""

_POST = """
    WITH run AS (
        UPDATE runs SET letters = letters + 1, wake_at = CASE
            WHEN coalesce(claimed_from, status) = 'interrupted' AND letters + 1 > inbox_seen
            THEN least(wake_at, updated_at) ELSE wake_at END
        WHERE checkpoint_id = %(id)s RETURNING id, letters
    )
    INSERT INTO letters SELECT id, run.letters - 1, %(letter)b FROM run RETURNING 1
"""


class PostgresSession(Link):
    """Leases are measured on the database's clock, so the machines' clocks need not agree."""

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        values = _write(lease, 0, records) | {
            "target": run.target,
            "conversation": run.conversation_id,
            "created_at": run.created_at,
            "updated_at": run.updated_at,
        }
        if not exclusive or run.conversation_id is None:
            self._insert(values)
            return
        with self.db.transaction():
            take_turn(self.db, f"conversation {self.server.schema} {run.conversation_id}")
            # Before the insert, so that a client which freezes here holds no row.
            if other := self._rows(_OTHER_UNFINISHED, values):
                if self._rows(_SELECT_RUN, values):
                    raise CheckpointExistsError(run.checkpoint_id)
                raise refusals.busy_conversation(run.conversation_id, other[0][0])
            self._insert(values)

    def claim(self, lease: Lease) -> RunInfo:
        return self._unless_running(_CLAIM, lease.checkpoint_id, token=lease.token)

    def undo(self, lease: Lease) -> None:
        self.db.execute(_UNDO, {"id": lease.checkpoint_id, "token": lease.token})

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        ids, tokens = [each.checkpoint_id for each in leases], [each.token for each in leases]
        return dict(self._rows(_RENEW, {"ids": ids, "tokens": tokens}))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        values = _write(lease, start, records)
        if ending:
            values |= {
                "status": ending.status,
                "at": ending.at,
                "wake_at": ending.wake_at,
                "seen": ending.inbox_seen,
                "entry": ending.conversation_entry,
            }
        if self._rows(_END if ending else _APPEND, values):
            return
        if owned := self._rows(f"SELECT records FROM runs WHERE {_OWNED}", values):
            raise refusals.gap(lease.checkpoint_id, start, owned[0][0])
        raise refusals.void_lease(lease.checkpoint_id)

    def read(self, checkpoint_id: str) -> list[bytes]:
        return self._items("records", checkpoint_id)

    def info(self, checkpoint_id: str) -> RunInfo:
        return _info(*self._about(_SELECT_RUN, checkpoint_id)[0])

    def find(self, query: Query) -> list[RunInfo]:
        where = query.where("%({})s".format, _STATUS)
        sql = f"SELECT {_INFO} FROM runs WHERE {where} ORDER BY id DESC LIMIT %(limit)s"
        # Not prepared: the best index depends on the values.
        rows = self.db.execute(sql.encode(), vars(query), binary=True, prepare=False)
        return [_info(*row) for row in rows]

    def post(self, checkpoint_id: str, letter: bytes) -> None:
        self._about(_POST, checkpoint_id, letter=letter)

    def inbox(self, checkpoint_id: str) -> list[bytes]:
        return self._items("letters", checkpoint_id)

    def conversation(self, conversation_id: str) -> list[bytes]:
        sql = "SELECT data FROM entries WHERE conversation_id = %(id)s ORDER BY id"
        return [data for (data,) in self._rows(sql, {"id": conversation_id})]

    def delete(self, checkpoint_id: str) -> None:
        self._unless_running(_DELETE, checkpoint_id)

    def _rows(self, sql: str, values: dict[str, Any]) -> list[Any]:
        values = values | {"lease": timedelta(seconds=self.server.lease)}
        return self.db.execute(sql.encode(), values, binary=True).fetchall()

    def _about(self, sql: str, checkpoint_id: str, **values: object) -> list[Any]:
        """Run a statement that returns no rows only if the run is unknown."""
        if rows := self._rows(sql, {"id": checkpoint_id, **values}):
            return rows
        raise CheckpointNotFoundError(checkpoint_id)

    def _insert(self, values: dict[str, Any]) -> None:
        if not self._rows(_CREATE, values):
            raise CheckpointExistsError(values["id"])

    def _unless_running(self, sql: str, checkpoint_id: str, **values: object) -> RunInfo:
        before = _info(*self._about(sql, checkpoint_id, **values)[0])
        if before.status == "running":
            raise refusals.still_running(checkpoint_id)
        return before

    def _items(self, table: str, checkpoint_id: str) -> list[bytes]:
        sql = (
            f"SELECT data FROM runs LEFT JOIN {table} ON run = id "
            "WHERE checkpoint_id = %(id)s ORDER BY position"
        )
        return [data for (data,) in self._about(sql, checkpoint_id) if data is not None]


def _write(lease: Lease, start: int, records: Sequence[bytes]) -> dict[str, Any]:
    return {
        "id": lease.checkpoint_id,
        "token": lease.token,
        "start": start,
        "end": start + len(records),
        "records": list(records),
    }


def _info(*row: Any) -> RunInfo:
    run_id, checkpoint_id, target, conversation_id, created_at, updated_at, wake_at, status = row
    return RunInfo(
        checkpoint_id=checkpoint_id,
        target=target,
        status=status,
        conversation_id=conversation_id,
        created_at=created_at,
        updated_at=updated_at,
        wake_at=wake_at,
        cursor=str(run_id),
    )
