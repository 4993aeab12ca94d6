"""Posting JSON to a model server, over connections that live as long as their event loop."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from functools import cache
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from anyio.lowlevel import current_token
from pydantic_core import to_json

from graphflow.base.validate import Duration, positive_seconds
from graphflow.models.errors import (
    AuthenticationError,
    BadRequestError,
)
from graphflow.providers.transport.config import Credential, ServerConfig, Vendor
from graphflow.providers.transport.errors import ModelErrorFactory, ProviderErrorBody
from graphflow.providers.transport.response import EndpointResponse

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 10.0


class Endpoint:
    """One server. It holds no connection itself, so any event loop or thread can use it."""

    def __init__(
        self,
        vendor: Vendor,
        *,
        base_url: str | None,
        api_key: Credential | None,
        headers: Mapping[str, Credential] | None,
        timeout: Duration | None,
    ) -> None:
        self.config = ServerConfig(vendor, base_url, api_key, headers or {})
        self._timeout = None if timeout is None else positive_seconds(timeout, "timeout=")
        self.errors = ModelErrorFactory(self.config, self._timeout)

    async def post(self, path: str, body: Mapping[str, Any]) -> EndpointResponse:
        """Send the fields of `body` that are not None. Use the result with `async with`.

        This uses the SDK's raw `post`. Its typed methods walk every field of the history and build
        a pydantic model of every chunk, which costs more than all the rest of a call.
        """
        config, vendor = self.config, self.config.vendor
        if config.url == vendor.default_url and not (config.key or config.headers):
            raise AuthenticationError(
                f"No API key for {config.url}. Set {vendor.key_variable} or pass api_key=. "
                f"For a server that needs none, set {vendor.url_variable} or pass base_url=."
            )
        content = encode_json({key: value for key, value in body.items() if value is not None})
        sdk = import_module(vendor.package)
        import httpx2

        headers = config.headers if config.key else {"Authorization": sdk.omit, **config.headers}
        try:
            client = await self._client(sdk)
            response = await client.post(
                path,
                cast_to=httpx2.Response,
                content=content,
                options={"headers": headers},
                stream=True,
            )
        except sdk.APIStatusError as error:
            self.config.redact_chain(error)
            reported = ProviderErrorBody.parse(error.body, error.status_code)
            raise self.errors.reported(reported, error.response.headers) from error
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            self.config.redact_chain(error)
            raise self.errors.send_failed(error) from error
        return EndpointResponse(response, self.errors, self.config)

    async def _client(self, sdk: Any) -> Any:
        pool = await _current_pool(sdk)
        client = pool.clients.get(self)
        if client is None:
            connect = min(self._timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
            client = pool.clients[self] = getattr(sdk, self.config.vendor.client_class)(
                base_url=self.config.url,
                # Given no key, an SDK would look for other credentials on this machine.
                api_key=self.config.key or "unsent",
                default_query=self.config.query,
                timeout=sdk.Timeout(self._timeout, connect=connect),
                max_retries=0,
                http_client=pool.http,
                **self.config.vendor.client_options,
            )
        return client


def encode_json(value: object) -> bytes:
    """A request, or a part of one, as JSON. Raises BadRequestError."""
    try:
        return to_json(value, fallback=_as_dict)
    except ValueError as error:
        raise BadRequestError(f"The request cannot be written as JSON: {error}") from error


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


class _HttpPool:
    """One event loop's connections for one SDK. All models share it, so no model needs closing."""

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
        self.closer: AsyncGenerator[None, None] | None = None
        """Keeps `_close_with_loop` alive: an event loop holds its generators only weakly."""


@cache
def _tls_context(*settings: str | None) -> Any:
    """Cached, since loading certificates takes tens of milliseconds.

    httpx reads the environment itself, so `settings` only serves as the cache key.
    """
    import httpx2

    return httpx2.create_ssl_context()


_pools: dict[tuple[object, Any], _HttpPool] = {}


async def _current_pool(sdk: Any) -> _HttpPool:
    """The running loop's pool for the SDK."""
    key = (current_token().native_token, sdk)
    pool = _pools.get(key)
    if pool is None:
        _forget_closed_loops()
        pool = _pools[key] = _HttpPool(sdk)
        pool.closer = _close_with_loop(key)
        await anext(pool.closer)
    return pool


async def _close_with_loop(key: tuple[object, Any]) -> AsyncGenerator[None, None]:
    """Close a pool when its event loop ends.

    A loop has no shutdown hook, but it does close every async generator that is still suspended.
    """
    try:
        yield
    finally:
        if pool := _pools.pop(key, None):
            await pool.http.aclose()


def _forget_closed_loops() -> None:
    """Drop the pools of loops that were closed by hand, without `shutdown_asyncgens`."""
    for key in list(_pools):
        loop = key[0]
        if isinstance(loop, asyncio.AbstractEventLoop) and loop.is_closed():
            _pools.pop(key, None)
