"""Where runs are kept: three stores, and the protocol for writing your own."""

from typing import TYPE_CHECKING

from adk.stores.memory import MemoryStore
from adk.stores.store import (
    ConversationInfo,
    Ending,
    Item,
    Lease,
    RunFilter,
    RunInfo,
    Status,
    Store,
)
from graphflow.base.lazy import lazy_exports

if TYPE_CHECKING:
    from adk.stores.postgres.index.index import PostgresIndex
    from adk.stores.postgres.store import PostgresStore
    from adk.stores.sqlite.store import SQLiteStore
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        PostgresIndex="postgres.index.index",
        PostgresStore="postgres.store",
        SQLiteStore="sqlite.store",
    )

__all__ = [
    "ConversationInfo",
    "Ending",
    "Item",
    "Lease",
    "MemoryStore",
    "PostgresIndex",
    "PostgresStore",
    "RunFilter",
    "RunInfo",
    "SQLiteStore",
    "Status",
    "Store",
]
