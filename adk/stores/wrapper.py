"""The base of a store that changes a few methods of another."""

from typing import TYPE_CHECKING, Any

from adk.stores.store import Store

STORE_METHODS = tuple(name for name in vars(Store) if not name.startswith("_"))


class StoreWrapper:
    """Has the wrapped store's own method for each one that a subclass does not define."""

    def __init__(self, store: Store) -> None:
        for name in STORE_METHODS:
            if not hasattr(self, name):
                setattr(self, name, getattr(store, name))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
