"""The SQL that is particular to SQLite."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.cursors import from_micros, to_micros
from adk.stores.sql.run_query import RunQuery
from adk.stores.sql.statements import (
    HOLDS_LEASE,
    NEW_RUN_COLUMNS,
    NEW_RUN_VALUES,
    SET_CRASHED,
    SET_ENDING,
    DriverCursor,
    Statements,
    ending_params,
    lease_params,
    run_params,
)
from adk.stores.sqlite.owner_locks import OwnerLocks
from adk.stores.store import Blobs, Ending, Lease, RunInfo
from graphflow.errors import StoreError

# The key of a record or an inbox message is its run's id in the high bits and its position in the
# low 32. So a journal's rows are adjacent in the table, and need no index.
_KEYS_OF_RUN = "key BETWEEN runs.id << 32 AND (runs.id << 32) + 0xFFFFFFFF"
_MAX_OFFSET = 1 << 31
_FIRST_KEPT = f"""
    SELECT (SELECT min(key) FROM records WHERE {_KEYS_OF_RUN}) FROM runs WHERE checkpoint_id = :id
"""

# The key of a journal's position 0 and of its next record. A void lease gets no row.
_JOURNAL_KEYS = f"""
    SELECT id << 32, coalesce((SELECT max(key) + 1 FROM records WHERE {_KEYS_OF_RUN}), id << 32)
    FROM runs WHERE {HOLDS_LEASE}
"""

# Most commits add one record at the journal's end. For any other write, this changes nothing.
_APPEND_ONE = f"""
    INSERT INTO records SELECT (id << 32) + :start, :record FROM runs WHERE {HOLDS_LEASE}
    AND (SELECT max(key) + 1 FROM records WHERE {_KEYS_OF_RUN}) = (id << 32) + :start
"""

# When a run of this many records is released, the write-ahead log is truncated to give its room
# back. That costs about three commits, which is too much for every short run.
_LONG_JOURNAL = 100

# A stored copy that differs is damaged, and is replaced.
_ADD_BLOB = """
    INSERT INTO blobs VALUES (?, ?)
    ON CONFLICT (digest) DO UPDATE SET data = excluded.data WHERE data <> excluded.data
"""
_HOLD_FOR_RUN = "INSERT OR IGNORE INTO run_blobs SELECT id, ? FROM runs WHERE checkpoint_id = ?"
_RELEASE_OTHER_BLOBS = """
    DELETE FROM run_blobs WHERE run = ? AND digest NOT IN (SELECT value FROM json_each(?))
"""
_HOLD_FOR_CONVERSATION = """
    INSERT OR IGNORE INTO conversation_blobs SELECT conversation_id, ? FROM runs
    WHERE checkpoint_id = ? AND conversation_id IS NOT NULL
"""

_ADD_CONVERSATION_TARGET = f"""
    INSERT OR IGNORE INTO conversation_targets SELECT conversations.id, :target
    FROM runs JOIN conversations USING (conversation_id) WHERE {HOLDS_LEASE}
"""

# The filters that leave few runs, the best first.
_INDEXES = {
    "conversation_id": "runs_by_conversation",
    "origin_id": "runs_by_origin",
    "origin_conversation_id": "runs_by_origin_conversation",
    "user": "runs_by_user",
}


class SQLiteStatements(Statements):
    """The store's operations on a sqlite3 connection.

    Writes run inside their batch's transaction, and must raise any `GraphflowError` before they
    change a row. Reads run outside any transaction.

    Long lists are fetched as one JSON value, because sqlite3 waits for the GIL again at each row.
    """

    OWNER_IS_DEAD = "token IN (SELECT value FROM json_each(:dead))"
    SET_OWNER = "token = :token"
    SELECT_FROM_START = (
        "SELECT data FROM runs LEFT JOIN {table} "
        "ON key BETWEEN (runs.id << 32) + :start AND (runs.id << 32) + 0xFFFFFFFF "
        "WHERE checkpoint_id = :id ORDER BY key"
    )
    JSON_ARRAY = "json_group_array"
    JSON_OBJECT = "json_group_object"
    USAGE_COUNTERS = "json_each(usage)"

    def __init__(self, db: sqlite3.Connection, owner_locks: OwnerLocks, *, hints: bool) -> None:
        self._db, self._owner_locks = db, owner_locks
        self._hints = hints  # A view, such as one that stands in for a migration, takes none.
        self.log_needs_truncating = False

    def create(
        self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool, blobs: Blobs
    ) -> None:
        if exclusive:
            self._check_conversation_is_free(run)
        added = self.execute(
            f"INSERT INTO runs ({NEW_RUN_COLUMNS}) VALUES ({NEW_RUN_VALUES}) "
            "ON CONFLICT (checkpoint_id) DO NOTHING",
            **lease_params(lease) | run_params(run),
        )
        if not added.rowcount:
            raise CheckpointExistsError(run.checkpoint_id)
        self._owner_locks.hold(lease.token)
        self.append(lease, 0, records, None, blobs)
        if run.labels:
            self.set_labels(run.checkpoint_id, run.labels)

    def claim(self, lease: Lease) -> RunInfo:
        self._owner_locks.hold(lease.token)
        return super().claim(lease)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        [(inbox_sizes,)] = self.rows(
            "SELECT json_group_object(token, letters) FROM json_each(:ids) AS asked "
            "CROSS JOIN runs ON checkpoint_id = asked.value WHERE token IS NOT NULL",
            ids=json.dumps([lease.checkpoint_id for lease in leases], ensure_ascii=False),
        )
        return dict(json.loads(inbox_sizes))

    def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None,
        blobs: Blobs,
    ) -> None:
        owned = lease_params(lease)
        if start and len(records) == 1 and not (ending or blobs):
            values = {**owned, "start": start, "record": records[0]}
            if self._db.execute(_APPEND_ONE, values).rowcount:
                return
        keys = self._db.execute(_JOURNAL_KEYS, owned).fetchone()
        if keys is None:
            raise errors.void_lease(lease.checkpoint_id)
        first_key, next_key = keys
        length = next_key - first_key
        if start > length:
            if ending:  # The one refusal that changes a row: this owner now counts as dead.
                self.execute(f"UPDATE runs SET {SET_CRASHED} WHERE {HOLDS_LEASE}", **owned)
            raise errors.journal_gap(lease.checkpoint_id, start, length)
        new = enumerate(records[length - start :], next_key)
        self._db.executemany("INSERT INTO records VALUES (?, ?)", new)
        if blobs:
            self._add_blobs(lease.checkpoint_id, blobs)
        if ending:
            params = owned | ending_params(ending)
            if ending.conversation_entry is not None:
                self.execute(
                    "INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry "
                    f"FROM runs WHERE {HOLDS_LEASE} AND conversation_id IS NOT NULL",
                    **params,
                )
                for digest in ending.entry_blobs:
                    self._db.execute(_HOLD_FOR_CONVERSATION, (digest, lease.checkpoint_id))
            if ending.target is not None:  # Apart from the rest, since it rewrites two indexes.
                self.execute(f"UPDATE runs SET target = :target WHERE {HOLDS_LEASE}", **params)
                self.execute(_ADD_CONVERSATION_TARGET, **params)
            self.execute(f"UPDATE runs SET {SET_ENDING} WHERE {HOLDS_LEASE}", **params)
            if start + len(records) >= _LONG_JOURNAL:
                [(first_kept,)] = self.rows(_FIRST_KEPT, **owned)
                self.log_needs_truncating |= next_key + len(records) - first_kept >= _LONG_JOURNAL

    def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        if start > _MAX_OFFSET:
            raise StoreError(
                f"Run {lease.checkpoint_id!r} has written more records than a store can number. "
                "Fork it, and resume the fork."
            )
        self.append(lease, start, records, None, blobs)
        sql = f"SELECT id, letters FROM runs WHERE {HOLDS_LEASE}"
        [(run, inbox_length)] = self.rows(sql, **lease_params(lease))
        for table, kept in (("records", start), ("letters", inbox_start)):
            keys = run << 32, (run << 32) + kept
            self._db.execute(f"DELETE FROM {table} WHERE key >= ? AND key < ?", keys)
        if inbox_length <= inbox_start:
            self._db.execute(_RELEASE_OTHER_BLOBS, (run, json.dumps(list(blobs))))

    def post(self, checkpoint_id: str, message: bytes, blobs: Blobs) -> None:
        run = "WHERE checkpoint_id = :id"
        add = f"INSERT INTO letters SELECT (id << 32) + letters, :message FROM runs {run}"
        if not self.execute(add, id=checkpoint_id, message=message).rowcount:
            raise CheckpointNotFoundError(checkpoint_id)
        self.execute(f"UPDATE runs SET letters = letters + 1 {run}", id=checkpoint_id)
        self._add_blobs(checkpoint_id, blobs)

    def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        sql = "SELECT digest, data FROM blobs WHERE digest IN (SELECT value FROM json_each(:all))"
        return dict(self.rows(sql, all=json.dumps(list(digests))))

    def execute(self, sql: str, /, **params: object) -> DriverCursor:
        return self._db.execute(sql, {name: _to_sqlite(value) for name, value in params.items()})

    def transaction(self) -> AbstractContextManager[object]:
        return nullcontext()  # The batch has one.

    def lock_rows(self, table: str, condition: str, /, **params: object) -> int:
        # The batch's transaction already keeps out all other writers.
        [(count,)] = self.rows(f"SELECT count(*) FROM {table} WHERE {condition}", **params)
        return int(count)

    def erase_deleted(self) -> None:
        self.log_needs_truncating = True  # In the database itself, `secure_delete` does it.

    def to_datetime(self, stored: int) -> datetime:
        return from_micros(stored)

    def _add_blobs(self, checkpoint_id: str, blobs: Blobs) -> None:
        for digest, data in blobs.items():
            self._db.execute(_ADD_BLOB, (digest, data))
            self._db.execute(_HOLD_FOR_RUN, (digest, checkpoint_id))

    def _search(self, sql: str, query: RunQuery, **params: object) -> list[Any]:
        # Testing the owners' locks is skipped if no run with an owner can match.
        may_be_owned = not _needs_wake_at(query) and {"running", "crashed"} & (
            query.statuses or {"running"}
        )
        checkpoint_id = query.params.get("checkpoint_id")
        params |= self._dead_owner_params(checkpoint_id) if may_be_owned else {"dead": "[]"}
        index = _best_index(query) if self._hints else None
        hint = "" if index is None else f"INDEXED BY {index}"
        return self.rows(sql.format(index=hint), **query.params, **params)

    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        """List the tokens of runs whose owners hold no lock.

        The statement that uses the list reads the rows afterwards. An owner that ends its run
        clears the token before it unlocks, so such a run no longer matches, and never looks
        crashed.
        """
        which = "status = 'running'" if checkpoint_id is None else "checkpoint_id = :id"
        sql = f"SELECT json_group_array(token) FROM runs WHERE {which} AND token IS NOT NULL"
        [(tokens,)] = self.rows(sql, id=checkpoint_id)
        dead = [token for token in json.loads(tokens) if not self._owner_locks.is_alive(token)]
        return {"dead": json.dumps(dead)}


def _to_sqlite(value: object) -> object:
    return to_micros(value) if isinstance(value, datetime) else value


def _needs_wake_at(query: RunQuery) -> bool:
    """Whether only runs with a `wake_at` match. A run with an owner has none."""
    return query.order == "due" or "wake_by" in query.params


def _best_index(query: RunQuery) -> str | None:
    """Choose the index. SQLite has no statistics, and might scan all of a target's runs."""
    if index := next((index for name, index in _INDEXES.items() if name in query.params), None):
        return index
    if _needs_wake_at(query):
        return "runs_by_target_and_wake" if "target" in query.params else "runs_by_wake"
    if query.statuses:
        return "runs_by_status"
    return "runs_by_creation" if {"created_since", "created_before"} <= set(query.params) else None
