"""The SQL that is particular to PostgreSQL.

A lease lasts until `expires_at`, which each write and renewal moves on. It is measured on the
database's clock, so the machines' clocks need not agree.

Each write of an owner is a single statement, with no transaction around it. So it takes one round
trip, and a client that freezes never holds a lock on the run's row that would block a claim. The
statement begins with a query `run` that finds the row, and has a further part for each table.
Behind a pooler, `Session` does put a transaction around it, which the server ends if its client
freezes.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.postgres.blobs import ADD_BLOBS, blob_params
from adk.stores.postgres.schema import advisory_lock, ensure_tables
from adk.stores.postgres.settings import DriverConnection, PostgresSettings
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
from adk.stores.store import Blobs, Ending, Lease, RunInfo

_EXPIRY = "clock_timestamp() + :lease"

_ADD_RECORDS = """, added AS (
    INSERT INTO records
    SELECT run.id, :start + number - 1, data
    FROM run, unnest(:records::bytea[]) WITH ORDINALITY AS new (data, number)
    ON CONFLICT DO NOTHING
)"""

# The run holds these blobs and its row is locked, so nobody can be deleting them.
_HOLD_ENTRY_BLOBS = """, held_by_entry AS (
    INSERT INTO conversation_blobs SELECT conversation_id, unnest(:entry_blobs::text[]) FROM entered
    ON CONFLICT DO NOTHING
)"""

_ADD_LABELS = """, labelled AS (
    INSERT INTO labels SELECT id, new.* FROM run, unnest(:names::text[], :values::text[]) AS new
)"""

_CREATE = f"""
    WITH run AS (
        INSERT INTO runs ({NEW_RUN_COLUMNS}, expires_at, records)
        VALUES ({NEW_RUN_VALUES}, {_EXPIRY}, :end)
        ON CONFLICT (checkpoint_id) DO NOTHING RETURNING id
    ){_ADD_RECORDS}"""

# Most renewals only read: `expires_at` is written once a fifth of the lease has passed. A locked
# row is skipped, so that one slow write does not hold up the renewals of all other runs.
_RENEW = f"""
    WITH renewed AS (
        UPDATE runs SET expires_at = {_EXPIRY} WHERE id IN (
            SELECT id FROM runs
            WHERE checkpoint_id = ANY(:ids) AND token = ANY(:tokens)
            AND expires_at < now() + :lease * 0.8
            FOR NO KEY UPDATE SKIP LOCKED
        )
    )
    SELECT token, letters FROM runs WHERE checkpoint_id = ANY(:ids) AND token IS NOT NULL
"""

_APPEND = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, :end), expires_at = {_EXPIRY}
        WHERE {HOLDS_LEASE} AND records >= :start RETURNING id, letters
    ){_ADD_RECORDS}"""

# Most commits hold one record, and an array costs the driver and the server far more than that.
_APPEND_ONE = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, :start + 1::integer), expires_at = {_EXPIRY}
        WHERE {HOLDS_LEASE} AND records >= :start RETURNING id
    ), added AS (INSERT INTO records SELECT id, :start, :record FROM run ON CONFLICT DO NOTHING)
    SELECT FROM run
"""

# A post locks the run's row too, so `run.letters` counts every message that holds a blob.
_REPLACE = f"""{_APPEND}, dropped_records AS (
        DELETE FROM records USING run WHERE records.run = run.id AND position < :start
    ), dropped_letters AS (
        DELETE FROM letters USING run WHERE letters.run = run.id AND position < :inbox_start
    ), released AS (
        DELETE FROM run_blobs USING run WHERE run_blobs.run = run.id
        AND run.letters <= :inbox_start AND digest <> ALL(:kept::text[])
    )"""

_END = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, :end), {SET_ENDING},
            target = coalesce(:target, target)
        WHERE {HOLDS_LEASE} AND records >= :start RETURNING id, conversation_id
    ){_ADD_RECORDS}, entered AS (
        INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry::bytea
        FROM run WHERE conversation_id IS NOT NULL AND :entry::bytea IS NOT NULL
        RETURNING conversation_id
    )"""

_POST = """
    WITH run AS (
        UPDATE runs SET letters = letters + 1 WHERE checkpoint_id = :id RETURNING id, letters
    ), posted AS (INSERT INTO letters SELECT id, run.letters - 1, :message FROM run)"""

# Rows are locked in the order of their ids, so that two connections cannot deadlock here.
_MARK_CRASHED = f"""
    UPDATE runs SET {SET_CRASHED} WHERE id IN (
        SELECT id FROM runs WHERE checkpoint_id = ANY(:ids) AND token = ANY(:tokens)
        ORDER BY id FOR UPDATE
    )
"""

_EXPIRE_LEASE = "UPDATE runs SET expires_at = '-infinity' WHERE checkpoint_id = :id"


class PostgresStatements(Statements):
    """The store's operations on a psycopg connection in autocommit mode."""

    OWNER_IS_DEAD = "(token IS NOT NULL AND expires_at < now())"
    SET_OWNER = f"token = :token, expires_at = {_EXPIRY}"
    SELECT_FROM_START = (
        "SELECT data FROM runs LEFT JOIN {table} ON run = id AND position >= :start "
        "WHERE checkpoint_id = :id ORDER BY position"
    )
    JSON_ARRAY = "json_agg"
    JSON_OBJECT = "json_object_agg"
    USAGE_COUNTERS = "json_each_text(usage::json)"

    def __init__(self, db: DriverConnection, settings: PostgresSettings) -> None:
        self._db, self._schema = db, settings.schema
        self._lease = timedelta(seconds=settings.lease)
        self._append_cursor = db.cursor(binary=True)  # It remembers how to send its parameters.

    @property
    def connection(self) -> DriverConnection:
        """The driver's connection, for a job that brings statements of its own."""
        return self._db

    def create(
        self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool, blobs: Blobs
    ) -> None:
        if not exclusive:
            self._insert(lease, run, records, blobs)
            return
        with self._db.transaction():
            advisory_lock(self._db, f"conversation {self._schema} {run.conversation_id}")
            self._check_conversation_is_free(run)
            self._insert(lease, run, records, blobs)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        return dict(self.rows(_RENEW, **_batch_params(leases)))

    def append(
        self,
        lease: Lease,
        start: int,
        records: Sequence[bytes],
        ending: Ending | None,
        blobs: Blobs,
    ) -> None:
        if len(records) == 1 and not (ending or blobs):
            params = lease_params(lease) | {
                "start": start,
                "record": records[0],
                "lease": self._lease,
            }
            if not self._append_cursor.execute(_for_psycopg(_APPEND_ONE), params).rowcount:
                raise self._refusal(lease, start)
            return
        sql, params = _APPEND, _write_params(lease, start, records)
        if ending:
            sql, params = _END, params | ending_params(ending)
            if ending.entry_blobs:
                sql, params["entry_blobs"] = sql + _HOLD_ENTRY_BLOBS, list(ending.entry_blobs)
        if not self._write(sql, params, blobs):
            raise self._refusal(lease, start)

    def replace(
        self, lease: Lease, start: int, records: Sequence[bytes], inbox_start: int, blobs: Blobs
    ) -> None:
        kept = {"inbox_start": inbox_start, "kept": list(blobs)}
        if not self._write(_REPLACE, _write_params(lease, start, records) | kept, blobs):
            raise self._refusal(lease, start)

    def post(self, checkpoint_id: str, message: bytes, blobs: Blobs) -> None:
        if not self._write(_POST, {"id": checkpoint_id, "message": message}, blobs):
            raise CheckpointNotFoundError(checkpoint_id)

    def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        sql = "SELECT digest, data FROM blobs WHERE digest = ANY(:digests::text[])"
        return dict(self.rows(sql, digests=list(digests)))

    def mark_crashed(self, leases: Sequence[Lease]) -> None:
        """Release these leases, unless they are void, and leave their runs as crashed."""
        self.execute(_MARK_CRASHED, **_batch_params(leases))

    def expire_lease(self, checkpoint_id: str) -> None:
        """Count a run's owner as dead."""
        self.execute(_EXPIRE_LEASE, id=checkpoint_id)

    def fetch(self, sql: str, lock: str | None, params: dict[str, object]) -> list[Any]:
        """Run any statement that returns rows, under the advisory lock `lock` if one is named."""
        if lock is None:
            return self.rows(sql, **params)
        with self._db.transaction():
            advisory_lock(self._db, f"{self._schema} {lock}")
            return self.rows(sql, **params)

    def ensure_tables(self, table: str, ddl: str) -> None:
        """Run `ddl` unless `table` exists in the store's schema."""
        ensure_tables(self._db, self._schema, table, ddl)

    def execute(self, sql: str, /, **params: object) -> DriverCursor:
        params["lease"] = self._lease
        return self._db.execute(_for_psycopg(sql), params, binary=True)

    def transaction(self) -> AbstractContextManager[object]:
        return self._db.transaction()

    def lock_rows(self, table: str, condition: str, /, **params: object) -> int:
        sql = f"SELECT FROM {table} WHERE {condition} ORDER BY id FOR UPDATE"
        return self.execute(sql, **params).rowcount

    def erase_deleted(self) -> None:
        pass  # The server's vacuum frees the rows.

    def to_datetime(self, stored: datetime) -> datetime:
        return stored

    def _refusal(self, lease: Lease, start: int) -> Exception:
        """Why a write of records has found no run."""
        sql = f"SELECT records FROM runs WHERE {HOLDS_LEASE}"
        if owned := self.rows(sql, **lease_params(lease)):
            return errors.journal_gap(lease.checkpoint_id, start, owned[0][0])
        return errors.void_lease(lease.checkpoint_id)

    def _insert(self, lease: Lease, run: RunInfo, records: Sequence[bytes], blobs: Blobs) -> None:
        sql, params = _CREATE, _write_params(lease, 0, records) | run_params(run)
        if run.labels:
            sql += _ADD_LABELS
            params |= {"names": list(run.labels), "values": list(run.labels.values())}
        if not self._write(sql, params, blobs):
            raise CheckpointExistsError(run.checkpoint_id)

    def _write(self, parts: str, params: dict[str, object], blobs: Blobs) -> bool:
        """Run the parts of a write as one statement, and say whether they found their run."""
        if blobs:
            parts, params = parts + ADD_BLOBS, params | blob_params(blobs)
        return self.execute(f"{parts} SELECT FROM run", **params).rowcount > 0

    def _search(self, sql: str, query: RunQuery, **params: object) -> list[Any]:
        # Not prepared, because the best index depends on the values.
        statement, params = _for_psycopg(sql.format(index="")), query.params | params
        return self._db.execute(statement, params, binary=True, prepare=False).fetchall()

    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        return {}  # The condition needs only the row.


def _write_params(lease: Lease, start: int, records: Sequence[bytes]) -> dict[str, object]:
    span = {"start": start, "end": start + len(records), "records": list(records)}
    return lease_params(lease) | span


def _batch_params(leases: Sequence[Lease]) -> dict[str, object]:
    return {
        "ids": [lease.checkpoint_id for lease in leases],
        "tokens": [lease.token for lease in leases],
    }


@lru_cache
def _for_psycopg(sql: str) -> bytes:
    """Turn each `:name` into a binary parameter, and leave each `::type`."""
    return re.sub(r"(?<!:):(\w+)", r"%(\1)b", sql).encode()
