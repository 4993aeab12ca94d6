"""An MCP server's tools as Tools, with names that every provider accepts."""

import logging
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from adk.mcp.data import Request
from adk.mcp.exchange import exchange
from adk.mcp.schemas import InvalidSchemaError, repaired_schema, schema_for_model
from graphflow.base.hints import suggest
from graphflow.errors import DefinitionError
from graphflow.messages.message import Message
from graphflow.runtime.user_code.context import Context
from graphflow.tools.tool import Tool, ToolOptions

if TYPE_CHECKING:
    import mcp_types

    from adk.mcp.connection import MCPConnection

logger = logging.getLogger("graphflow")

MCPApproval = bool | Collection[str] | Callable[[str, dict[str, Any]], bool | Awaitable[bool]]

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_MAX_NAME = 64


class UnusableToolError(ValueError):
    """No call of a tool could succeed. The message goes on from the tool's name."""


class MCPTool(Tool):
    """A tool that runs on an MCP server. `MCPClient.tools` makes these."""

    remote_name: str
    """Its name on the server. Models, approvals and traces use `name`."""

    def __init__(
        self, connection: "MCPConnection", listed: "mcp_types.Tool", name: str, options: ToolOptions
    ) -> None:
        from adk.mcp.results import as_message

        # `str` is in the return type so that a person can answer an unknown outcome with
        # Completed("It was sent.").
        async def call(ctx: Context, /, **arguments: Any) -> Message | str:
            request = Request("tools/call", listed.name, arguments)
            return as_message(await exchange(ctx, connection, request), connection.secrets)

        if listed.execution is not None and listed.execution.task_support == "required":
            raise UnusableToolError("runs only as a task, which this client cannot start")
        redact = connection.secrets.redact_data
        schema = repaired_schema(redact(listed.input_schema))
        shown, rules = schema_for_model(schema)
        description = f"{redact(listed.description or listed.title or '')}\n\n{rules}".strip()
        if _declares_side_effects(listed.annotations):
            options = {"idempotent": False, **options}
        super().__init__(fn=call, name=name, description=description, parameters=schema, **options)
        self.remote_name, self.parameters = listed.name, shown


def safe_name(name: str) -> str:
    """A name that providers accept. It depends on no other tool, so a stored run still matches."""
    if 0 < len(name) <= _MAX_NAME and not _UNSAFE.search(name):
        return name
    suffix = sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', name)[: _MAX_NAME - 9]}_{suffix}"


def make_tools(
    connection: "MCPConnection",
    listing: Sequence["mcp_types.Tool"],
    *,
    include: Collection[str] | None,
    exclude: Collection[str],
    prefix: str,
    approval: MCPApproval,
    options: ToolOptions,
    overrides: Mapping[str, ToolOptions],
) -> list[MCPTool]:
    """The chosen tools, each with its options."""
    names = partial(_checked_names, connection.server, [listed.name for listed in listing])
    chosen = None if include is None else names("include", include)
    excluded = names("exclude", exclude)
    names("overrides", overrides)
    if not (isinstance(approval, bool) or callable(approval)):
        approval = names("approval", approval)

    tools: dict[str, MCPTool] = {}
    for listed in listing:
        if listed.name in excluded or (chosen is not None and listed.name not in chosen):
            continue
        name = safe_name(prefix + listed.name)
        if name in tools:
            raise DefinitionError(
                f"The tools {tools[name].remote_name!r} and {listed.name!r} of the MCP server "
                f"{connection.server!r} would both be named {name!r}. Leave one out with exclude=."
            )
        own: ToolOptions = {**options, "approval": _approval_of(listed.name, approval)}
        own.update(overrides.get(listed.name, {}))
        try:
            tools[name] = MCPTool(connection, listed, name, own)
        except (UnusableToolError, InvalidSchemaError) as error:
            problem = f"The tool {listed.name!r} of the MCP server {connection.server!r} {error}"
            if chosen is not None:
                raise DefinitionError(f"{problem}. Take it out of include=.") from None
            logger.warning("%s, so it is left out.", problem)
    return list(tools.values())


def _checked_names(server: str, known: list[str], option: str, given: Collection[str]) -> set[str]:
    """Refuse a misspelt name, which would silently leave a tool offered or without approval."""
    if isinstance(given, str) or not isinstance(given, Collection):
        raise DefinitionError(f"{option}= takes a list of the server's tool names, not {given!r}.")
    if unknown := set(given) - set(known):
        name = min(unknown)
        hint = suggest(name, known, "Its tools are")
        raise DefinitionError(
            f"{option}= names {name!r}, but the MCP server {server!r} has no such tool. {hint}"
        )
    return set(given)


def _approval_of(name: str, approval: MCPApproval) -> Any:
    if callable(approval):
        return partial(approval, name)
    return approval if isinstance(approval, bool) else name in approval


def _declares_side_effects(hints: "mcp_types.ToolAnnotations | None") -> bool:
    """A server's hints are trusted only where they make us more careful."""
    if hints is None or hints.read_only_hint or hints.idempotent_hint:
        return False
    # A hint that the server left out is None, and says nothing.
    return (
        bool(hints.destructive_hint)
        or hints.read_only_hint is False
        or hints.idempotent_hint is False
    )
