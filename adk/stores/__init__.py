"""Where runs are kept: three stores, and the protocol for writing your own."""

from adk.stores.memory import MemoryStore
from adk.stores.postgres.store import PostgresStore
from adk.stores.sqlite.store import SQLiteStore
from adk.stores.store import Ending, Lease, RunInfo, Status, Store

__all__ = [
    "Ending",
    "Lease",
    "MemoryStore",
    "PostgresStore",
    "RunInfo",
    "SQLiteStore",
    "Status",
    "Store",
]
