"""The SQL that is particular to SQLite."""

import json
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.sql.statements import (
    HOLDS_LEASE,
    SET_ENDING,
    DriverCursor,
    RunQuery,
    Statements,
    ending_params,
    lease_params,
    run_params,
)
from adk.stores.sqlite.owner_locks import OwnerLocks
from adk.stores.store import Ending, Lease, RunInfo

# The key of a record or an inbox message is its run's id in the high bits and its position in the
# low 32. So a journal's rows are adjacent in the table, and need no index.
_KEYS_OF_RUN = "key BETWEEN runs.id << 32 AND (runs.id << 32) + 0xFFFFFFFF"

# The key of a journal's first record and of its next one. A void lease gets no row.
_JOURNAL_KEYS = f"""
    SELECT id << 32, coalesce((SELECT max(key) + 1 FROM records WHERE {_KEYS_OF_RUN}), id << 32)
    FROM runs WHERE {HOLDS_LEASE}
"""

# When a run of this many records is released, the write-ahead log is truncated to give its room
# back. That costs about three commits, which is too much for every short run.
_LONG_JOURNAL = 100

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class SQLiteStatements(Statements):
    """The store's operations on a sqlite3 connection.

    Writes run inside their batch's transaction, and must raise any `GraphflowError` before they
    change a row. Reads run outside any transaction.

    Long lists are fetched as one JSON value, because sqlite3 waits for the GIL again at each row.
    """

    OWNER_IS_DEAD = "token IN (SELECT value FROM json_each(:dead))"
    SET_OWNER = "token = :token"
    SELECT_ITEMS = (
        f"SELECT data FROM runs LEFT JOIN {{table}} ON {_KEYS_OF_RUN} "
        "WHERE checkpoint_id = :id ORDER BY key"
    )

    def __init__(self, db: sqlite3.Connection, owner_locks: OwnerLocks) -> None:
        self._db, self._owner_locks = db, owner_locks
        self.log_needs_truncating = False

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        if exclusive:
            self._check_conversation_is_free(run)
        added = self._execute(
            "INSERT INTO runs (checkpoint_id, target, conversation_id, token, created_at, "
            "updated_at) VALUES (:id, :target, :conversation, :token, :created_at, :at) "
            "ON CONFLICT (checkpoint_id) DO NOTHING",
            **lease_params(lease) | run_params(run),
        )
        if not added.rowcount:
            raise CheckpointExistsError(run.checkpoint_id)
        self._owner_locks.hold(lease.token)
        self.append(lease, 0, records, None)

    def claim(self, lease: Lease) -> RunInfo:
        self._owner_locks.hold(lease.token)
        return super().claim(lease)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        [(inbox_sizes,)] = self._fetch(
            "SELECT json_group_object(token, letters) FROM json_each(:ids) AS asked "
            "CROSS JOIN runs ON checkpoint_id = asked.value WHERE token IS NOT NULL",
            ids=json.dumps([lease.checkpoint_id for lease in leases], ensure_ascii=False),
        )
        return dict(json.loads(inbox_sizes))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        owned = lease_params(lease)
        keys = self._db.execute(_JOURNAL_KEYS, owned).fetchone()
        if keys is None:
            raise errors.void_lease(lease.checkpoint_id)
        first_key, next_key = keys
        length = next_key - first_key
        if start > length:
            raise errors.journal_gap(lease.checkpoint_id, start, length)
        new = enumerate(records[length - start :], next_key)
        self._db.executemany("INSERT INTO records VALUES (?, ?)", new)
        if ending:
            params = owned | ending_params(ending)
            if ending.conversation_entry is not None:
                self._execute(
                    "INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry "
                    f"FROM runs WHERE {HOLDS_LEASE} AND conversation_id IS NOT NULL",
                    **params,
                )
            self._execute(f"UPDATE runs SET {SET_ENDING} WHERE {HOLDS_LEASE}", **params)
            self.log_needs_truncating |= start + len(records) >= _LONG_JOURNAL

    def post(self, checkpoint_id: str, message: bytes) -> None:
        run = "WHERE checkpoint_id = :id"
        add = f"INSERT INTO letters SELECT (id << 32) + letters, :message FROM runs {run}"
        if not self._execute(add, id=checkpoint_id, message=message).rowcount:
            raise CheckpointNotFoundError(checkpoint_id)
        self._execute(f"UPDATE runs SET letters = letters + 1 {run}", id=checkpoint_id)

    def _execute(self, sql: str, /, **params: object) -> DriverCursor:
        return self._db.execute(sql, {name: _to_sqlite(value) for name, value in params.items()})

    def _search(self, sql: str, query: RunQuery) -> list[Any]:
        # Testing the owners' locks is skipped if no run with an owner can match. Such a run's
        # `wake_at` is NULL.
        may_be_owned = not query.wake_by and {"running", "crashed"} & (
            query.statuses or {"running"}
        )
        dead = self._dead_owner_params(query.checkpoint_id) if may_be_owned else {"dead": "[]"}
        return self._fetch(sql.format(index=_index_hint(query)), **vars(query), **dead)

    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        """List the tokens of runs whose owners hold no lock.

        The statement that uses the list reads the rows afterwards. An owner that ends its run
        clears the token before it unlocks, so such a run no longer matches, and never looks
        crashed.
        """
        which = "status = 'running'" if checkpoint_id is None else "checkpoint_id = :id"
        sql = f"SELECT json_group_array(token) FROM runs WHERE {which} AND token IS NOT NULL"
        [(tokens,)] = self._fetch(sql, id=checkpoint_id)
        dead = [token for token in json.loads(tokens) if not self._owner_locks.is_alive(token)]
        return {"dead": json.dumps(dead)}

    def _to_datetime(self, stored: int) -> datetime:
        return _EPOCH + stored * _MICROSECOND


def _to_sqlite(value: object) -> object:
    return (value - _EPOCH) // _MICROSECOND if isinstance(value, datetime) else value


def _index_hint(query: RunQuery) -> str:
    """Choose the index. SQLite has no statistics, and might scan all of a target's runs."""
    if query.conversation_id is not None:
        return "INDEXED BY runs_by_conversation"
    if query.wake_by is not None:
        return "INDEXED BY runs_by_wake"
    return "INDEXED BY runs_by_status" if query.statuses else ""
