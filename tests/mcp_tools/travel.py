"""An MCP server that asks for input, reports progress, and has resources and prompts.

As a program it speaks stdio, in the protocol with sessions unless it is given "new". `over_http`
serves it from a thread, where /old/mcp speaks only that protocol.
"""

import os
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import anyio
import mcp_types as types
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, Resolve
from mcp.server.mcpserver.prompts.base import AssistantMessage, UserMessage
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.shared.message import SessionMessage
from pydantic import BaseModel, Field
from starlette.responses import Response

TOKEN = "tok-91c7be05aa"
PAGE = "https://bank.example/sign-in"
with patch("logging.basicConfig"):  # Or it would set the level for all tests in this process.
    server = MCPServer("travel")


class Seat(BaseModel):
    row: int = Field(ge=1)
    meal: str = "none"


class Sure(BaseModel):
    sure: bool


def note(path, line):
    with Path(path).open("a") as file:
        file.write(f"{line}\n")


def seat(trip: str):
    price = Path(trip).with_suffix(".price")
    return Elicit(f"Which seat for {price.read_text() if price.exists() else 90}?", Seat)


def sure(seat: Annotated[ElicitationResult[Seat], Resolve(seat)]):
    return Elicit("Are you sure?", Sure) if seat.action == "accept" else Sure(sure=False)


@server.tool()
def book(
    trip: str,
    seat: Annotated[ElicitationResult[Seat], Resolve(seat)],
    sure: Annotated[Sure, Resolve(sure)],
) -> str:
    """Asks twice, in the way of whichever protocol is in use."""
    if not sure.sure:
        return seat.action
    note(trip, "booked")
    return f"row {seat.data.row}, meal {seat.data.meal}"


async def meeting(name: str, pair: str):
    """Asks only once both calls of the pair are under way."""
    note(pair, name)
    while len(Path(pair).read_text().split()) < 2:
        await anyio.sleep(0.005)
    return Elicit(f"Row for {name}?", Seat)


@server.tool()
def seat_for(name: str, pair: str, seat: Annotated[Seat, Resolve(meeting)]) -> str:
    return f"{name} in {seat.row}"


@server.tool()
async def linger(ctx: Context) -> str:
    await ctx.report_progress(0)
    await anyio.sleep(0.1)
    return "done"


@server.tool()
async def pay(log: str, ctx: Context, patience: float = 60) -> str | types.InputRequiredResult:
    """Acts before it asks."""
    if ctx.request_state is None:
        note(log, "charged")
    if ctx.protocol_version >= "2026":
        if ctx.input_responses:
            return ctx.input_responses["sure"].action
        form = types.ElicitRequestFormParams(
            message="Receipt?", requested_schema=Sure.model_json_schema()
        )
        return asking(form, "charged")
    try:
        with anyio.fail_after(patience):
            return (await ctx.elicit("Receipt?", Sure)).action
    finally:
        note(f"{log}.end", "ended")


def asking(params, state=None):
    requests = {"sure": types.ElicitRequest(params=params)}
    return types.InputRequiredResult(input_requests=requests, request_state=state)


@server.tool()
async def visit(ctx: Context, url: str = PAGE) -> str | types.InputRequiredResult:
    if ctx.protocol_version < "2026":
        return (await ctx.elicit_url(f"Sign in, {TOKEN}.", url, os.urandom(4).hex())).action
    if ctx.input_responses:
        return ctx.input_responses["sure"].action
    return asking(types.ElicitRequestURLParams(message=f"Sign in, {TOKEN}.", url=url))


@server.tool()
def balance(login: str) -> int:
    if not Path(login).exists():
        page = types.ElicitRequestURLParams(message="Sign in.", url=PAGE, elicitation_id="1")
        raise UrlElicitationRequiredError([page])
    return 7


@server.tool()
def can_ask(ctx: Context) -> bool:
    return ctx.client_capabilities.elicitation is not None


@server.tool()
def region(name: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return name


@server.tool()
async def export(name: str, ctx: Context) -> str:
    for done in (1, 2):
        await ctx.report_progress(done, 2, f"{name} {TOKEN}")
    return "exported"


@server.resource("docs://bags", description="What you may carry.", mime_type="text/markdown")
def bags() -> str:
    return f"One bag. {TOKEN}"


@server.resource("docs://map", mime_type="image/png")
def seat_map() -> bytes:
    return b"\x89PNG"


@server.resource("trips://{id}")
def trip(id: str) -> str:
    return f"Trip {id}, {os.urandom(4).hex()}"


@server.resource("private://{id}")
async def private(id: str, ctx: Context) -> str | types.InputRequiredResult:
    return await visit(ctx)


@server.prompt(description="Plan a trip.")
def plan(city: str, days: str = "2"):
    picture = Image(data=b"\x89PNG", format="png").to_image_content()
    return [UserMessage(f"{days} days in {city}"), UserMessage(picture), AssistantMessage(TOKEN)]


async def over_stdio():
    async with stdio_server() as (read, write):
        discover = (await read.receive()).message
        error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="Method not found")
        await write.send(
            SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=discover.id, error=error))
        )
        inner = server._lowlevel_server  # noqa: SLF001 (nothing public takes streams)
        await inner.run(read, write, inner.create_initialization_options())


@contextmanager
def over_http():
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and scope["path"] == "/old/mcp":
            if dict(scope["headers"]).get(b"mcp-method") == b"server/discover":
                return await Response(status_code=400)(scope, receive, send)
            scope = {**scope, "path": "/mcp"}
        return await inner(scope, receive, send)

    web = uvicorn.Server(uvicorn.Config(app, log_config=None, log_level="critical", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        web.should_exit = True
        thread.join()


if __name__ == "__main__":
    if sys.argv[1:] == ["new"]:
        server.run()
    else:
        anyio.run(over_stdio)
