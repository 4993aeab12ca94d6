"""A store in a PostgreSQL database."""

from adk.stores.postgres.store import PostgresStore as PostgresStore
