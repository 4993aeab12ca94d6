"""Posting JSON to a model server, and reading its response whole or as server-sent events."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic_core import from_json, to_json

from graphflow.base.validate import Duration, positive_seconds
from graphflow.errors import DefinitionError
from graphflow.models.errors import (
    AuthenticationError,
    BadRequestError,
    ModelError,
)
from graphflow.providers.transport.clients import (
    NO_KEY,
    Clients,
    HttpClient,
    SdkClient,
    sdk_client_from,
)
from graphflow.providers.transport.config import ApiKey, Credential, ServerConfig, Vendor
from graphflow.providers.transport.errors import ModelErrorFactory, ProviderErrorBody

if TYPE_CHECKING:
    import httpx2


JsonObject = dict[str, Any]

DEFAULT_TIMEOUT = 600.0
CONNECT_TIMEOUT = 10.0
DRAIN_TIMEOUT = 0.25
_MAX_EVENT_BYTES = 64 << 20  # An event that never ends must not fill the memory.


class EndpointResponse:
    """A successful response whose body is still to be read."""

    def __init__(
        self, response: "httpx2.Response", errors: ModelErrorFactory, config: ServerConfig
    ) -> None:
        self.headers = response.headers
        self._errors, self._config = errors, config
        self._response = response
        self._body = response.aiter_bytes()
        self._parser = _SSEParser()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Hang up, unless the body has been read to its end."""
        if not self._response.is_closed:
            with anyio.CancelScope(shield=True):
                await self._response.aclose()
        with suppress(RuntimeError):  # A loop that is ending may be closing it already.
            await self._body.aclose()

    async def receive(self) -> bytes:
        """The next bytes of the body, or `b""` at its end."""
        try:
            return await anext(self._body, b"")
        except Exception as error:
            self._config.redact_chain(error)
            raise self._errors.read_failed(error) from error

    def events_in(self, received: bytes) -> list[tuple[bytes, bool]]:
        """The events that these bytes complete. Pass each result of `receive`, in order."""
        events = self._parser.feed(received)
        if self._parser.buffered > _MAX_EVENT_BYTES:
            raise self._errors.event_too_large(_MAX_EVENT_BYTES)
        return events

    async def drain(self) -> None:
        """Read to the end, so that the connection can be reused. Give up if the server is slow."""
        with anyio.move_on_after(DRAIN_TIMEOUT), suppress(ModelError):
            while await self.receive():
                pass

    async def json(self) -> dict[str, Any]:
        """The whole body."""
        pieces = []
        while piece := await self.receive():
            pieces.append(piece)
        return self.parse(b"".join(pieces).strip())

    def parse(self, payload: bytes, is_error: bool = False) -> dict[str, Any]:
        """Parse a body or an event. Raise the error in it, which servers send under status 200."""
        try:
            value = from_json(payload, allow_inf_nan=False)
        except ValueError:
            value = None
        if is_error or (isinstance(value, dict) and value.get("error")):
            reported = ProviderErrorBody.parse(value or payload.decode(errors="replace"))
            raise self._errors.reported(reported, self.headers)
        if isinstance(value, dict):
            return value
        if payload[:1] in (b"{", b""):
            raise self._errors.incomplete("its JSON is incomplete or damaged")
        raise self._errors.unreadable(payload)


class _SSEParser:
    """Turns the bytes of a stream, split anywhere, into the payloads of its server-sent events.

    The SDKs' parsers drop `error:` lines, and hide how a stream ended.
    """

    def __init__(self) -> None:
        self.buffered = 0
        """The bytes received since the last event ended, counted in whole reads."""
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = False
        self._is_bare = False
        """The event is plain JSON, with no `data:` before its lines."""
        self._ended_in_cr = False

    def feed(self, received: bytes) -> list[tuple[bytes, bool]]:
        """Each event that these bytes complete: its payload, and whether it is an error.

        Empty `received` means the end of the stream, which completes the last event.
        """
        events = []
        self.buffered += len(received)
        for line in self._lines(received or b"\r\r"):
            if line:
                field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
                if self._is_bare or field[:1] == b"{":  # Google ends a stream with a bare error.
                    self._data.append(line)
                    self._is_bare = True
                elif field == b"data":
                    self._data.append(value)
                elif field == b"error":  # Older llama.cpp servers.
                    self._data.append(value)
                    self._is_error = True
                elif field == b"event" and value.strip() == b"error":
                    self._is_error = True
                continue
            if payload := b"\n".join(self._data).strip():
                events.append((payload, self._is_error))
            self._data.clear()
            self._is_error, self._is_bare, self.buffered = False, False, 0
        return events

    def _lines(self, received: bytes) -> list[bytes]:
        if self._ended_in_cr:  # A CR LF that is split over two reads is one line end.
            received = received.removeprefix(b"\n")
        self._ended_in_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = lines.pop() if lines and not received.endswith((b"\n", b"\r")) else b""
        if lines and self._partial_line:
            lines[0] = b"".join([*self._partial_line, lines[0]])
            self._partial_line.clear()
        if rest:
            self._partial_line.append(rest)
        return lines


class Endpoint:
    """One server. It holds no connection itself, so any event loop or thread can use it."""

    _clients_class = Clients

    def __init__(
        self,
        vendor: Vendor,
        *,
        base_url: str | None,
        api_key: ApiKey | None,
        headers: Mapping[str, Credential] | None,
        timeout: Duration | None,
        client: SdkClient | None = None,
        http_client: HttpClient | None = None,
    ) -> None:
        self._timeout = None if timeout is None else positive_seconds(timeout, "timeout=")
        instance = None
        if client is not None:
            if any(setting is not None for setting in (base_url, api_key, http_client)):
                raise DefinitionError(
                    "client= brings its own server, sign-in and connections. Give base_url=, "
                    "api_key= and http_client= to the SDK's client instead."
                )
            instance, base_url = self._inspect(client, vendor)
            api_key = ""
        self.config = ServerConfig(vendor, base_url, api_key, headers or {}, instance)
        self._clients = self._clients_class(self.config, client, http_client)
        self.errors = ModelErrorFactory(self.config, self._timeout)

    def _inspect(self, client: SdkClient, vendor: Vendor) -> tuple[Any, str]:
        """A user's client and its URL. Its timeout takes the place of our default."""
        instance = sdk_client_from(client, vendor)
        if self._timeout == DEFAULT_TIMEOUT:
            self._timeout = getattr(instance.timeout, "read", instance.timeout)
        return instance, str(instance.base_url)

    async def post(self, path: str, body: Mapping[str, Any]) -> EndpointResponse:
        """Send the fields of `body` that are not None. Use the result with `async with`."""
        config = self.config
        content = encode_json({key: value for key, value in body.items() if value is not None})
        auth = {} if config.has_client else await self._auth_headers()
        headers = {**auth, **self._clients.headers, **config.headers}
        client = await self._clients.current(self._library())
        try:
            streams = bool(body.get("stream"))
            response = await self._send(client, path, content, headers, streams=streams)
        except Exception as error:
            import httpx2

            sdk = import_module(config.vendor.package)
            config.redact_chain(error)
            if isinstance(error, sdk.APIStatusError):
                reported = ProviderErrorBody.parse(error.body, error.status_code)
                raise self.errors.reported(reported, error.response.headers) from error
            if isinstance(error, sdk.APIConnectionError | httpx2.RequestError | OSError):
                raise self.errors.send_failed(error) from error
            if config.has_client:  # Each cloud's sign-in library has errors of its own.
                raise self.errors.sign_in_failed(error) from error
            raise
        config.note_sent(response.request)
        return EndpointResponse(response, self.errors, config)

    def _library(self) -> Any:
        """The module whose client sends the requests."""
        return import_module(self.config.vendor.package)

    async def _send(
        self, client: Any, path: str, content: bytes, headers: dict[str, Any], *, streams: bool
    ) -> "httpx2.Response":
        """Use the SDK's raw `post`.

        Its typed methods walk every field of the history and build a pydantic model of every chunk,
        which costs more than all the rest of a call.
        """
        import httpx2

        options = {
            "headers": headers,
            "timeout": self._timeouts(),
            "max_retries": 0,
            # A redirect would carry the prompt and custom headers to a host that nobody chose.
            "follow_redirects": False,
        }
        payload: dict[str, Any] = {"content": content, "stream": True}
        if self.config.has_client:  # A cloud's client picks the path and the decoding by these.
            payload = {"body": from_json(content), "stream": streams}
        response: httpx2.Response = await client.post(
            path, cast_to=httpx2.Response, options=options, **payload
        )
        return response

    def _timeouts(self) -> "httpx2.Timeout":
        import httpx2

        connect = min(self._timeout or CONNECT_TIMEOUT, CONNECT_TIMEOUT)
        return httpx2.Timeout(self._timeout, connect=connect)

    async def _key(self) -> str:
        """The key for one request, which only the vendor's own API demands."""
        config, vendor = self.config, self.config.vendor
        try:
            with anyio.fail_after(self._timeout) if config.rotates_key else nullcontext():
                key = await config.current_key()
        except DefinitionError:
            raise
        except Exception as error:
            raise self.errors.sign_in_failed(error) from error
        if config.url == vendor.default_url and not (key or config.headers):
            raise AuthenticationError(
                f"No API key for {config.url}. Set {vendor.key_variable} or pass api_key=. "
                f"For a server that needs none, set {vendor.url_variable} or pass base_url=."
            )
        return key

    async def _auth_headers(self) -> dict[str, Any]:
        """The headers that identify us to the server, where the user's client does not."""
        config, vendor = self.config, self.config.vendor
        key, sdk = await self._key(), self._library()
        key_header, key_format = vendor.key_header
        own = {} if key else {"Authorization": sdk.omit}
        if config.rotates_key:
            own[key_header] = key_format.format(key)
        if config.uses_environment:
            return own
        # The SDK would send the environment's headers to any server, so each is overridden.
        overrides = {
            name: key_format.format(key or NO_KEY) if name == key_header else sdk.omit
            for name in vendor.environment_headers()
        }
        return overrides | own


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
