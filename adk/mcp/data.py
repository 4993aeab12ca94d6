"""The plain data that goes to and from an MCP server. None of it needs the SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

CALL_TIMEOUT = 300

Responses = dict[str, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class MCPProgress:
    """How far a server has come with a call. It is the value of a `custom` event."""

    server: str
    progress: float
    total: float | None
    message: str


@dataclass(frozen=True, slots=True)
class Request:
    """A call of a tool, a read of a resource or a request for a prompt."""

    method: Literal["tools/call", "resources/read", "prompts/get"]
    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    responses: Responses = field(default_factory=dict)
    state: str | None = None


@dataclass(frozen=True, slots=True)
class Asked:
    """What a server wants to know before it gives a result."""

    call: Literal["returned", "held", "refused", "lost"]
    """What has become of the call.

    - "returned": it is to be sent again with the responses and the `state`, as from 2026-07-28.
    - "held": it is still open, as in earlier protocols.
    - "refused": it is to be sent again as it was, once a person has visited some pages.
    - "lost": it cannot go on from the journal, since its `state` holds a credential.
    """
    elicitations: dict[str, dict[str, Any]]
    state: str | None = None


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
