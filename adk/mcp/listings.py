"""What an MCP server says of its resources and prompts."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class MCPResource:
    """Something that `MCPClient.read` can read."""

    uri: str
    name: str
    description: str
    media_type: str | None
    is_template: bool
    """Whether `uri` has variables to fill in, as in "orders://{id}"."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MCPPrompt:
    """Something that `MCPClient.prompt` can have filled in."""

    name: str
    description: str
    arguments: Mapping[str, str]
    """Each argument's description, by its name."""
    required: tuple[str, ...]
