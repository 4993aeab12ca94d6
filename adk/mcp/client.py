"""The public client of an MCP server. The `mcp` SDK is an extra, imported with the first client."""

import os
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self, Unpack, cast

from pydantic import SecretStr

from adk.mcp.data import CALL_TIMEOUT, MCPPrompt, MCPResource
from adk.mcp.tools import MCPApproval, MCPTool, make_tools
from graphflow.base.validate import Duration, positive_seconds
from graphflow.errors import DefinitionError
from graphflow.messages.document import Document
from graphflow.messages.message import Message
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.policies import Policies
from graphflow.tools.execution import Approver
from graphflow.tools.tool import Tool, ToolOptions

if TYPE_CHECKING:
    import httpx2

    from adk.mcp.transports import HttpTransport, StdioTransport

CONNECT_TIMEOUT = 60


class SharedOptions(Policies, total=False):
    """The options of `@tool` that mean the same for a server's tools."""

    approver: Approver
    approval_timeout: Duration | None
    idempotent: bool
    return_directly: bool


class MCPClient:
    """A connection to one MCP server. Make it with `MCPClient.stdio` or `MCPClient.http`.

    It connects on first use, and again after the server dies. Any task, on any event loop, may
    use it and close it.
    """

    def __init__(
        self,
        name: str,
        transport: "StdioTransport | HttpTransport",
        connect_timeout: Duration,
        elicitation: bool,
    ) -> None:
        from adk.mcp.connection import MCPConnection
        from adk.mcp.resources import ServerContent

        if not isinstance(name, str) or not (
            name.isascii() and name.replace("-", "_").isidentifier()
        ):
            raise DefinitionError(
                'The first argument is a short name for the server, such as "files": '
                "ASCII letters, digits, '_' or '-'. It starts the names of its tools."
            )
        self.name = name
        self._connection = MCPConnection(
            name, transport, positive_seconds(connect_timeout, "connect_timeout="), elicitation
        )
        self._content = ServerContent(self._connection)

    @classmethod
    def stdio(
        cls,
        name: str,
        command: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str | SecretStr] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        connect_timeout: Duration = CONNECT_TIMEOUT,
        elicitation: bool = True,
    ) -> Self:
        """A server that runs as a child process.

        Args:
            name: Your name for the server.
            command: The program and its arguments.
            env: Its environment variables. It inherits only a few of ours, such as PATH and HOME.
            cwd: Its working directory.
            connect_timeout: How long it may take to start, and to list its tools.
            elicitation: Whether it may ask for input, which pauses the run.
        """
        _require_sdk()
        from adk.mcp.transports import StdioTransport

        return cls(name, StdioTransport(command, env or {}, cwd), connect_timeout, elicitation)

    @classmethod
    def http(
        cls,
        name: str,
        url: str,
        *,
        headers: Mapping[str, str | SecretStr] | None = None,
        auth: "httpx2.Auth | None" = None,
        connect_timeout: Duration = CONNECT_TIMEOUT,
        elicitation: bool = True,
    ) -> Self:
        """A server that speaks streamable HTTP.

        Args:
            name: Your name for the server.
            url: Its endpoint.
            headers: Sent with every request.
            auth: For credentials that change, such as OAuth's.
            connect_timeout: How long it may take to answer, and to list its tools.
            elicitation: Whether it may ask for input, which pauses the run.
        """
        _require_sdk()
        from adk.mcp.transports import HttpTransport

        return cls(name, HttpTransport(url, headers or {}, auth), connect_timeout, elicitation)

    async def tools(
        self,
        *,
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        prefix: str | None = None,
        approval: MCPApproval = False,
        overrides: Mapping[str, ToolOptions] | None = None,
        **options: Unpack[SharedOptions],
    ) -> list[MCPTool]:
        """Ask the server for its tools. Names given here are the server's own.

        Args:
            include: The only tools to take.
            exclude: Tools to leave out.
            prefix: Starts each tool's name. The default is the client's name and "_".
            approval: Which calls a person has to approve: all, those of the named tools, or those
                for which a function of the tool's name and the arguments says so.
            overrides: Options of `@tool` for single tools.
            options: Options of `@tool` for each tool. The default `timeout` is 300 seconds.
        """
        return make_tools(
            self._connection,
            await self._connection.listed("tools"),
            include=include,
            exclude=exclude,
            prefix=f"{self.name}_" if prefix is None else prefix,
            approval=approval,
            options=cast(ToolOptions, {"timeout": CALL_TIMEOUT, **options}),
            overrides=overrides or {},
        )

    async def resources(self) -> list[MCPResource]:
        """Ask the server for its resources, and then for its templates."""
        return await self._content.resources()

    async def read(
        self, uri: str, variables: Mapping[str, str] | None = None, *, ctx: Context | None = None
    ) -> list[Document]:
        """Read a resource, with a document for each of its parts. Raises ToolError.

        Args:
            uri: The resource's URI, or a template.
            variables: The template's values, which are escaped as it says.
            ctx: Makes the read a step of that run, so that the server may ask for input.
        """
        if variables is not None:
            uri = self._content.expand(uri, variables)
        if ctx is None:
            return await self._content.documents(None, uri)
        return await ctx.step(f"{self.name}_read", self._read, uri)

    async def prompts(self) -> list[MCPPrompt]:
        """Ask the server for its prompts."""
        return await self._content.prompts()

    async def prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, ctx: Context | None = None
    ) -> list[Message]:
        """Have the server fill in a prompt. `ctx` is as for `read`. Raises ToolError."""
        if ctx is None:
            return await self._content.messages(None, name, arguments or {})
        return await ctx.step(f"{self.name}_prompt", self._prompt, name, dict(arguments or {}))

    def resource_tools(self, **options: Unpack[ToolOptions]) -> list[Tool]:
        """Two tools, with these options of `@tool`, that let a model find and read resources."""
        return self._content.tools(options)

    async def aclose(self) -> None:
        """Disconnect, and wait until a child process is gone. Calls under way fail."""
        await self._connection.aclose()

    async def __aenter__(self) -> Self:
        await self._connection.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"MCPClient({self.name!r})"

    async def _read(self, ctx: Context, uri: str) -> list[Document]:
        return await self._content.documents(ctx, uri)

    async def _prompt(self, ctx: Context, name: str, arguments: dict[str, str]) -> list[Message]:
        return await self._content.messages(ctx, name, arguments)


def _require_sdk() -> None:
    if find_spec("mcp") is None:
        raise DefinitionError(
            'MCPClient needs the mcp package. In a clone of Graphflow, run: pip install ".[mcp]"'
        )
