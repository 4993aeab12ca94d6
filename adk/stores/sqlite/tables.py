"""The store's operations on SQLite's tables."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import refusals
from adk.stores.query import Query
from adk.stores.sqlite.commits import GroupCommits
from adk.stores.store import Ending, Lease, RunInfo

# A record's or letter's key is its run's id in the high bits and its position in the low 32, so a
# journal lies together in the table and needs no index.
_OF_RUN = "key BETWEEN runs.id << 32 AND (runs.id << 32) + 0xFFFFFFFF"

_INFO = (
    "id, checkpoint_id, target, conversation_id, created_at, updated_at, "
    "iif(status = 'running', NULL, wake_at)"
)
_STATUS = "iif(token IN (SELECT value FROM json_each(:dead)), 'crashed', status)"

_WAKE_FOR_LETTERS = """
    UPDATE runs SET wake_at = min(coalesce(wake_at, updated_at), updated_at)
    WHERE id = ? AND letters > inbox_seen AND coalesce(claimed_from, status) = 'interrupted'
"""

# Trimming the log costs about three commits, so only a run of this many records waits for it.
_LONG_JOURNAL = 100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class SQLiteSession(GroupCommits):
    """Writes run inside their batch's transaction; reads run outside any."""

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        if self._row("SELECT 1 FROM runs WHERE checkpoint_id = ?", run.checkpoint_id):
            raise CheckpointExistsError(run.checkpoint_id)
        if exclusive and (other := self._unfinished(run.conversation_id)):
            raise refusals.busy_conversation(run.conversation_id, other[0])
        times = _micros(run.created_at), _micros(run.updated_at)
        added = self.db.execute(
            "INSERT INTO runs (checkpoint_id, target, conversation_id, status, token, created_at, "
            "updated_at) VALUES (?, ?, ?, 'running', ?, ?, ?)",
            (run.checkpoint_id, run.target, run.conversation_id, lease.token, *times),
        )
        assert added.lastrowid is not None
        self._add_records(added.lastrowid << 32, records)
        self.owners.hold(lease.token)

    def claim(self, lease: Lease) -> RunInfo:
        before = self._unowned(lease.checkpoint_id)
        self.db.execute(
            "UPDATE runs SET status = 'running', claimed_from = ?, token = ? WHERE id = ?",
            (before.status, lease.token, int(before.cursor)),
        )
        self.owners.hold(lease.token)
        return before

    def undo(self, lease: Lease) -> None:
        run = self._row(
            "SELECT id, claimed_from FROM runs WHERE checkpoint_id = ? AND token = ?",
            lease.checkpoint_id,
            lease.token,
        )
        if run and run[1] is None:
            self._remove(run[0])
        elif run:
            self.db.execute(
                "UPDATE runs SET status = claimed_from, claimed_from = NULL, token = NULL "
                "WHERE id = ?",
                (run[0],),
            )

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        # As one row, since fetching each would wait its turn for the GIL.
        (letters,) = self._row(
            "SELECT json_group_object(token, letters) FROM json_each(?) AS asked "
            "CROSS JOIN runs ON checkpoint_id = asked.value WHERE token NOT NULL",
            json.dumps([lease.checkpoint_id for lease in leases], ensure_ascii=False),
        )
        return dict(json.loads(letters))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        run = self._row(
            f"SELECT id, conversation_id, (SELECT max(key) FROM records WHERE {_OF_RUN}) "
            "FROM runs WHERE checkpoint_id = ? AND token = ?",
            lease.checkpoint_id,
            lease.token,
        )
        if run is None:
            raise refusals.void_lease(lease.checkpoint_id)
        run_id, conversation_id, last_key = run
        length = 0 if last_key is None else last_key - (run_id << 32) + 1
        if start > length:
            raise refusals.gap(lease.checkpoint_id, start, length)
        self._add_records((run_id << 32) + length, records[length - start :])
        if ending:
            self._end(run_id, conversation_id, ending)
            self.wants_trim = length >= _LONG_JOURNAL

    def read(self, checkpoint_id: str) -> list[bytes]:
        return self._items("records", checkpoint_id)

    def info(self, checkpoint_id: str) -> RunInfo:
        sql = f"SELECT {_INFO}, status, token FROM runs WHERE checkpoint_id = ?"
        dead = None
        while row := self._row(sql, checkpoint_id):
            *facts, status, token = row
            if token is None or self.owners.is_alive(token):
                return _info(*facts, status)
            if token == dead:
                return _info(*facts, "crashed")
            dead = token  # look again: it may have ended in good order since we read the row
        raise CheckpointNotFoundError(checkpoint_id)

    def find(self, query: Query) -> list[RunInfo]:
        # The dead are found first, so that a run which ends meanwhile is not taken for crashed.
        may_run = query.statuses is None or query.statuses & {"running", "crashed"}
        rows = self.db.execute(
            f"SELECT {_INFO}, {_STATUS} FROM runs {_index_for(query)} "
            f"WHERE {query.where(':{}'.format, _STATUS)} ORDER BY id DESC LIMIT :limit",
            {
                "dead": json.dumps(self._dead_tokens() if may_run else []),
                "target": query.target,
                "conversation_id": query.conversation_id,
                "wake_by": _micros(query.wake_by),
                "updated_before": _micros(query.updated_before),
                "below": query.below,
                "limit": query.limit,
            },
        )
        return [_info(*row) for row in rows.fetchall()]

    def post(self, checkpoint_id: str, letter: bytes) -> None:
        run = self._row("SELECT id, letters FROM runs WHERE checkpoint_id = ?", checkpoint_id)
        if run is None:
            raise CheckpointNotFoundError(checkpoint_id)
        run_id, position = run
        self.db.execute("INSERT INTO letters VALUES (?, ?)", ((run_id << 32) + position, letter))
        self.db.execute("UPDATE runs SET letters = letters + 1 WHERE id = ?", (run_id,))
        self.db.execute(_WAKE_FOR_LETTERS, (run_id,))

    def inbox(self, checkpoint_id: str) -> list[bytes]:
        return self._items("letters", checkpoint_id)

    def conversation(self, conversation_id: str) -> list[bytes]:
        sql = "SELECT data FROM entries WHERE conversation_id = ? ORDER BY id"
        return [data for (data,) in self.db.execute(sql, (conversation_id,))]

    def delete(self, checkpoint_id: str) -> None:
        self._remove(int(self._unowned(checkpoint_id).cursor))

    def _row(self, sql: str, *values: object) -> Any:
        return self.db.execute(sql, values).fetchone()

    def _unowned(self, checkpoint_id: str) -> RunInfo:
        run = self.info(checkpoint_id)
        if run.status == "running":
            raise refusals.still_running(checkpoint_id)
        return run

    def _unfinished(self, conversation_id: str | None) -> Any:
        return self._row(
            "SELECT checkpoint_id FROM runs INDEXED BY runs_by_conversation WHERE "
            "conversation_id = ? AND status IN ('running', 'interrupted', 'crashed') LIMIT 1",
            conversation_id,
        )

    def _dead_tokens(self) -> list[str]:
        (tokens,) = self._row("SELECT json_group_array(token) FROM runs WHERE status = 'running'")
        return [token for token in json.loads(tokens) if not self.owners.is_alive(token)]

    def _items(self, table: str, checkpoint_id: str) -> list[bytes]:
        rows = self.db.execute(
            f"SELECT data FROM runs LEFT JOIN {table} ON {_OF_RUN} "
            "WHERE checkpoint_id = ? ORDER BY key",
            (checkpoint_id,),
        ).fetchall()
        if not rows:
            raise CheckpointNotFoundError(checkpoint_id)
        return [data for (data,) in rows if data is not None]

    def _add_records(self, first_key: int, records: Sequence[bytes]) -> None:
        self.db.executemany("INSERT INTO records VALUES (?, ?)", enumerate(records, first_key))

    def _end(self, run_id: int, conversation_id: str | None, ending: Ending) -> None:
        self.db.execute(
            "UPDATE runs SET status = ?, claimed_from = NULL, token = NULL, updated_at = ?, "
            "wake_at = ?, inbox_seen = ? WHERE id = ?",
            (ending.status, _micros(ending.at), _micros(ending.wake_at), ending.inbox_seen, run_id),
        )
        if ending.inbox_seen is not None:
            self.db.execute(_WAKE_FOR_LETTERS, (run_id,))
        if conversation_id is not None and ending.conversation_entry is not None:
            self.db.execute(
                "INSERT INTO entries (conversation_id, data) VALUES (?, ?)",
                (conversation_id, ending.conversation_entry),
            )

    def _remove(self, run_id: int) -> None:
        keys = (run_id << 32, (run_id << 32) + 0xFFFFFFFF)
        self.db.execute("DELETE FROM records WHERE key BETWEEN ? AND ?", keys)
        self.db.execute("DELETE FROM letters WHERE key BETWEEN ? AND ?", keys)
        self.db.execute("DELETE FROM runs WHERE id = ?", (run_id,))


def _index_for(query: Query) -> str:
    """Without statistics SQLite may choose to go through every run that a target ever had."""
    if query.conversation_id is not None:
        return "INDEXED BY runs_by_conversation"
    if query.wake_by is not None:
        return "INDEXED BY runs_by_wake"
    return "INDEXED BY runs_by_status" if query.statuses else ""


def _micros(moment: datetime | None) -> int | None:
    return None if moment is None else (moment - _EPOCH) // _MICROSECOND


def _info(*row: Any) -> RunInfo:
    run_id, checkpoint_id, target, conversation_id, created_at, updated_at, wake_at, status = row
    return RunInfo(
        checkpoint_id=checkpoint_id,
        target=target,
        status=status,
        conversation_id=conversation_id,
        created_at=_EPOCH + created_at * _MICROSECOND,
        updated_at=_EPOCH + updated_at * _MICROSECOND,
        wake_at=None if wake_at is None else _EPOCH + wake_at * _MICROSECOND,
        cursor=str(run_id),
    )
