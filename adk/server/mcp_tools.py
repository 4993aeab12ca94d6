"""The targets as tools of a Model Context Protocol server."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import mcp_types as mcp
from fastapi import APIRouter, Request, Response
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.types import Receive, Scope, Send

from adk.server.core.refusal import Refusal
from adk.server.core.served import Served
from adk.server.core.service import MAX_WAIT, Service
from adk.server.core.shapes import Run, read_run
from adk.server.http.body import replaying
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.tools.results import as_text
from graphflow.tools.wording import Phrase
from graphflow.values.display import displayed
from graphflow.values.schema import schema_violation

WAIT_FOR_RUN = "wait_for_run"

_ABOUT_WAITING = Phrase(
    "Get the result of a run that another tool left unfinished.",
    "获取其他工具尚未完成的运行的结果。",
)
_NEEDS_A_PERSON = Phrase(
    "Run {id} waits for a person to answer {questions}. Tell the user. Once they have answered, "
    "call wait_for_run.",
    "运行 {id} 正在等待人工答复：{questions}。请告知用户，待其答复后调用 wait_for_run。",
)
_GOES_ON = Phrase(
    "Run {id} is still going on. Call wait_for_run for its result.",
    "运行 {id} 仍在进行。请调用 wait_for_run 获取结果。",
)
_CANCELLED = Phrase("Run {id} was cancelled.", "运行 {id} 已被取消。")


class MCPTools:
    """No tool answers a pause: a model must not approve what was meant for a person."""

    def __init__(self, service: Service, max_body_bytes: int) -> None:
        self._service, self._max_body_bytes = service, max_body_bytes
        self._targets = {_tool_name(name): each for name, each in service.targets.items()}
        if len({*self._targets, WAIT_FOR_RUN}) <= len(service.targets):
            raise DefinitionError(
                f"As MCP tools, the targets' names must differ from {WAIT_FOR_RUN!r}, and from "
                "each other in their ASCII letters and digits."
            )
        self._schemas = {name: _parameters(each) for name, each in self._targets.items()}
        self._schemas[WAIT_FOR_RUN] = _one_parameter("run_id", {"type": "string"})
        self.router = APIRouter()
        self.router.add_api_route(
            "/mcp", self._reply, methods=["POST"], name="mcp", response_class=Response
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Take requests for as long as the block lasts."""
        server = Server("graphflow", on_list_tools=self._list, on_call_tool=self._call)
        self._transport = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=self._max_body_bytes
        )
        async with self._transport.run():
            yield

    async def _reply(self, request: Request) -> Response:
        """The Model Context Protocol, over streamable HTTP."""
        return _HandedOver(self._transport, await request.body())

    async def _list(self, context: object, page: object) -> mcp.ListToolsResult:
        about = {name: each.description for name, each in self._targets.items()}
        about[WAIT_FOR_RUN] = _ABOUT_WAITING()
        tools = [
            mcp.Tool(name=name, description=about[name] or None, input_schema=schema)
            for name, schema in self._schemas.items()
        ]
        return mcp.ListToolsResult(tools=tools)

    async def _call(self, context: object, call: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        if call.name not in self._schemas:
            raise MCPError(mcp.INVALID_PARAMS, f"No tool is named {call.name!r:.80}.")
        try:
            with self._service.stream_slot():
                target, id = await self._run_of(call.name, call.arguments or {})
                if refusal := await self._service.settle(target, id, MAX_WAIT):
                    raise refusal
            return _result(await read_run(target, id))
        except Exception as error:
            return mcp.CallToolResult(content=_content(Refusal.of(error).message), is_error=True)

    async def _run_of(self, tool: str, arguments: dict[str, Any]) -> tuple[Served, str]:
        if reason := schema_violation(arguments, self._schemas[tool]):
            raise InvalidValueError(f"{tool!r} cannot take these arguments: {reason}.")
        if tool == WAIT_FOR_RUN:
            return (await self._service.find(arguments["run_id"]))[0], arguments["run_id"]
        target = self._targets[tool]
        data = arguments if _is_record(target) else next(iter(arguments.values()), None)
        return target, (await self._service.start(target, target.input_from(data)))[0]


class _HandedOver(Response):
    """Leaves the reply to the MCP transport."""

    def __init__(self, transport: StreamableHTTPSessionManager, body: bytes) -> None:
        super().__init__()
        self._transport, self._request_body = transport, body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._transport.handle_request(scope, replaying(self._request_body, receive), send)


def _tool_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def _is_record(target: Served) -> bool:
    return "properties" in target.input_schema


def _parameters(target: Served) -> dict[str, Any]:
    if target.kind == "agent":
        return _one_parameter("request", {"type": "string"})
    return (
        target.input_schema if _is_record(target) else _one_parameter("input", target.input_schema)
    )


def _one_parameter(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in schema.items() if key != "$defs"}
    return {
        "type": "object",
        "properties": {name: own},
        "required": [] if schema_violation(None, schema) is None else [name],
        "additionalProperties": False,
        **({"$defs": schema["$defs"]} if "$defs" in schema else {}),
    }


def _result(run: Run) -> mcp.CallToolResult:
    if run.error is not None:
        text = f"{run.error.type}: {run.error.message}"
    elif run.status == "completed":
        text = as_text(run.output)
    elif run.status == "cancelled":
        text = _CANCELLED(id=run.id)
    elif run.questions:
        text = _NEEDS_A_PERSON(id=run.id, questions=as_text([each.info for each in run.questions]))
    else:
        text = _GOES_ON(id=run.id)
    return mcp.CallToolResult(
        content=_content(text),
        structured_content=displayed(
            {"run_id": run.id, "status": run.status, "output": run.output}
        ),
        is_error=run.status in ("failed", "cancelled"),
    )


def _content(text: str) -> list[mcp.ContentBlock]:
    return [mcp.TextContent(text=text)]
