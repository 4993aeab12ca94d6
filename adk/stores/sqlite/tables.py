"""The operations that SQLite does in its own way."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import refusals
from adk.stores.sql.query import Query
from adk.stores.sql.session import LEFT, OWNED, Cursor, ending_values, lease_values, run_values
from adk.stores.sqlite.commits import GroupCommits
from adk.stores.store import Ending, Lease, RunInfo

# A record's or letter's key is its run's id in the high bits and its position in the low 32, so a
# journal lies together in the table and needs no index.
_OF_RUN = "key BETWEEN runs.id << 32 AND (runs.id << 32) + 0xFFFFFFFF"

_JOURNAL_KEYS = f"""
    SELECT id << 32, coalesce((SELECT max(key) + 1 FROM records WHERE {_OF_RUN}), id << 32)
    FROM runs WHERE {OWNED}
"""

# Emptying the log costs about three commits, so only a run of this many records waits for that.
_LONG_JOURNAL = 100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class SQLiteSession(GroupCommits):
    """Writes run inside their batch's transaction; reads run outside any.

    Long lists travel as one JSON value, since each row that is fetched waits its turn for the GIL.
    """

    DEAD = "token IN (SELECT value FROM json_each(:dead))"
    OWN = "token = :token"
    ITEMS = (
        f"SELECT data FROM runs LEFT JOIN {{table}} ON {_OF_RUN} "
        "WHERE checkpoint_id = :id ORDER BY key"
    )

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        if exclusive:
            self._check_conversation(run)
        added = self._execute(
            "INSERT INTO runs (checkpoint_id, target, conversation_id, token, created_at, "
            "updated_at) VALUES (:id, :target, :conversation, :token, :created_at, :at) "
            "ON CONFLICT (checkpoint_id) DO NOTHING",
            **lease_values(lease) | run_values(run),
        )
        if not added.rowcount:
            raise CheckpointExistsError(run.checkpoint_id)
        self.owners.hold(lease.token)
        self.append(lease, 0, records, None)

    def claim(self, lease: Lease) -> RunInfo:
        self.owners.hold(lease.token)
        return super().claim(lease)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        [(letters,)] = self._rows(
            "SELECT json_group_object(token, letters) FROM json_each(:ids) AS asked "
            "CROSS JOIN runs ON checkpoint_id = asked.value WHERE token IS NOT NULL",
            ids=json.dumps([lease.checkpoint_id for lease in leases], ensure_ascii=False),
        )
        return dict(json.loads(letters))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        owned = lease_values(lease)
        keys = self.db.execute(_JOURNAL_KEYS, owned).fetchone()
        if keys is None:
            raise refusals.void_lease(lease.checkpoint_id)
        first_key, next_key = keys
        length = next_key - first_key
        if start > length:
            raise refusals.gap(lease.checkpoint_id, start, length)
        new = enumerate(records[length - start :], next_key)
        self.db.executemany("INSERT INTO records VALUES (?, ?)", new)
        if ending:
            values = owned | ending_values(ending)
            if ending.conversation_entry is not None:
                self._execute(
                    "INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry "
                    f"FROM runs WHERE {OWNED} AND conversation_id IS NOT NULL",
                    **values,
                )
            self._execute(f"UPDATE runs SET {LEFT} WHERE {OWNED}", **values)
            self.wants_empty_log |= start + len(records) >= _LONG_JOURNAL

    def post(self, checkpoint_id: str, letter: bytes) -> None:
        run = "WHERE checkpoint_id = :id"
        add = f"INSERT INTO letters SELECT (id << 32) + letters, :letter FROM runs {run}"
        if not self._execute(add, id=checkpoint_id, letter=letter).rowcount:
            raise CheckpointNotFoundError(checkpoint_id)
        self._execute(f"UPDATE runs SET letters = letters + 1 {run}", id=checkpoint_id)

    def _execute(self, sql: str, **values: object) -> Cursor:
        return self.db.execute(sql, {name: _stored(value) for name, value in values.items()})

    def _search(self, sql: str, query: Query) -> list[Any]:
        # A run that has an owner has no time to wake.
        may_run = not query.wake_by and {"running", "crashed"} & (query.statuses or {"running"})
        dead = self._look_for_the_dead(query.checkpoint_id) if may_run else {"dead": "[]"}
        return self._rows(sql.format(index=_index_for(query)), **vars(query), **dead)

    def _look_for_the_dead(self, checkpoint_id: str | None) -> dict[str, object]:
        """Done before the run is read, so that one which ends meanwhile does not look crashed."""
        which = "status = 'running'" if checkpoint_id is None else "checkpoint_id = :id"
        sql = f"SELECT json_group_array(token) FROM runs WHERE {which} AND token IS NOT NULL"
        [(tokens,)] = self._rows(sql, id=checkpoint_id)
        dead = [token for token in json.loads(tokens) if not self.owners.is_alive(token)]
        return {"dead": json.dumps(dead)}

    def _moment(self, stored: int) -> datetime:
        return _EPOCH + stored * _MICROSECOND


def _stored(value: object) -> object:
    return (value - _EPOCH) // _MICROSECOND if isinstance(value, datetime) else value


def _index_for(query: Query) -> str:
    """Without statistics SQLite may choose to go through every run that a target ever had."""
    if query.conversation_id is not None:
        return "INDEXED BY runs_by_conversation"
    if query.wake_by is not None:
        return "INDEXED BY runs_by_wake"
    return "INDEXED BY runs_by_status" if query.statuses else ""
