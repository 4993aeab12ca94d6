"""A fleet's tables, which are added to the store's schema on first use."""

from typing import Any

from adk.stores.postgres.store import PostgresStore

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
# Apart from the others, so that it is also added to a fleet that was made without it.
_BATCHES = """
CREATE TABLE fleet_batches (
    run bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    queue text NOT NULL,
    workflow text NOT NULL
)
"""


class FleetTables:
    """Runs statements on the store's own connections."""

    def __init__(self, store: PostgresStore) -> None:
        self.database = store.database
        self._fleet_id = ""

    async def fleet_id(self) -> str:
        """Names this store in Temporal, so that fleets can share a namespace."""
        if not self._fleet_id:
            self._fleet_id = await self._open()
        return self._fleet_id

    async def rows(
        self, sql: str, *, key: str | None = None, lock: str | None = None, **values: object
    ) -> list[Any]:
        """Run one statement as `PostgresDatabase.fetch` does, once the tables are there."""
        await self.fleet_id()
        return await self.database.fetch(sql, key=key, lock=lock, **values)

    async def _open(self) -> str:
        await self.database.ensure_tables("fleet", _TABLES)
        ((id, version),) = await self.database.fetch("SELECT id, version FROM fleet")
        if version != VERSION:
            raise self.database.error(
                f"the fleet's tables in schema {self.database.schema!r} have format version "
                f"{version}, and this Graphflow reads version {VERSION}. They were left as they "
                "are; upgrade Graphflow"
            )
        await self.database.ensure_tables("fleet_batches", _BATCHES)
        return str(id)
