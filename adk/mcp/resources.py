"""An MCP server's resources and prompts, as Documents, Messages and tools."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from adk.mcp.connection import MCPConnection
from adk.mcp.data import CALL_TIMEOUT, MCPPrompt, MCPResource, Request
from adk.mcp.errors import MCPConnectionError, MCPNoReplyError
from adk.mcp.exchange import exchange
from adk.mcp.results import MAX_RESULT_SIZE, as_message, bare_media_type, decode_blob, part_of
from adk.mcp.tools import safe_name
from graphflow.base.language import Phrase
from graphflow.errors import InvalidValueError
from graphflow.messages.document import Document
from graphflow.messages.message import Message
from graphflow.runtime.user_code.context import Context
from graphflow.tools.errors import ToolError
from graphflow.tools.tool import Tool, ToolOptions

_MAX_SHOWN = 100

_LIST = Phrase(
    "List the resources of {server}, or only those that mention `containing`. A URI with braces "
    "is a template, which you fill in to read it.",
    "列出 {server} 的资源，或仅列出提及 `containing` 的资源。带花括号的 URI 是模板，需先填写。",
)
_READ = Phrase("Read a resource of {server} by its URI.", "按 URI 读取 {server} 的资源。")
_NONE = Phrase("There are no such resources.", "没有这样的资源。")
_MORE = Phrase(
    "[There are {count} more. Narrow the list with `containing`.]",
    "[还有 {count} 项。请用 `containing` 缩小范围。]",
)
_UNUSABLE = Phrase(
    "the MCP server {server!r} did not give {name!r}: {reason}",
    "MCP 服务器 {server!r} 未提供 {name!r}：{reason}",
)


class ServerContent:
    """What a server offers besides its tools. `MCPClient` describes the methods."""

    def __init__(self, connection: MCPConnection) -> None:
        self._connection, self._server = connection, connection.server
        self._redact = connection.secrets.redact_data

    async def resources(self) -> list[MCPResource]:
        """The resources, and then the templates."""
        listed = self._connection.listed
        return [
            MCPResource(
                uri=self._redact(getattr(entry, "uri", None) or entry.uri_template),
                name=self._redact(entry.name),
                description=self._description_of(entry),
                media_type=entry.mime_type,
                is_template=isinstance(entry, types.ResourceTemplate),
            )
            for entry in (*await listed("resources"), *await listed("resource_templates"))
        ]

    async def prompts(self) -> list[MCPPrompt]:
        """The prompts."""
        return [
            MCPPrompt(
                name=entry.name,
                description=self._description_of(entry),
                arguments={part.name: self._description_of(part) for part in entry.arguments or ()},
                required=tuple(part.name for part in entry.arguments or () if part.required),
            )
            for entry in await self._connection.listed("prompts")
        ]

    @staticmethod
    def expand(uri: str, variables: Mapping[str, str]) -> str:
        """Fill in a template. One that lacks a value would name some other resource."""
        try:
            template = UriTemplate.parse(uri)
        except InvalidUriTemplate as error:
            raise InvalidValueError(f"{uri!r} is no URI template: {error}") from None
        names = set(template.variable_names)
        if not names - template.query_variable_names <= variables.keys() <= names:
            raise InvalidValueError(
                f"The template {uri!r} takes {sorted(names)}, but got {sorted(variables)}."
            )
        return template.expand(_as_text(variables))

    async def documents(self, ctx: Context | None, uri: str) -> list[Document]:
        """A resource's parts."""
        result = await self._fetch(ctx, Request("resources/read", uri))
        documents, seen = [], Counter[str]()
        for part in result.contents:
            source = self._redact(part.uri)
            seen[source] += 1
            try:
                text, metadata = _contents_of(part)
            except ValueError as error:
                raise self._unusable(uri, f"its data cannot be decoded ({error}).") from None
            id = source if seen[source] == 1 else f"{source}#{seen[source]}"
            metadata = {"source": source, **metadata}
            documents.append(Document(self._redact(text), id=id, metadata=metadata))
        return documents

    async def messages(
        self, ctx: Context | None, name: str, arguments: Mapping[str, str]
    ) -> list[Message]:
        """A prompt's messages."""
        result = await self._fetch(ctx, Request("prompts/get", name, _as_text(arguments)))
        parts = [(message.role, part_of(message.content)) for message in result.messages]
        return [
            Message(role, self._redact(part))
            if isinstance(part, str)
            else Message(role, attachments=(part,))
            for role, part in parts
        ]

    def tools(self, options: ToolOptions) -> list[Tool]:
        """The tools that list and read resources."""

        async def list_resources(containing: str = "") -> str:
            lines = [
                f"{found.uri} ({found.name}) {found.description}".strip()
                for found in await self.resources()
            ]
            lines = [line for line in lines if containing.casefold() in line.casefold()]
            if len(lines) > _MAX_SHOWN:
                lines[_MAX_SHOWN:] = [_MORE(count=len(lines) - _MAX_SHOWN)]
            return "\n".join(lines) or _NONE()

        async def read_resource(ctx: Context, uri: str) -> Message:
            result = await self._fetch(ctx, Request("resources/read", uri))
            content: list[Any] = [types.EmbeddedResource(resource=part) for part in result.contents]
            return as_message(types.CallToolResult(content=content), self._connection.secrets)

        def as_tool(fn: Any, description: Phrase) -> Tool:
            name = safe_name(f"{self._server}_{fn.__name__}")
            return Tool(fn=fn, name=name, description=description(server=self._server), **options)

        return [as_tool(list_resources, _LIST), as_tool(read_resource, _READ)]

    async def _fetch(self, ctx: Context | None, request: Request) -> Any:
        """A result. Reading changes nothing, so no failure leaves an outcome unknown."""
        reason = f"it took longer than {CALL_TIMEOUT} s."
        with anyio.move_on_after(CALL_TIMEOUT):
            try:
                result = await exchange(ctx, self._connection, request)
            except MCPConnectionError:
                raise
            except MCPNoReplyError as error:
                reason = error.reason or "the connection broke."
            except ToolError as error:
                reason = str(error)
            else:
                if len(result.model_dump_json()) <= MAX_RESULT_SIZE:
                    return result
                reason = f"it is over the limit of {MAX_RESULT_SIZE >> 20} MiB."
        raise self._unusable(request.name, reason)

    def _unusable(self, name: str, reason: str) -> ToolError:
        name = self._connection.secrets.redact_error(name)
        return ToolError(_UNUSABLE(server=self._server, name=name, reason=reason))

    def _description_of(self, entry: Any) -> str:
        description: str = self._redact(entry.description or entry.title or "")
        return description


def _as_text(values: Mapping[str, Any]) -> dict[str, Any]:
    """The protocol takes only text, and a number has one obvious form."""
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise InvalidValueError(f"{name!r} must be text, not {type(value).__name__}.")
    return {name: value if isinstance(value, str) else str(value) for name, value in values.items()}


def _contents_of(part: Any) -> tuple[str, dict[str, Any]]:
    """A part's text and metadata. Raises ValueError."""
    media_type = bare_media_type(part.mime_type or "")
    metadata = {"media_type": media_type} if media_type else {}
    is_text = isinstance(part, types.TextResourceContents)
    content = part.text if is_text else decode_blob(part.blob, media_type)
    return (content, metadata) if isinstance(content, str) else ("", {**metadata, "data": content})
