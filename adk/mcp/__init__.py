"""Tools from Model Context Protocol servers."""

from adk.mcp.client import MCPClient
from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.tools import MCPTool

__all__ = ["MCPClient", "MCPConnectionError", "MCPNoReplyError", "MCPTool"]
