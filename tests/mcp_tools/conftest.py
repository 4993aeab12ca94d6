"""Servers take a second to start, so tests share them, each from its own event loop."""

import socket
import subprocess
import sys

import anyio
import pytest

from adk.mcp import MCPClient
from tests.mcp_tools import travel
from tests.mcp_tools.support import SERVER, TOKEN, call, tools_of


@pytest.fixture(scope="session")
def origin():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        process = subprocess.Popen([*SERVER, str(descriptor)], pass_fds=[descriptor])
    with process:
        yield f"http://127.0.0.1:{port}"
        process.kill()


@pytest.fixture(scope="session")
def clients(origin):
    env = {"SHOP_TOKEN": TOKEN, "SHOP_REGION": "north-europe"}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    clients = {
        "stdio": MCPClient.stdio("shop", SERVER, env=env),
        "http": MCPClient.http("shop", f"{origin}/mcp", headers=headers),
        "http with sessions": MCPClient.http("shop", f"{origin}/old/mcp", headers=headers),
    }
    yield clients
    for client in clients.values():
        anyio.run(client.aclose)


@pytest.fixture(params=["stdio", "http", "http with sessions"])
def client(request, clients):
    return clients[request.param]


@pytest.fixture
def shop(clients):
    return clients["stdio"]


@pytest.fixture
async def offer(shop):
    """Lets the server list further tools, for one test."""
    [tool] = await shop.tools(include=["offer"])

    async def offer(*tools, loop=False):
        tools = [{"input_schema": {"type": "object"}, **fields} for fields in tools]
        await call(tool, tools=tools, loop=loop)

    yield offer
    await offer()


@pytest.fixture
async def tools(client):
    return await tools_of(client)


@pytest.fixture(scope="session")
def travel_origin():
    with travel.over_http() as origin:
        yield origin


@pytest.fixture(scope="session")
def agencies(travel_origin):
    headers = {"Authorization": f"Bearer {travel.TOKEN}"}
    command, env = [sys.executable, travel.__file__], {"TOKEN": travel.TOKEN}
    clients = {
        "http": MCPClient.http("travel", f"{travel_origin}/mcp", headers=headers),
        "old http": MCPClient.http("travel", f"{travel_origin}/old/mcp", headers=headers),
        "old stdio": MCPClient.stdio("travel", command, env=env),
    }
    yield clients
    for client in clients.values():
        anyio.run(client.aclose)


@pytest.fixture(params=["http", "old http", pytest.param("old stdio", marks=pytest.mark.services)])
def agency(request, agencies):
    return agencies[request.param]
