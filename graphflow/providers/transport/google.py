"""Reaching Gemini through Google's SDK, on the Gemini API or on Vertex AI.

That SDK has no raw `post`, so its typed stream is used, with all that it would do by itself turned
off. The request goes in as `extra_body`, which the SDK sends as it is.
"""

import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, Self, cast
from weakref import ref

import anyio
from pydantic_core import from_json, to_json

from graphflow.errors import DefinitionError
from graphflow.models.errors import ModelError
from graphflow.providers.transport.clients import NO_KEY, Clients, HttpPool, SdkClient
from graphflow.providers.transport.config import ServerConfig, Vendor
from graphflow.providers.transport.endpoint import (
    CONNECT_TIMEOUT,
    DRAIN_TIMEOUT,
    Endpoint,
    EndpointResponse,
    encode_json,
)
from graphflow.providers.transport.errors import SHAPE_ERRORS, ModelErrorFactory, ProviderErrorBody

_VERTEX_URL = "https://aiplatform.googleapis.com"
_CREDENTIAL = re.compile(r"\b(?:AIza|AQ\.|ya29\.)[\w.-]{20,}")
"""The forms of Google's keys and tokens. A user's client does not show us its own."""


class _Google(Vendor):
    """Google's variables are not named after its package."""

    @property
    def url_variable(self) -> str:
        return "GOOGLE_GEMINI_BASE_URL"

    @property
    def key_variable(self) -> str:
        # The SDK's own order, so that both use the same key.
        return "GOOGLE_API_KEY" if os.environ.get("GOOGLE_API_KEY") else "GEMINI_API_KEY"


GOOGLE = _Google(
    package="google.genai",
    client_class="Client",
    default_url="https://generativelanguage.googleapis.com",
    key_header=("x-goog-api-key", "{}"),
    extra="gemini",
)


def _client_from(given: SdkClient) -> Any:
    client: Any = given() if callable(given) else given
    if not isinstance(client, import_module(GOOGLE.package).Client):
        raise DefinitionError(
            "client= takes a google.genai.Client, or a function that makes one, not "
            f"{type(client).__name__}."
        )
    return client


@cache
def _sender_class() -> Any:
    """The classes are defined here so that httpx2 loads on first use."""
    import httpx2

    class PlainEvents(httpx2.AsyncByteStream):
        """A response's events, written anew. The SDK's parser fails on a gateway's comments."""

        def __init__(self, response: httpx2.Response, config: ServerConfig) -> None:
            self._errors = ModelErrorFactory(config, None)  # `GoogleResponse` has the timeout.
            self._response = EndpointResponse(response, self._errors, config)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            response, received = self._response, b"start"
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                whole = await response.json()
                if not whole.keys() & {"candidates", "promptFeedback"}:
                    raise self._errors.unreadable(whole)
                yield b"data: %b\n\n" % to_json(whole)
                return
            while received:
                received = await response.receive()
                for event in response.events_in(received):
                    yield b"data: %b\n\n" % to_json(response.parse(*event))

        async def aclose(self) -> None:
            await self._response.aclose()

    class Sender(httpx2.AsyncClient):
        """Sends the SDK's requests through another client, with what the SDK cannot be told."""

        def __init__(self, http: httpx2.AsyncClient, config: ServerConfig) -> None:
            self._http, self._config = http, config

        def build_request(self, method: str, url: Any, **fields: Any) -> httpx2.Request:
            fields["headers"] = {k: v for k, v in fields["headers"].items() if v != NO_KEY}
            fields["timeout"] = httpx2.Timeout(None, connect=CONNECT_TIMEOUT)
            url = httpx2.URL(url).copy_merge_params(self._config.query)
            return self._http.build_request(method, url, **fields)

        async def send(self, request: httpx2.Request, **settings: Any) -> httpx2.Response:
            # A redirect would carry the prompt and the key to a host that nobody chose.
            response = await self._http.send(request, **settings, follow_redirects=False)
            self._config.note_sent(request)
            if response.status_code != 200:
                return response
            return httpx2.Response(200, stream=PlainEvents(response, self._config), request=request)

    return Sender


class _GoogleClients(Clients):
    def _make_default(self, sdk: Any, pool: HttpPool) -> Any:
        return sdk.Client(
            # With these two given, no variable leads the SDK to other credentials or to Vertex AI.
            vertexai=False,
            api_key=self._config.key or NO_KEY,
            http_options={
                "base_url": self._config.request_url,
                "api_version": "v1beta",
                "httpx_async_client": _sender_class()(self._http(pool), self._config),
                # Without these, each client would load the certificates twice.
                "client_args": {"verify": pool.tls},
                "async_client_args": {"ssl": pool.tls},
            },
        )

    def _make_users(self, sdk: Any, pool: HttpPool) -> Any:
        assert self._client is not None
        client = _client_from(self._client)
        if client is not self._client:
            pool.closers[ref(self)] = client.aio.aclose
        return client


class GoogleEndpoint(Endpoint):
    """One server of Google's `generateContent`."""

    _clients_class = _GoogleClients

    def _inspect(self, client: SdkClient, vendor: Vendor) -> tuple[Any, str]:
        """The SDK tells which service a client is for, but not its URL."""
        instance = _client_from(client)
        return instance, _VERTEX_URL if instance.vertexai else vendor.default_url

    async def stream(self, model: str, body: Mapping[str, Any]) -> "GoogleResponse":
        """Send the fields of `body` that are not None. Use the result with `async with`."""
        fields = {name: value for name, value in body.items() if value is not None}
        headers = {**self._clients.headers, **self.config.headers}
        if not self.config.has_client:
            headers[GOOGLE.key_header[0]] = await self._key() or NO_KEY
        client = await self._clients.current(import_module(GOOGLE.package))
        config = {
            "automatic_function_calling": {"disable": True},
            "http_options": {
                "extra_body": from_json(encode_json(fields)),
                "headers": headers,
                "retry_options": {"attempts": 1},
            },
        }
        # The SDK demands contents, which those in `extra_body` then replace.
        chunks = await client.aio.models.generate_content_stream(
            model=model, contents="…", config=config
        )
        return GoogleResponse(chunks, self.errors, self.config, self._timeout)


class GoogleResponse:
    """The events of one reply, as JSON objects. The request is sent when the first is asked for."""

    def __init__(
        self,
        chunks: AsyncGenerator[Any, None],
        errors: ModelErrorFactory,
        config: ServerConfig,
        timeout: float | None,
    ) -> None:
        self._chunks, self._errors, self._config, self._timeout = chunks, errors, config, timeout
        self._has_begun = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        # Closing the SDK's generator would leave those beneath it, and so the connection, to the
        # garbage collector. A read that is cancelled unwinds them all.
        if self._has_begun:
            with anyio.CancelScope() as scope, suppress(Exception):
                scope.cancel()
                async for _ in self._chunks:
                    pass

    async def receive(self, *, is_complete: bool = False) -> dict[str, Any] | None:
        """The next event, or None at the end. A complete reply is not lost to what follows it."""
        try:
            with anyio.fail_after(DRAIN_TIMEOUT if is_complete else self._timeout):
                chunk = await anext(self._chunks, None)
        except Exception as error:
            if is_complete:
                return None
            if isinstance(error, ModelError):
                raise
            failure, cause = self._translate(error)
            raise failure from cause
        self._has_begun = True
        if chunk is None:
            return None
        event: dict[str, Any] = chunk.model_dump(
            mode="json", by_alias=True, exclude_none=True, exclude={"sdk_http_response"}
        )
        return event

    def _translate(self, error: Exception) -> tuple[ModelError, Exception | None]:
        """Our error for one of the SDK's, and the cause that is safe to show with it."""
        errors, config = self._errors, self._config
        config.note_secrets(_CREDENTIAL.findall(str(error)))
        if hasattr(response := getattr(error, "response", None), "request"):
            config.note_sent(cast("Any", response).request)
        config.redact_chain(error)
        sdk, auth = import_module("google.genai.errors"), import_module("google.auth.exceptions")
        package = type(error).__module__.partition(".")[0]
        if isinstance(error, sdk.APIError):
            return _reported(error, errors), error
        if isinstance(error, TimeoutError):
            return errors.timed_out(), None
        if isinstance(error, OSError) or package in ("httpx", "httpx2", "aiohttp"):
            return (errors.read_failed if self._has_begun else errors.send_failed)(error), error
        # The causes of the next two are dropped, since they hold the reply, which may echo a key.
        if isinstance(error, sdk.UnknownApiResponseError) and "Raw response: {" in str(error):
            return errors.incomplete("its JSON is incomplete or damaged"), None
        if isinstance(error, SHAPE_ERRORS) and not isinstance(error, auth.GoogleAuthError):
            return errors.unreadable(str(error)), None
        if isinstance(error, auth.TransportError):
            return errors.send_failed(error), error
        return errors.sign_in_failed(error), error


def _reported(error: Any, errors: ModelErrorFactory) -> ModelError:
    """Google puts a wrong key's status and the time to wait in the error's `details`."""
    body = ProviderErrorBody.parse(error.details, error.code if type(error.code) is int else None)
    if body.status == 200:
        body = replace(body, status=None)
    headers = dict(getattr(error.response, "headers", {}))
    match error.details:
        case {"error": {"details": list(details)}}:
            for detail in details:
                match detail:
                    case {"reason": str(reason)}:
                        body = replace(body, codes=(*body.codes, reason))
                    case {"retryDelay": str(delay)}:
                        headers.setdefault("retry-after", delay.removesuffix("s"))
    return errors.reported(body, headers)
