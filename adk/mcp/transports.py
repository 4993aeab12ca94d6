"""The two ways to reach an MCP server.

A transport checks its settings when it is made, and is opened once for each session.
"""

import os
import re
import sys
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import SecretStr

from adk.mcp.results import MAX_RESULT_SIZE
from adk.mcp.secrets import ServerSecrets
from graphflow.base.redaction import keep_out_of_logs, keys_in_path
from graphflow.errors import DefinitionError

Settings = Mapping[str, str | SecretStr]
Streams = tuple[Any, Any]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class StdioTransport:
    """A server that runs as our child process."""

    hint = "Check its command, and what it wrote to standard error."

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        env: Settings,
        cwd: str | os.PathLike[str] | None,
    ) -> None:
        words = command if isinstance(command, list | tuple) else ()
        if not words or not all(isinstance(word, str | os.PathLike) for word in words):
            raise DefinitionError(
                'An MCP command is a list of words, such as ["python", "server.py"]. '
                "No shell reads it."
            )
        program, *arguments = map(os.fspath, words)
        self.secrets = ServerSecrets()
        self._parameters = StdioServerParameters(
            command=program,
            args=arguments,
            env={name: self.secrets.register(name, value) for name, value in env.items()},
            cwd=None if cwd is None else os.fspath(cwd),
        )

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        """Start the process, and end it on the way out."""
        errors: Any = sys.__stderr__  # A child cannot inherit a notebook's sys.stderr.
        # A cancellation in the middle of the spawn would leave the process with no owner.
        with anyio.CancelScope(shield=True) as spawning:
            async with stdio_client(self._parameters, errors) as streams:
                spawning.shield = False
                yield streams


class HttpTransport:
    """A server that speaks streamable HTTP."""

    hint = "Check its URL, which often ends in /mcp, and its headers."

    def __init__(self, url: str, headers: Settings, auth: httpx2.Auth | None) -> None:
        if not isinstance(auth, httpx2.Auth | None):
            raise DefinitionError("auth= takes an httpx2.Auth. A fixed token goes in headers=.")
        parsed = _parse_url(url)
        self.secrets = ServerSecrets()
        for name, value in parsed.params.multi_items():
            self.secrets.register(name, value)
        for key in keys_in_path(parsed.path):
            self.secrets.register("path", key)
        if parsed.userinfo:  # Move it to a header, since httpx logs URLs.
            self.secrets.register("password", parsed.password or parsed.username)
            login = b64encode(f"{parsed.username}:{parsed.password}".encode()).decode()
            headers = {"Authorization": f"Basic {login}", **headers}
        self._url, self._auth = str(parsed.copy_with(userinfo=b"")), auth
        keep_out_of_logs(self._url)
        self._headers = {name: self._header(name, value) for name, value in headers.items()}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        """Open a connection pool, and end the server's session on the way out."""
        # No read timeout: a tool may stay silent until its own `timeout=` ends the call.
        timeout = httpx2.Timeout(None, connect=30)
        # Nor a limit on connections, which the held calls of paused runs could use up.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        settings = {"headers": self._headers, "auth": self._auth, "timeout": timeout}
        async with (
            _StatusCheckingClient(self.secrets, limits=limits, **settings) as http,
            streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=4 * MAX_RESULT_SIZE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _header(self, name: str, given: str | SecretStr) -> str:
        if not _HEADER_NAME.fullmatch(name):
            raise DefinitionError('A header is given as {"Name": "value"}: one has no valid name.')
        value = self.secrets.register(name, given, credential=True).strip()
        if not (value.isascii() and value.isprintable()):
            raise DefinitionError(f"The header {name!r} must be one line of ASCII. Copy it again.")
        return value


class RequestRejectedError(httpx2.RequestError):
    """The HTTP status shows that the server did not act on the request."""


class _StatusCheckingClient(httpx2.AsyncClient):
    """Tells a rejected request from a lost reply, which the SDK reports alike.

    After a gateway's 502 or 504 the tool may have run. After 401, 403, 429 or 503 it has not.
    """

    def __init__(self, secrets: ServerSecrets, **settings: Any) -> None:
        super().__init__(**settings)
        self._secrets = secrets

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        unsigned = _headers_and_query(request)
        response = await super().send(request, **options)
        for name, value in _headers_and_query(response.request) - unsigned:  # Added by `auth=`.
            self._secrets.register(name, value, credential=True)
        status = response.status_code
        if request.method != "POST" or status not in (401, 403, 429, 502, 503, 504):
            return response
        await response.aclose()
        failure = httpx2.ReadError if status in (502, 504) else RequestRejectedError
        raise failure(f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}")


def _headers_and_query(request: httpx2.Request) -> set[tuple[str, str]]:
    return {*request.headers.multi_items(), *request.url.params.multi_items()}


def _parse_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, AttributeError):
        parsed = httpx2.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    # The error leaves the URL out: it may hold a password, which we cannot find to redact.
    raise DefinitionError("An MCP server's URL needs http:// or https:// and a host.")
