"""A fleet's tables, which are added to the store's schema on first use."""

from typing import Any, cast

from adk.stores.postgres.server import take_turn
from adk.stores.postgres.store import PostgresStore
from adk.stores.postgres.tables import PostgresSession
from adk.stores.sql.job import Job
from adk.stores.sql.session import Session

VERSION = 1
"""Of these tables, and of the entries that the feed holds."""

_TABLES = f"""
CREATE TABLE fleet (id text NOT NULL, version integer NOT NULL);
INSERT INTO fleet VALUES (left(md5(gen_random_uuid()::text), 12), {VERSION});
CREATE TABLE fleet_queues (
    run bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    queue text NOT NULL,
    parent bigint REFERENCES runs ON DELETE CASCADE
);
CREATE INDEX fleet_queues_by_parent ON fleet_queues (parent) WHERE parent IS NOT NULL;
-- A child run is deleted with its parent, whichever runner does that.
CREATE FUNCTION fleet_delete_child() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
AS 'BEGIN DELETE FROM runs WHERE id = OLD.run; RETURN NULL; END';
CREATE TRIGGER fleet_delete_child AFTER DELETE ON fleet_queues
FOR EACH ROW WHEN (OLD.parent IS NOT NULL) EXECUTE FUNCTION fleet_delete_child();
CREATE TABLE fleet_feed (
    run bigint REFERENCES runs ON DELETE CASCADE,
    position bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    data bytea NOT NULL,
    PRIMARY KEY (run, position)
);
CREATE INDEX fleet_feed_by_age ON fleet_feed (at);
CREATE TABLE fleet_slots (
    holder text PRIMARY KEY,
    name text NOT NULL,
    checkpoint_id text COLLATE "C" NOT NULL,
    token text NOT NULL
);
CREATE TABLE fleet_rates (name text PRIMARY KEY, next_start timestamptz NOT NULL);
CREATE TABLE fleet_schedules (id text PRIMARY KEY, data bytea NOT NULL);
"""


class Tables:
    """Runs statements on the store's own connections."""

    def __init__(self, store: PostgresStore) -> None:
        self.store = store
        self._fleet_id = ""

    async def fleet_id(self) -> str:
        """Names this store in Temporal, so that fleets can share a namespace."""
        if not self._fleet_id:
            self._fleet_id = await self.store._do(None, Job(_open))
        return self._fleet_id

    async def rows(
        self, sql: str, *, key: str | None = None, turn: str | None = None, **values: object
    ) -> list[Any]:
        """Run one statement. Those with one `key` keep their order, and one `turn` is exclusive."""

        def work(opened: Session) -> list[Any]:
            session = cast(PostgresSession, opened)
            if turn is None:
                return session._rows(sql, **values)
            with session.db.transaction():
                take_turn(session.db, f"{session.server.schema} {turn}")
                return session._rows(sql, **values)

        await self.fleet_id()
        return await self.store._do(key, Job(work))


def _open(opened: Session) -> str:
    session = cast(PostgresSession, opened)
    db, schema = session.db, session.server.schema
    with db.transaction():
        take_turn(db, f"schema {schema}")
        query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = 'fleet'"
        if not db.execute(query, (schema,)).rowcount:
            db.execute(_TABLES.encode())
        ((id, version),) = db.execute("SELECT id, version FROM fleet").fetchall()
    if version != VERSION:
        raise session.server.fault(
            f"the fleet's tables in schema {schema!r} have format version {version}, and this "
            f"Graphflow reads version {VERSION}. They were left as they are; upgrade Graphflow"
        )
    return str(id)
