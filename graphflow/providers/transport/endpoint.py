"""Posting JSON to a model server, over connections that live as long as their event loop."""

import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

import anyio
from anyio.lowlevel import current_token
from pydantic_core import from_json, to_json

from graphflow.base.validate import Duration, positive_seconds
from graphflow.models.errors import (
    AuthenticationError,
    BadRequestError,
    IncompleteStreamError,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
)
from graphflow.providers.transport.config import Address, Secret, Vendor
from graphflow.providers.transport.errors import Complaint, retry_after

if TYPE_CHECKING:
    import httpx2

DEFAULT_TIMEOUT = 600.0
_CONNECT_TIMEOUT = 10.0
_DRAIN_TIMEOUT = 0.25
_LONGEST_QUOTE = 1000


class Endpoint:
    """One server. It holds no connection, so any loop and thread can use it."""

    def __init__(
        self,
        vendor: Vendor,
        *,
        base_url: str | None,
        api_key: Secret | None,
        headers: Mapping[str, Secret] | None,
        timeout: Duration | None,
    ) -> None:
        self.address = Address(vendor, base_url, api_key, headers or {})
        self._vendor = vendor
        self._timeout = None if timeout is None else positive_seconds(timeout, "timeout=")

    async def post(self, path: str, body: Mapping[str, Any]) -> "Response":
        """Send the fields of `body` that are not None. Use the result with `async with`.

        Bytes go in and out through the SDK's `post`: its typed methods walk every field of the
        history and build a model of every chunk, which costs more than all the rest of a call.
        """
        address, vendor = self.address, self._vendor
        if address.url == vendor.default_url and not (address.key or address.headers):
            raise AuthenticationError(
                f"No API key for {address.url}. Set {vendor.key_variable} or pass api_key=. "
                f"For a server that needs none, set {vendor.url_variable} or pass base_url=."
            )
        content = encode({key: value for key, value in body.items() if value is not None})
        sdk = import_module(vendor.package)
        import httpx2

        headers = address.headers if address.key else {"Authorization": sdk.omit, **address.headers}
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
            complaint = Complaint.read(error.body, error.status_code)
            raise self.refused(complaint, error.response.headers) from self._cleaned(error)
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            raise self._unanswered(error) from self._cleaned(error)
        return Response(self, response)

    async def _client(self, sdk: Any) -> Any:
        pool = await current_pool(sdk)
        client = pool.clients.get(self)
        if client is None:
            connect = min(self._timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
            client = pool.clients[self] = getattr(sdk, self._vendor.client_class)(
                base_url=self.address.url,
                # Given no key, an SDK would look for other credentials on this machine.
                api_key=self.address.key or "unsent",
                default_query=self.address.query,
                timeout=sdk.Timeout(self._timeout, connect=connect),
                max_retries=0,
                http_client=pool.http,
                **self._vendor.client_options,
            )
        return client

    def refused(self, complaint: Complaint, headers: Mapping[str, str]) -> ModelError:
        """The error for a server's complaint."""
        kind, status = complaint.kind, complaint.status
        what = f"answered {status}" if status else "reported an error"
        text = f"{self.address.url} {what}: {self._quote(complaint.message) or '(no message)'}"
        if kind is AuthenticationError:
            text += f" (check {self._vendor.key_variable} or api_key=)"
        elif status and (status < 400 or status in (404, 405)):
            like = self._vendor.default_url
            text += f" (check the model's name, and {self._url_setting}, which is like {like})"
        return kind(text, status=status, retry_after=retry_after(headers))

    def unreadable(self, payload: object) -> ModelError:
        """The error for a reply in another format than the API's."""
        if isinstance(payload, bytes):
            payload = payload.decode(errors="replace")
        return ModelError(
            f"{self.address.url} did not answer in this API's format. Check {self._url_setting}, "
            f"and that the model class suits the server. It sent: {self._quote(str(payload))}"
        )

    def broke_off(self, how: str) -> IncompleteStreamError:
        """The error for half a reply."""
        return IncompleteStreamError(f"The reply from {self.address.url} broke off: {how}.")

    def read_failed(self, error: Exception) -> ModelError:
        """The error for a connection that failed in the middle of a reply."""
        if _is_silence(self._cleaned(error)):
            return self._timed_out()
        return self.broke_off(self._quote(str(error)) or "the connection was lost")

    def _unanswered(self, error: Exception) -> ModelError:
        if _is_silence(error):
            return self._timed_out()
        cause = error.__cause__ or error
        reason = self._quote(str(cause)) or type(cause).__name__
        return ModelConnectionError(
            f"Could not reach {self.address.url} ({reason}). Check that the server is running, "
            f"and that {self._url_setting} points to it."
        )

    def _timed_out(self) -> ModelError:
        return ModelTimeoutError(
            f"{self.address.url} was silent for {self._timeout} s. If it is only slow, "
            "raise the model's timeout=."
        )

    @property
    def _url_setting(self) -> str:
        return f"base_url= or {self._vendor.url_variable}"

    def _quote(self, text: str) -> str:
        text = " ".join(self.address.redact(text).split())
        return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"

    def _cleaned(self, error: Exception) -> Exception:
        self.address.redact_chain(error)
        return error


class Response:
    """A successful response whose body is still to be read."""

    def __init__(self, endpoint: Endpoint, response: "httpx2.Response") -> None:
        self.headers = response.headers
        self._endpoint = endpoint
        self._response = response
        self._body = response.aiter_bytes()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._response.is_closed:
            with anyio.CancelScope(shield=True):
                await self._response.aclose()
        with suppress(RuntimeError):  # A loop that is ending may be closing it already.
            await self._body.aclose()

    async def receive(self) -> bytes:
        """The next bytes, or none at the end."""
        try:
            return await anext(self._body, b"")
        except Exception as error:
            raise self._endpoint.read_failed(error) from error

    async def drain(self) -> None:
        """Read to the end so that the connection can be used again, unless the server dawdles."""
        with anyio.move_on_after(_DRAIN_TIMEOUT), suppress(ModelError):
            while await self.receive():
                pass

    async def json(self) -> dict[str, Any]:
        """The whole body."""
        pieces = []
        while piece := await self.receive():
            pieces.append(piece)
        return self.parse(b"".join(pieces).strip())

    def parse(self, payload: bytes, is_error: bool = False) -> dict[str, Any]:
        """A body or an event as an object. Servers put errors in both, under status 200."""
        try:
            value = from_json(payload, allow_inf_nan=False)
        except ValueError:
            value = None
        if is_error or (isinstance(value, dict) and value.get("error")):
            complaint = Complaint.read(value or payload.decode(errors="replace"))
            raise self._endpoint.refused(complaint, self.headers)
        if isinstance(value, dict):
            return value
        if payload[:1] in (b"{", b""):
            raise self._endpoint.broke_off("its JSON is incomplete or damaged")
        raise self._endpoint.unreadable(payload)


def _is_silence(error: Exception) -> bool:
    """Whether a server that was reached took too long. An SDK may have wrapped the timeout."""
    import httpx2

    timeouts = (httpx2.ReadTimeout, httpx2.WriteTimeout, httpx2.PoolTimeout)
    return isinstance(error, timeouts) or isinstance(error.__cause__, timeouts)


def encode(value: object) -> bytes:
    """Part of a request as JSON."""
    try:
        return to_json(value, fallback=_as_dict)
    except ValueError as error:
        raise BadRequestError(f"The request cannot be written as JSON: {error}") from error


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is no JSON value")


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
