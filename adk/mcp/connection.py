"""A server's current session: opened when needed, and replaced when the server dies."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import anyio
import mcp_types
from mcp import Client
from pydantic_core import PydanticSerializationError, to_json

from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.results import as_message
from adk.mcp.session import Failures, Session, SessionExpiredError
from adk.mcp.transports import Http, Stdio
from graphflow.messages.message import Message
from graphflow.tools import wording
from graphflow.tools.errors import ToolArgumentsError, ToolError

T = TypeVar("T")

MAX_TOOLS = 10_000


class Connection:
    """Safe to use from any task, loop and thread."""

    def __init__(self, server: str, transport: Stdio | Http, timeout: float) -> None:
        self.server, self.secrets = server, transport.secrets
        self._transport, self._timeout = transport, timeout
        self._failures = Failures(server, transport)
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._closed = False
        self._wanted = 0
        """How many callers have had the current session, or still wait for it."""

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
            return await self._ask(self._read_pages)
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
            to_json(arguments)  # The SDK would fail as it writes, and take the session with it.
        except PydanticSerializationError as error:
            raise ToolArgumentsError(wording.BAD_ARGUMENTS(name=name, reason=error)) from None
        result = await self._ask(lambda client: client.call_tool(name, dict(arguments)))
        return as_message(result, self.secrets)

    async def _read_pages(self, client: Client) -> list[mcp_types.Tool]:
        tools: dict[str, mcp_types.Tool] = {}
        cursor: str | None = None
        asked = set()
        with anyio.move_on_after(self._timeout):
            while cursor not in asked and len(tools) <= MAX_TOOLS:  # None asks for the first page.
                asked.add(cursor)
                page = await client.list_tools(cursor=cursor)
                tools.update((tool.name, tool) for tool in page.tools)
                cursor = page.next_cursor
            if len(tools) <= MAX_TOOLS:
                return list(tools.values())
            raise MCPConnectionError(self.server, f"it lists more than {MAX_TOOLS:,} tools.")
        raise self._failures.too_slow("list its tools")

    async def _ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        session = await self._connected()
        try:
            return await session.ask(request)
        except SessionExpiredError:
            session.retired = True
        return await (await self._connected()).ask(request)

    async def _connected(self) -> Session:
        while (session := self._claim()) is None:
            await self._bury()
        try:
            await session.connected()
        except BaseException:
            if self._give_up(session):
                await session.aclose()
            raise
        return session

    def _claim(self) -> Session | None:
        """The current session, or a new one. None while a dead one is in the way."""
        with self._lock:
            if self._closed:
                raise self._failures.closed()
            if self._session is None:
                self._session = Session(self._transport, self._failures, self._timeout)
                self._wanted = 0
            elif not self._session.usable:
                return None
            self._wanted += 1
            return self._session

    async def _bury(self) -> None:
        """End a dead session before the next starts: two servers may not share their files."""
        session = self._session
        if session is not None and not session.usable:
            await session.aclose()
            with self._lock:
                if self._session is session:
                    self._session = None

    def _give_up(self, session: Session) -> bool:
        """Stop waiting for a session, and say whether that leaves it of use to nobody."""
        with self._lock:
            if session is self._session:
                self._wanted -= 1
                if not self._wanted:
                    session.retired = True
                    return True
            return False
