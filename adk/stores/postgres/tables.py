"""The operations that PostgreSQL does in its own way.

Each write to an existing run is one statement. It takes one round trip, and a client that freezes
never holds the run's row, so it cannot hold up a takeover.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.stores import refusals
from adk.stores.postgres.link import Link
from adk.stores.postgres.server import take_turn
from adk.stores.sql.query import Query
from adk.stores.sql.session import LEFT, OWNED, Cursor, ending_values, lease_values, run_values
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

# Most renewals only read: a lease is written anew once a fifth of it is used up.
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
        WHERE {OWNED} AND records >= :start RETURNING id
    ), added AS ({_ADD_RECORDS})
    SELECT FROM run
"""

_END = f"""
    WITH run AS (
        UPDATE runs SET records = greatest(records, :end), {LEFT}
        WHERE {OWNED} AND records >= :start RETURNING id, conversation_id
    ), added AS ({_ADD_RECORDS}), entered AS (
        INSERT INTO entries (conversation_id, data) SELECT conversation_id, :entry::bytea
        FROM run WHERE conversation_id IS NOT NULL AND :entry::bytea IS NOT NULL
    )
    SELECT FROM run
"""

_POST = """
    WITH run AS (UPDATE runs SET letters = letters + 1 WHERE checkpoint_id = :id RETURNING *)
    INSERT INTO letters SELECT id, run.letters - 1, :letter FROM run
"""


class PostgresSession(Link):
    """Leases are measured on the database's clock, so the machines' clocks need not agree."""

    DEAD = "(token IS NOT NULL AND expires_at < now())"
    OWN = f"token = :token, expires_at = {_EXPIRY}"
    ITEMS = (
        "SELECT data FROM runs LEFT JOIN {table} ON run = id "
        "WHERE checkpoint_id = :id ORDER BY position"
    )

    def create(self, lease: Lease, run: RunInfo, records: Sequence[bytes], exclusive: bool) -> None:
        if not exclusive:
            self._insert(lease, run, records)
            return
        with self.db.transaction():
            take_turn(self.db, f"conversation {self.server.schema} {run.conversation_id}")
            self._check_conversation(run)
            self._insert(lease, run, records)

    def renew(self, leases: Sequence[Lease]) -> dict[str, int]:
        ids, tokens = [each.checkpoint_id for each in leases], [each.token for each in leases]
        return dict(self._rows(_RENEW, ids=ids, tokens=tokens))

    def append(
        self, lease: Lease, start: int, records: Sequence[bytes], ending: Ending | None
    ) -> None:
        values = _write_values(lease, start, records) | (ending_values(ending) if ending else {})
        if self._execute(_END if ending else _APPEND, **values).rowcount:
            return
        if owned := self._rows(f"SELECT records FROM runs WHERE {OWNED}", **values):
            raise refusals.gap(lease.checkpoint_id, start, owned[0][0])
        raise refusals.void_lease(lease.checkpoint_id)

    def post(self, checkpoint_id: str, letter: bytes) -> None:
        if not self._execute(_POST, id=checkpoint_id, letter=letter).rowcount:
            raise CheckpointNotFoundError(checkpoint_id)

    def fetch(self, sql: str, lock: str | None, values: dict[str, object]) -> list[Any]:
        if lock is None:
            return self._rows(sql, **values)
        with self.db.transaction():
            take_turn(self.db, f"{self.server.schema} {lock}")
            return self._rows(sql, **values)

    def ensure_tables(self, table: str, ddl: str) -> None:
        with self.db.transaction():
            take_turn(self.db, f"schema {self.server.schema}")
            query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = %s"
            if not self.db.execute(query, (self.server.schema, table)).rowcount:
                self.db.execute(ddl.encode())

    def _insert(self, lease: Lease, run: RunInfo, records: Sequence[bytes]) -> None:
        values = _write_values(lease, 0, records) | run_values(run)
        if not self._execute(_CREATE, **values).rowcount:
            raise CheckpointExistsError(run.checkpoint_id)

    def _execute(self, sql: str, **values: object) -> Cursor:
        values["lease"] = timedelta(seconds=self.server.lease)
        return self.db.execute(_for_psycopg(sql), values, binary=True)

    def _search(self, sql: str, query: Query) -> list[Any]:
        # Not prepared: the best index depends on the values.
        statement = _for_psycopg(sql.format(index=""))
        return self.db.execute(statement, vars(query), binary=True, prepare=False).fetchall()

    def _look_for_the_dead(self, checkpoint_id: str | None) -> dict[str, object]:
        return {}  # the table tells

    def _moment(self, stored: datetime) -> datetime:
        return stored


def _write_values(lease: Lease, start: int, records: Sequence[bytes]) -> dict[str, object]:
    span = {"start": start, "end": start + len(records), "records": list(records)}
    return lease_values(lease) | span


@lru_cache
def _for_psycopg(sql: str) -> bytes:
    """Turn each `:name` into a binary parameter, and leave each `::type`."""
    return re.sub(r"(?<!:):(\w+)", r"%(\1)b", sql).encode()
