"""The SDKs' clients, ours or the user's. Connections live as long as their event loop."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack
from functools import cache, partial
from importlib import import_module
from typing import Any, Protocol
from weakref import WeakKeyDictionary, ref

from anyio.lowlevel import current_token

from graphflow.errors import DefinitionError
from graphflow.providers.transport.config import ANTHROPIC, ServerConfig, Vendor

NO_KEY = "unsent"
"""What an SDK gets in place of a key, so that it looks for no other credentials on the machine."""


class _AsyncSdkClient(Protocol):
    async def close(self) -> None: ...


class _GoogleClient(Protocol):
    @property
    def aio(self) -> object: ...


class _AsyncHttpClient(Protocol):
    async def aclose(self) -> None: ...


SdkClient = _AsyncSdkClient | Callable[[], _AsyncSdkClient]
"""An async client of the vendor's SDK, or a function that makes a new one."""
GoogleClient = _GoogleClient | Callable[[], _GoogleClient]
"""A `google.genai.Client`, or a function that makes a new one."""
HttpClient = _AsyncHttpClient | Callable[[], _AsyncHttpClient]
"""An `httpx2.AsyncClient`, or a function that makes a new one."""


def sdk_client_from(given: SdkClient, vendor: Vendor) -> Any:
    """The client that was given, or one from the function that was. Raises DefinitionError."""
    client: Any = given() if callable(given) else given
    packages = {cls.__module__.partition(".")[0] for cls in type(client).__mro__}
    if vendor.package not in packages or not hasattr(client, "__aenter__"):
        raise DefinitionError(
            f"client= takes an async client of the {vendor.package} package, such as "
            f"{vendor.client_class}, or a function that makes one, not {type(client).__name__}."
        )
    return client


def _http_client_from(given: HttpClient) -> Any:
    client = given() if callable(given) else given
    if not isinstance(client, import_module("httpx2").AsyncClient):
        raise DefinitionError(
            "http_client= takes an httpx2.AsyncClient, or a function that makes one, not "
            f"{type(client).__module__}.{type(client).__name__}."
        )
    return client


async def _pass_on(request: Any, call_next: Any) -> Any:
    return await call_next(request)


class Clients:
    """Provides one endpoint's client on each event loop: the user's, or else a default one."""

    def __init__(
        self, config: ServerConfig, client: SdkClient | None, http_client: HttpClient | None
    ) -> None:
        self._config, self._client, self._http_client = config, client, http_client
        if http_client is not None and not callable(http_client):
            _http_client_from(http_client)
        is_shared = any(given and not callable(given) for given in (client, http_client))
        self.headers = {"Connection": "close"} if is_shared else {}
        """A user's client object must keep no connection, which would fail on another loop."""

    async def current(self, sdk: Any) -> Any:
        """The client for the running loop. `sdk` is the module that defines its class."""
        pool = await _current_pool(sdk)
        client = pool.clients.get(self)
        if client is None:
            make = self._make_default if self._client is None else self._make_users
            client = pool.clients[self] = make(sdk, pool)
            await pool.close_abandoned()
        return client

    def _http(self, pool: "HttpPool") -> Any:
        if self._http_client is None:
            return pool.http
        http = _http_client_from(self._http_client)
        if http is not self._http_client:
            pool.closers[ref(self)] = http.aclose
        return http

    def _make_default(self, sdk: Any, pool: "HttpPool") -> Any:
        config = self._config
        return getattr(sdk, config.vendor.client_class)(
            base_url=config.request_url,
            api_key=config.key or NO_KEY,
            default_query=config.query,
            http_client=self._http(pool),
            **config.vendor.client_options,
        )

    def _make_users(self, sdk: Any, pool: "HttpPool") -> Any:
        assert self._client is not None
        vendor = self._config.vendor
        client = sdk_client_from(self._client, vendor)
        if client is not self._client:
            pool.closers[ref(self)] = client.close
        if vendor.client_options:
            client = client.with_options(**vendor.client_options)
        if vendor is ANTHROPIC and isinstance(client, sdk.AsyncAnthropicBedrock):
            # With any middleware, the SDK turns AWS's binary stream into server-sent events.
            client = client.with_middleware(_pass_on)
        return client


class HttpPool:
    """One event loop's connections for one SDK. All models share it, so no model needs closing."""

    def __init__(self, sdk: Any) -> None:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx2

        limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
        plain = partial(httpx2.AsyncClient, limits=limits)
        self.tls = _tls_context(os.getenv("SSL_CERT_FILE"), os.getenv("SSL_CERT_DIR"))
        self.http = getattr(sdk, "DefaultAsyncHttpxClient", plain)(
            # A cookie set for one key must not travel with another.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            verify=self.tls,
        )
        self.clients: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        """The SDK's client for each endpoint."""
        self.closers: dict[ref[Clients], Callable[[], Awaitable[None]]] = {}
        """How to close what a user's function has made for an endpoint."""
        self.shutdown_hook: AsyncGenerator[None, None] | None = None
        """Keeps `_close_with_loop` alive: an event loop holds its generators only weakly."""

    async def close_abandoned(self) -> None:
        """Close what was made for models that are gone, so that it does not pile up."""
        for owner in [owner for owner in self.closers if owner() is None]:
            if close := self.closers.pop(owner, None):
                await close()


@cache
def _tls_context(*settings: str | None) -> Any:
    """Cached, since loading certificates takes tens of milliseconds.

    httpx reads the environment itself, so `settings` only serves as the cache key.
    """
    import httpx2

    return httpx2.create_ssl_context()


_pools: dict[tuple[object, Any], HttpPool] = {}


async def _current_pool(sdk: Any) -> HttpPool:
    """The running loop's pool for the SDK."""
    key = (current_token().native_token, sdk)
    pool = _pools.get(key)
    if pool is None:
        _forget_closed_loops()
        pool = _pools[key] = HttpPool(sdk)
        pool.shutdown_hook = _close_with_loop(key)
        await anext(pool.shutdown_hook)
    return pool


async def _close_with_loop(key: tuple[object, Any]) -> AsyncGenerator[None, None]:
    """Close a pool when its event loop ends.

    A loop has no shutdown hook, but it does close every async generator that is still suspended.
    """
    try:
        yield
    finally:
        if pool := _pools.pop(key, None):
            async with AsyncExitStack() as stack:
                for close in (pool.http.aclose, *pool.closers.values()):
                    stack.push_async_callback(close)


def _forget_closed_loops() -> None:
    """Drop the pools of loops that were closed by hand, without `shutdown_asyncgens`."""
    for key in list(_pools):
        loop = key[0]
        if isinstance(loop, asyncio.AbstractEventLoop) and loop.is_closed():
            _pools.pop(key, None)
