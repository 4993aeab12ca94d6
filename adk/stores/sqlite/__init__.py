"""A store in one SQLite file."""

from adk.stores.sqlite.store import SQLiteStore as SQLiteStore
