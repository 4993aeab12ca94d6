"""The SQL that is particular to PostgreSQL.

A lease lasts until `expires_at`, which each write and renewal moves on. It is measured on the
database's clock, so the machines' clocks need not agree.

Each write to an existing run is a single statement, with no transaction around it. So it takes one
round trip, and a client that freezes never holds a lock on the run's row that would block a claim.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import errors
from adk.stores.postgres.schema import advisory_lock, ensure_tables
from adk.stores.postgres.settings import DriverConnection, PostgresSettings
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
from adk.stores.store import Ending, Lease, RunInfo

_EXPIRY = "clock_timestamp() + :lease"

_ADD_RECORDS = """
    INSERT INTO records
    SELECT run.id, :start + number - 1, data
    FROM run, unnest(:records::bytea[]) WITH ORDINALITY AS new (data, number)
    ON CONFLICT DO NOTHING
"""

_CREATE = f"""
    WITH run AS (
        INSERT INTO runs (checkpoint_id, target, conversation_id, token, expires_at, created_at,
                          updated_at, records)
        VALUES (:id, :target, :conversation, :token, {_EXPIRY}, :created_at, :at, :end)
        ON CONFLICT (checkpoint_id) DO NOTHING RETURNING id
    ), added AS ({_ADD_RECORDS})
    SELECT FROM run
"""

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
        WHERE {HOLDS_LEASE} AND records >= :start RETURNING id
    ), added AS ({_ADD_RECORDS})
    SELECT FROM run
"""

_END = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, :end), {SET_ENDING}
        WHERE {HOLDS_LEASE} AND records >= :start RETURNING id, conversation_id
    ), added AS ({_ADD_RECORDS}), entered AS (
        INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry::bytea
        FROM run WHERE conversation_id IS NOT NULL AND :entry::bytea IS NOT NULL
    )
    SELECT FROM run
"""

_POST = """
    WITH run AS (UPDATE runs SET letters = letters + 1 WHERE checkpoint_id = :id RETURNING *)
    INSERT INTO letters SELECT id, run.letters - 1, :message FROM run
"""

# Rows are locked in the order of their ids, so that two connections cannot deadlock here.
_MARK_CRASHED = """
    UPDATE runs SET token = NULL, left_as = 'crashed', timer = NULL WHERE id IN (
        SELECT id FROM runs WHERE checkpoint_id = ANY(:ids) AND token = ANY(:tokens)
        ORDER BY id FOR UPDATE
    )
"""

_EXPIRE_LEASE = "UPDATE runs SET expires_at = '-infinity' WHERE checkpoint_id = :id"


class PostgresStatements(Statements):
    """The store's operations on a psycopg connection in autocommit mode."""

    OWNER_IS_DEAD = "(token IS NOT NULL AND expires_at < now())"
    SET_OWNER = f"token = :token, expires_at = {_EXPIRY}"
    SELECT_ITEMS = (
        "SELECT data FROM runs LEFT JOIN {table} ON run = id "
        "WHERE checkpoint_id = :id ORDER BY position"
    )

    def __init__(self, db: DriverConnection, settings: PostgresSettings) -> None:
        self._db, self._schema = db, settings.schema
        self._lease = timedelta(seconds=settings.lease)

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        if not exclusive:
            self._insert(lease, run, records)
            return
        with self._db.transaction():
            advisory_lock(self._db, f"conversation {self._schema} {run.conversation_id}")
            self._check_conversation_is_free(run)
            self._insert(lease, run, records)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        return dict(self._fetch(_RENEW, **_batch_params(leases)))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        params = _write_params(lease, start, records) | (ending_params(ending) if ending else {})
        if self._execute(_END if ending else _APPEND, **params).rowcount:
            return
        if owned := self._fetch(f"SELECT records FROM runs WHERE {HOLDS_LEASE}", **params):
            raise errors.journal_gap(lease.checkpoint_id, start, owned[0][0])
        raise errors.void_lease(lease.checkpoint_id)

    def post(self, checkpoint_id: str, message: bytes) -> None:
        if not self._execute(_POST, id=checkpoint_id, message=message).rowcount:
            raise CheckpointNotFoundError(checkpoint_id)

    def mark_crashed(self, leases: Sequence[Lease]) -> None:
        """Release these leases, unless they are void, and leave their runs as crashed."""
        self._execute(_MARK_CRASHED, **_batch_params(leases))

    def expire_lease(self, checkpoint_id: str) -> None:
        """Count a run's owner as dead."""
        self._execute(_EXPIRE_LEASE, id=checkpoint_id)

    def fetch(self, sql: str, lock: str | None, params: dict[str, object]) -> list[Any]:
        """Run any statement that returns rows, under the advisory lock `lock` if one is named."""
        if lock is None:
            return self._fetch(sql, **params)
        with self._db.transaction():
            advisory_lock(self._db, f"{self._schema} {lock}")
            return self._fetch(sql, **params)

    def ensure_tables(self, table: str, ddl: str) -> None:
        """Run `ddl` unless `table` exists in the store's schema."""
        ensure_tables(self._db, self._schema, table, ddl)

    def _insert(self, lease: Lease, run: RunInfo, records: Sequence[bytes]) -> None:
        params = _write_params(lease, 0, records) | run_params(run)
        if not self._execute(_CREATE, **params).rowcount:
            raise CheckpointExistsError(run.checkpoint_id)

    def _execute(self, sql: str, /, **params: object) -> DriverCursor:
        params["lease"] = self._lease
        return self._db.execute(_for_psycopg(sql), params, binary=True)

    def _search(self, sql: str, query: RunQuery) -> list[Any]:
        # Not prepared, because the best index depends on the values.
        statement = _for_psycopg(sql.format(index=""))
        return self._db.execute(statement, vars(query), binary=True, prepare=False).fetchall()

    def _dead_owner_params(self, checkpoint_id: str | None) -> dict[str, object]:
        return {}  # The condition needs only the row.

    def _to_datetime(self, stored: datetime) -> datetime:
        return stored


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
