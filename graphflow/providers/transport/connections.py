"""Connection pools that live exactly as long as their event loop."""

import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from anyio.lowlevel import current_token


class Pool:
    """One loop's connections for one SDK. All models share it, so none needs closing."""

    def __init__(self, sdk: Any) -> None:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        self.http = sdk.DefaultAsyncHttpxClient(
            # A cookie set for one key must not travel with another.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            # A redirect would carry the prompt and custom headers to a host that nobody chose.
            follow_redirects=False,
            verify=_tls_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR")),
        )
        self.clients: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        """The SDK's client for each endpoint."""
        self.lifetime: AsyncGenerator[None, None] | None = None


@cache
def _tls_context(*settings: str | None) -> Any:
    """Loading certificates takes tens of milliseconds, too long to repeat for every loop."""
    import httpx2

    return httpx2.create_ssl_context()


_pools: dict[tuple[object, Any], Pool] = {}


async def current_pool(sdk: Any) -> Pool:
    """The running loop's pool for the SDK."""
    key = (current_token().native_token, sdk)
    pool = _pools.get(key)
    if pool is None:
        _forget_closed_loops()
        pool = _pools[key] = Pool(sdk)
        pool.lifetime = _close_with_loop(key)
        await anext(pool.lifetime)
    return pool


async def _close_with_loop(key: tuple[object, Any]) -> AsyncGenerator[None, None]:
    """A loop closes its suspended generators as it ends, and has no other shutdown hook."""
    try:
        yield
    finally:
        if pool := _pools.pop(key, None):
            await pool.http.aclose()


def _forget_closed_loops() -> None:
    """Leave to the garbage collector the pools of loops that were closed without a shutdown."""
    for key in list(_pools):
        loop: Any = key[0]
        with suppress(AttributeError):  # Only asyncio's loops can end this way.
            if loop.is_closed():
                _pools.pop(key, None)
