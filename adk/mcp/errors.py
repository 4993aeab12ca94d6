"""Why an MCP server gave no result. The errors differ in whether the tool may have run."""

from graphflow.base.language import Phrase
from graphflow.tools.errors import ToolError, UncertainToolError

_UNAVAILABLE = Phrase(
    "the MCP server {server!r} is not available: {reason}",
    "MCP 服务器 {server!r} 不可用：{reason}",
)
_NO_REPLY = Phrase(
    "the connection to the MCP server {server!r} broke before it replied, so the tool may or may "
    "not have run.",
    "与 MCP 服务器 {server!r} 的连接在其回复前中断，工具可能已执行，也可能未执行。",
)
_LOST = Phrase(
    "the MCP server {server!r} asked for input, and that call cannot go on: {reason} What it did "
    "before it asked is unknown.",
    "MCP 服务器 {server!r} 请求了输入，但该调用无法继续：{reason} 它在请求之前做了什么未知。",
)


class MCPConnectionError(ToolError):
    """The server could not be started or reached, or rejected the request. No tool ran."""

    def __init__(self, server: str, reason: str) -> None:
        super().__init__(server, reason)
        self.server = server
        self.reason = reason

    def __str__(self) -> str:
        return _UNAVAILABLE(server=self.server, reason=self.reason)


class MCPNoReplyError(ToolError, TimeoutError):
    """A call went out and got no usable reply. As after any timeout, the tool may have run."""

    def __init__(self, server: str, reason: str = "") -> None:
        super().__init__(server)
        self.server = server
        self.reason = reason
        """What came in place of a result. It is empty if the connection broke."""

    def __str__(self) -> str:
        return self.reason or _NO_REPLY(server=self.server)


class ElicitationError(UncertainToolError):
    """A call has asked for input, and cannot be given any."""

    def __init__(self, server: str, reason: str) -> None:
        super().__init__(server, reason)
        self.server = server
        self.reason = reason

    def __str__(self) -> str:
        return _LOST(server=self.server, reason=f"{self.reason.rstrip('.')}.")


class CallLostError(ElicitationError):
    """The call cannot take its answer, but might if it started over."""


class SessionExpiredError(MCPConnectionError):
    """The session takes no more requests, so the server did not act on this one."""
