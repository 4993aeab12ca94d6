"""One session with an MCP server, and the translation of the SDK's errors into ours.

The SDK's session must be closed by the task that opened it, and dies with that task's event loop.
So each session runs in a thread with its own loop, and a task on any loop can use or close it.
"""

import atexit
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import httpx2
from anyio.from_thread import BlockingPortal
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.transports import HttpTransport, RequestRejectedError, StdioTransport, Streams
from graphflow.base.language import Phrase
from graphflow.tools.errors import ToolError
from graphflow.values.schema import explain

T = TypeVar("T")


_UNREADABLE = Phrase(
    "the MCP server {server!r} sent a reply that cannot be used: {reason}",
    "MCP 服务器 {server!r} 的回复无法使用：{reason}",
)
_FAILED_BEFORE_RUNNING = (httpx2.ConnectError, httpx2.ConnectTimeout, RequestRejectedError)


class SessionExpiredError(MCPConnectionError):
    """The server no longer knows the session, so it did not act on the request."""


class MCPErrorFactory:
    """Makes one server's errors. None holds its command line, environment, headers or URL."""

    def __init__(self, server: str, transport: StdioTransport | HttpTransport) -> None:
        self._server, self._transport = server, transport

    def closed(self) -> MCPConnectionError:
        """The client was closed."""
        return MCPConnectionError(
            self._server, "its client is closed. Use its tools inside `async with client:`."
        )

    def handshake_failed(self, error: BaseException) -> MCPConnectionError:
        """The handshake failed."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return self.too_slow("answer")
        reason = self._reason(error.__cause__ or error).rstrip(".")
        return MCPConnectionError(self._server, f"{reason}. {self._transport.hint}")

    def too_slow(self, what: str) -> MCPConnectionError:
        """The server took longer than `connect_timeout`."""
        reason = f"it did not {what} in time. {self._transport.hint} Or raise connect_timeout=."
        return MCPConnectionError(self._server, reason)

    def request_failed(self, error: Exception) -> ToolError:
        """A request failed."""
        if isinstance(error, ToolError):
            return error
        if isinstance(error, SessionNotFoundError):
            return SessionExpiredError(self._server, "it keeps forgetting its sessions.")
        if isinstance(error, ConnectionClosedError) and isinstance(
            error.__cause__, _FAILED_BEFORE_RUNNING
        ):
            return self.handshake_failed(error)
        if isinstance(error, ConnectionClosedError | CancelledError):
            return MCPNoReplyError(self._server)
        if isinstance(error, MCPError):
            return ToolError(self._reason(error))
        return ToolError(_UNREADABLE(server=self._server, reason=self._reason(error)))

    def _reason(self, error: BaseException) -> str:
        text = explain(error) if isinstance(error, ValidationError) else str(error)
        return self._transport.secrets.redact_error(text or type(error).__name__)


class SessionThread:
    """A session and the thread that owns it. It starts to connect as soon as it is made."""

    retired = False
    """The server is gone, or the session is closing. It is never opened again."""
    _client: Client
    _failure: Exception | None = None

    def __init__(
        self, transport: StdioTransport | HttpTransport, errors: MCPErrorFactory, timeout: float
    ) -> None:
        self._transport, self._errors, self._timeout = transport, errors, timeout
        started: Future[BlockingPortal] = Future()
        self._thread = threading.Thread(
            target=anyio.run, args=(self._run, started), name="graphflow-mcp", daemon=True
        )
        self._thread.start()
        self._portal = started.result()
        self._stopping = threading.Lock()
        atexit.register(self._end)

    @property
    def usable(self) -> bool:
        """Whether it takes requests. A forked process has the session, but not its thread."""
        return not self.retired and self._thread.is_alive()

    async def wait_for_handshake(self) -> None:
        """Raises MCPConnectionError if the handshake fails."""
        try:
            await self._portal.call_async(self._handshake_ended.wait, abandon_on_cancel=True)
        except (CancelledError, RuntimeError):
            raise self._errors.closed() from None
        if self._failure is not None:
            raise self._errors.handshake_failed(self._failure)

    async def request(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request. Cancelling this tells the server to stop."""
        sent = False

        async def send() -> T:
            nonlocal sent
            sent = True
            return await request(self._client)

        try:
            return await self._portal.call_async(send, abandon_on_cancel=True)
        except Exception as error:
            failure = self._errors.request_failed(error) if sent else self._errors.closed()
        # Raised outside `except`, so that the SDK's error, which may hold a secret, is not chained.
        raise failure

    async def aclose(self) -> None:
        """End the session, and wait until its process and connections are gone."""
        self.retired = True
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self._end, limiter=anyio.CapacityLimiter(1))

    def _end(self) -> None:
        with self._stopping:
            if self._thread.is_alive():
                self._portal.start_task_soon(self._portal.stop, True)
                self._thread.join()
        atexit.unregister(self._end)

    async def _run(self, started: "Future[BlockingPortal]") -> None:
        self._handshake_ended = anyio.Event()
        async with BlockingPortal() as portal:
            started.set_result(portal)
            try:
                with anyio.fail_after(self._timeout) as handshake:
                    # A result that breaks its schema must not become an error: the tool has run.
                    client = Client(self._open_transport(), cache=None, validate_tool_results=False)
                    async with client as self._client:
                        handshake.deadline = float("inf")
                        self._handshake_ended.set()
                        await anyio.sleep_forever()
            except Exception as error:
                self.retired, self._failure = True, error
                self._handshake_ended.set()
            await portal.sleep_until_stopped()

    @asynccontextmanager
    async def _open_transport(self) -> AsyncIterator[Streams]:
        """Open the transport, and retire the session as soon as the server's stream ends.

        The next call then goes to a new session. Sent to the dead one, it would get no reply, and
        nobody could tell whether its tool had run.
        """
        forward, incoming = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with forward, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in source:
                    await forward.send(message)
                self.retired = True

        with forward, incoming:
            async with self._transport.open() as (read, write), anyio.create_task_group() as group:
                group.start_soon(relay, read)
                yield incoming, write
                group.cancel_scope.cancel()
