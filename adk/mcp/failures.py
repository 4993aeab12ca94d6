"""The SDK's failures as ours."""

from concurrent.futures import CancelledError

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.transports import Http, Stdio, TurnedAway
from graphflow.base.language import Phrase
from graphflow.tools.errors import ToolError
from graphflow.values.schema import explain

_UNREADABLE = Phrase(
    "the MCP server {server!r} sent a reply that cannot be used: {reason}",
    "MCP 服务器 {server!r} 的回复无法使用：{reason}",
)
_NOT_RUN = (httpx2.ConnectError, httpx2.ConnectTimeout, TurnedAway)


class SessionExpiredError(MCPConnectionError):
    """The server has forgotten the session, and did nothing."""


class Failures:
    """Makes one server's errors. None quotes its arguments, variables, headers or URL."""

    def __init__(self, server: str, transport: Stdio | Http) -> None:
        self._server, self._transport = server, transport

    def closed(self) -> MCPConnectionError:
        """The client was closed."""
        return MCPConnectionError(
            self._server, "its client is closed. Use its tools inside `async with client:`."
        )

    def of_connecting(self, error: BaseException) -> MCPConnectionError:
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

    def of_request(self, error: Exception) -> ToolError:
        """A request failed."""
        if isinstance(error, ToolError):
            return error
        if isinstance(error, SessionNotFoundError):
            return SessionExpiredError(self._server, "it keeps forgetting its sessions.")
        if isinstance(error, ConnectionClosedError) and isinstance(error.__cause__, _NOT_RUN):
            return self.of_connecting(error)
        if isinstance(error, ConnectionClosedError | CancelledError):
            return MCPNoReplyError(self._server)
        if isinstance(error, MCPError):
            return ToolError(self._reason(error))
        return ToolError(_UNREADABLE(server=self._server, reason=self._reason(error)))

    def _reason(self, error: BaseException) -> str:
        text = explain(error) if isinstance(error, ValidationError) else str(error)
        return self._transport.secrets.from_error(text or type(error).__name__)
