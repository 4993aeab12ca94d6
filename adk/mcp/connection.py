"""The connection to an MCP server, which opens a new session whenever the last has died or frozen.

The SDK's session must be closed by the task that opened it, and dies with that task's event loop.
So each session runs in a thread with its own loop, and a task on any loop can use or close it.
"""

import atexit
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import httpx2
import mcp_types
from anyio.from_thread import BlockingPortal
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from adk.mcp.calls import Calls
from adk.mcp.data import MCPProgress, Request
from adk.mcp.errors import MCPConnectionError, MCPNoReplyError, SessionExpiredError
from adk.mcp.requests import MAX_LISTED, list_pages
from adk.mcp.transports import HttpTransport, RequestRejectedError, StdioTransport, Streams
from graphflow.base.language import Phrase
from graphflow.tools import wording
from graphflow.tools.errors import ToolArgumentsError, ToolError
from graphflow.values.schema import explain

T = TypeVar("T")
OnProgress = Callable[[MCPProgress], Awaitable[None]]


_UNREADABLE = Phrase(
    "the MCP server {server!r} sent a reply that cannot be used: {reason}",
    "MCP 服务器 {server!r} 的回复无法使用：{reason}",
)
_FAILED_BEFORE_RUNNING = (httpx2.ConnectError, httpx2.ConnectTimeout, RequestRejectedError)


FROZEN_SECONDS = 60.0
"""How long a server that has let a request time out may ignore a new one, with no other to do."""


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
        # A RuntimeError says that the session's thread has ended.
        if isinstance(error, ConnectionClosedError | CancelledError | RuntimeError):
            return MCPNoReplyError(self._server)
        reason = self._reason(error)
        if not isinstance(error, MCPError):
            return MCPNoReplyError(self._server, _UNREADABLE(server=self._server, reason=reason))
        # The SDK gives an HTTP 500 or a garbled reply a code of its own, as if from the server.
        is_refusal = error.code in (mcp_types.INVALID_PARAMS, mcp_types.METHOD_NOT_FOUND)
        return ToolError(reason) if is_refusal else MCPNoReplyError(self._server, reason)

    def _reason(self, error: BaseException) -> str:
        text = explain(error) if isinstance(error, ValidationError) else str(error)
        return self._transport.secrets.redact_error(text or type(error).__name__)


class SessionThread:
    """A session and the thread that owns it. It starts to connect as soon as it is made."""

    retired = False
    """The server is gone, or the session is closing. It is never opened again."""
    _failed_probe = False
    """The server stayed silent or died when it was probed."""
    _client: Client
    _needs_probe = False
    """A request was given up, and the server has not been probed since."""
    _in_flight = 0
    _failure: Exception | None = None

    def __init__(
        self,
        transport: StdioTransport | HttpTransport,
        errors: MCPErrorFactory,
        timeout: float,
        make_calls: Callable[[], Calls],
    ) -> None:
        self._make_calls = make_calls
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
        return not (self.retired or self.calls.needs_restart) and self._thread.is_alive()

    @property
    def is_replaced(self) -> bool:
        """Whether the requests that have waited for it go to a new session."""
        return self._failed_probe or self.calls.needs_restart

    async def wait_until_ready(self) -> None:
        """Wait for the handshake and any probe. Raises MCPConnectionError if the former fails."""
        try:
            await self._portal.call_async(self._become_ready, abandon_on_cancel=True)
        except (CancelledError, RuntimeError):
            if not self.is_replaced:  # If it is, the caller goes on to the new session.
                raise self._errors.closed() from None
        if self._failure is not None:
            raise self._errors.handshake_failed(self._failure)

    async def request(self, request: Callable[[Client], Awaitable[T]], *, sent: bool = False) -> T:
        """Send a request, or wait for one that was `sent`. A cancel tells the server to stop."""

        async def send() -> T:
            nonlocal sent
            sent = True
            self._in_flight += 1
            try:
                return await request(self._client)
            finally:
                self._in_flight -= 1

        try:
            return await self._portal.call_async(send, abandon_on_cancel=True)
        except anyio.get_cancelled_exc_class():
            self._needs_probe = True
            raise
        except Exception as error:
            if isinstance(error, MCPConnectionError):  # It did not list its tools in time.
                self._needs_probe = True
            failure = self._errors.request_failed(error) if sent else self._errors.closed()
        # Raised outside `except`, so that the SDK's error, which may hold a secret, is not chained.
        raise failure

    async def follow(
        self, id: str, begin: Callable[[Client], Awaitable[Any]], on_progress: OnProgress
    ) -> Any:
        """Start a call or let it go on, and pass on its progress until it ends or asks."""
        try:
            update = await self.request(begin)
            while isinstance(update, MCPProgress):
                await on_progress(update)
                update = await self.request(lambda _: self.calls.next_update(id), sent=True)
        except BaseException:
            self.cancel(id)
            raise
        return update

    def cancel(self, id: str) -> None:
        """Tell the server to stop a call, if this session has it."""
        with suppress(RuntimeError):  # The thread has ended, and its calls with it.
            self._portal.start_task_soon(self.calls.cancel, id)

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
        self._ready, self.calls = anyio.Event(), self._make_calls()
        async with BlockingPortal() as portal:
            started.set_result(portal)
            try:
                with anyio.fail_after(self._timeout) as handshake:
                    # A result that breaks its schema must not become an error: the tool has run.
                    client = Client(
                        self._open_transport(),
                        cache=None,
                        validate_tool_results=False,
                        elicitation_callback=self.calls.on_elicit if self.calls.may_ask else None,
                    )
                    async with client as self._client, anyio.create_task_group() as self._tasks:
                        self.calls.run_in(self._tasks)
                        handshake.deadline = float("inf")
                        self._ready.set()
                        await anyio.sleep_forever()
            except Exception as error:
                self.retired, self._failure = True, error
                self._ready.set()
            await portal.sleep_until_stopped()

    async def _become_ready(self) -> None:
        if self._needs_probe and self._ready.is_set() and not self.retired:
            # The probe has a task of its own, so that it outlasts callers with short timeouts.
            self._needs_probe, self._ready = False, anyio.Event()
            self._tasks.start_soon(self._probe)
        await self._ready.wait()

    async def _probe(self) -> None:
        """Hold new requests back until the server answers, or else retire the session.

        Sent to a frozen server, each would time out with an unknown outcome. A server that does
        one thing at a time is silent too, so it is not given up while a call still waits for it.
        """

        async def give_up() -> None:
            await anyio.sleep(FROZEN_SECONDS)
            while self._in_flight:
                await anyio.sleep(FROZEN_SECONDS / 10)
            self.retired = True
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(give_up)
            # Not a ping, which the newest protocol lacks. An error is an answer too.
            with suppress(Exception):
                await self._client.list_tools()
            group.cancel_scope.cancel()
        self._failed_probe = self.retired
        self._ready.set()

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
                    self.calls.note_origin(message, getattr(source, "last_context", None))
                    await forward.send(message)
                self.retired = True

        with forward, incoming:
            async with self._transport.open() as (read, write), anyio.create_task_group() as group:
                group.start_soon(relay, read)
                yield incoming, write
                group.cancel_scope.cancel()


class MCPConnection:
    """Sends requests over the current session. Any task, event loop or thread may use it."""

    def __init__(
        self, server: str, transport: StdioTransport | HttpTransport, timeout: float, may_ask: bool
    ) -> None:
        self._make_calls = partial(Calls, server, may_ask=may_ask)
        self.server, self.secrets = server, transport.secrets
        self._transport, self._timeout = transport, timeout
        self._errors = MCPErrorFactory(server, transport)
        self._lock = threading.Lock()
        self._session: SessionThread | None = None
        self._closed = self._is_serial = False
        self._users = 0
        """The callers that have used the current session, or still wait for its handshake."""

    async def open(self) -> None:
        """Connect, even if closed before."""
        self._closed = False
        await self._connected()

    async def aclose(self) -> None:
        """Disconnect, and refuse further requests."""
        with self._lock:
            self._closed, session = True, self._session
        if session is not None:
            await session.aclose()

    async def listed(self, what: str) -> list[Any]:
        """Every page of the server's "tools", "resources", "resource_templates" or "prompts"."""
        read_pages = partial(self._read_pages, what)
        try:
            return await self._in_session(lambda session: session.request(read_pages))
        except MCPConnectionError:
            raise
        except MCPNoReplyError as error:
            reason = error.reason or "the connection broke"
        except ToolError as error:
            reason = str(error)
        raise MCPConnectionError(self.server, f"it did not list its {what} ({reason}).")

    async def send(self, id: str, request: Request, on_progress: OnProgress) -> Any:
        """Start a call. Return its result, or the `Asked` at which it stops. Raises ToolError."""
        try:
            to_json(request.arguments)  # If the SDK failed to write them, the session would end.
        except PydanticSerializationError as error:
            reason = wording.BAD_ARGUMENTS(name=request.name, reason=error)
            raise ToolArgumentsError(reason) from None
        return await self._in_session(
            lambda session: session.follow(
                id, partial(session.calls.start, id, request), on_progress
            )
        )

    async def answer(self, held: str, id: str, response: Any, on_progress: OnProgress) -> Any:
        """Let the call that is `held` go on under a new id, and return what `send` would."""
        session = await self._connected()
        return await session.follow(
            id, lambda _: session.calls.answer(held, id, response), on_progress
        )

    def cancel(self, id: str) -> None:
        """Give up a call that is held."""
        if (session := self._session) is not None:
            session.cancel(id)

    async def _read_pages(self, what: str, client: Client) -> list[Any]:
        with anyio.move_on_after(self._timeout):
            if len(found := await list_pages(client, what)) <= MAX_LISTED:
                return found
            raise MCPConnectionError(self.server, f"it lists more than {MAX_LISTED:,} {what}.")
        raise self._errors.too_slow(f"list its {what}")

    async def _in_session(self, use: Callable[[SessionThread], Awaitable[T]]) -> T:
        session = await self._connected()
        try:
            return await use(session)
        except SessionExpiredError:  # The request did not run, so it is safe to send again.
            session.retired = True
        return await use(await self._connected())

    async def _connected(self) -> SessionThread:
        while (session := self._acquire()) is None:
            await self._close_dead_session()
        try:
            await session.wait_until_ready()
        except BaseException:
            if self._release(session):
                await session.aclose()
            raise
        return await self._connected() if session.is_replaced else session

    def _acquire(self) -> SessionThread | None:
        """The current session, or a new one. None if a dead session must be closed first."""
        with self._lock:
            if self._closed:
                raise self._errors.closed()
            if self._session is None:
                calls = partial(self._make_calls, is_serial=self._is_serial)
                self._session = SessionThread(self._transport, self._errors, self._timeout, calls)
                self._users = 0
            elif not self._session.usable:
                return None
            self._users += 1
            return self._session

    async def _close_dead_session(self) -> None:
        """Close a dead session before the next opens, or their processes could clash over files."""
        session = self._session
        if session is not None and not session.usable:
            await session.aclose()
            with self._lock:
                if self._session is session:
                    self._session = None
                    # The calls that start over must not ask at the same time again.
                    self._is_serial = session.calls.needs_restart

    def _release(self, session: SessionThread) -> bool:
        """Stop waiting for a handshake. Return True if nobody else uses the session."""
        with self._lock:
            if session is self._session:
                self._users -= 1
                if not self._users:
                    session.retired = True
                    return True
            return False
