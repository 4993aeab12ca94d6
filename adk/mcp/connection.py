"""The connection to an MCP server, which opens a new session whenever the last one has died."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import anyio
import mcp_types
from mcp import Client
from pydantic_core import PydanticSerializationError, to_json

from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.results import as_message
from adk.mcp.session import MCPErrorFactory, SessionExpiredError, SessionThread
from adk.mcp.transports import HttpTransport, StdioTransport
from graphflow.messages.message import Message
from graphflow.tools import wording
from graphflow.tools.errors import ToolArgumentsError, ToolError

T = TypeVar("T")

MAX_TOOLS = 10_000


class MCPConnection:
    """Sends requests over the current session. Any task, event loop or thread may use it."""

    def __init__(
        self, server: str, transport: StdioTransport | HttpTransport, timeout: float
    ) -> None:
        self.server, self.secrets = server, transport.secrets
        self._transport, self._timeout = transport, timeout
        self._errors = MCPErrorFactory(server, transport)
        self._lock = threading.Lock()
        self._session: SessionThread | None = None
        self._closed = False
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

    async def list_tools(self) -> list[mcp_types.Tool]:
        """Every page of the server's tools."""
        try:
            return await self._request(self._read_pages)
        except MCPConnectionError:
            raise
        except MCPNoReplyError:
            reason = "the connection broke"
        except ToolError as error:
            reason = str(error)
        raise MCPConnectionError(self.server, f"it did not list its tools ({reason}).")

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Message:
        """Run a tool. Raises ToolError."""
        try:
            to_json(arguments)  # If the SDK failed to write them, the whole session would end.
        except PydanticSerializationError as error:
            raise ToolArgumentsError(wording.BAD_ARGUMENTS(name=name, reason=error)) from None
        result = await self._request(lambda client: client.call_tool(name, dict(arguments)))
        return as_message(result, self.secrets)

    async def _read_pages(self, client: Client) -> list[mcp_types.Tool]:
        tools: dict[str, mcp_types.Tool] = {}
        cursor: str | None = None
        asked = set()
        with anyio.move_on_after(self._timeout):
            # None asks for the first page, and is also the last page's next cursor. So this ends
            # after the last page, and also if a server repeats a cursor.
            while cursor not in asked and len(tools) <= MAX_TOOLS:
                asked.add(cursor)
                page = await client.list_tools(cursor=cursor)
                tools.update((tool.name, tool) for tool in page.tools)
                cursor = page.next_cursor
            if len(tools) <= MAX_TOOLS:
                return list(tools.values())
            raise MCPConnectionError(self.server, f"it lists more than {MAX_TOOLS:,} tools.")
        raise self._errors.too_slow("list its tools")

    async def _request(self, request: Callable[[Client], Awaitable[T]]) -> T:
        session = await self._connected()
        try:
            return await session.request(request)
        except SessionExpiredError:  # The request did not run, so it is safe to send again.
            session.retired = True
        return await (await self._connected()).request(request)

    async def _connected(self) -> SessionThread:
        while (session := self._acquire()) is None:
            await self._close_dead_session()
        try:
            await session.wait_for_handshake()
        except BaseException:
            if self._release(session):
                await session.aclose()
            raise
        return session

    def _acquire(self) -> SessionThread | None:
        """The current session, or a new one. None if a dead session must be closed first."""
        with self._lock:
            if self._closed:
                raise self._errors.closed()
            if self._session is None:
                self._session = SessionThread(self._transport, self._errors, self._timeout)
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

    def _release(self, session: SessionThread) -> bool:
        """Stop waiting for a handshake. Return True if nobody else uses the session."""
        with self._lock:
            if session is self._session:
                self._users -= 1
                if not self._users:
                    session.retired = True
                    return True
            return False
