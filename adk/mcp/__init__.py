"""Tools, resources and prompts from Model Context Protocol servers."""

from adk.mcp.client import MCPClient
from adk.mcp.data import MCPProgress, MCPPrompt, MCPResource
from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.tools import MCPTool

__all__ = [
    "MCPClient",
    "MCPConnectionError",
    "MCPNoReplyError",
    "MCPProgress",
    "MCPPrompt",
    "MCPResource",
    "MCPTool",
]
