"""The sessions of browsers that have signed in with the server's token.

The store lists the open ones, so all its servers agree, before and after a restart. A list of
closed ones would not do: a store in memory would forget it, and let their cookies in again.
"""

import hmac
import secrets
import time
from datetime import UTC, datetime, timedelta

from adk.stores.store import Item, Store

SESSION_SECONDS = 12 * 3600
_NAMESPACE = "sign-in"


class Sessions:
    """Opens, recognises and closes sessions. Each is known by its cookie's value."""

    def __init__(self, store: Store, token: str) -> None:
        self._store, self._token = store, token
        # Browsers share cookies between ports, so the cookie's name depends on the token.
        self.cookie_name = f"graphflow_{self._sign('name')[:8]}"

    async def open(self) -> str:
        """Begin a session, and return its cookie's value."""
        cookie, until = secrets.token_urlsafe(), _now() + timedelta(seconds=SESSION_SECONDS)
        item = Item(namespace=_NAMESPACE, key=self._sign(cookie), data=b"", expires_at=until)
        await self._store.put_item(item)
        return cookie

    async def is_open(self, cookie: str) -> bool:
        """Whether a session has begun with this token, and has neither expired nor been closed."""
        return await self._store.get_item(_NAMESPACE, self._sign(cookie), now=_now()) is not None

    async def close(self, cookie: str) -> None:
        """End a session, if it is open."""
        await self._store.delete_item(_NAMESPACE, self._sign(cookie))

    def _sign(self, text: str) -> str:
        """The store holds no cookie that its reader could use, and a new token voids them all."""
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()


def _now() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)
