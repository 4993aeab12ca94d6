"""Targets to serve, and clients for them."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import httpx2

from adk import ChatModelAgent
from adk.server import Server
from graphflow import END, START, Context, Graph, Message, Usage, tool
from graphflow.testing import ScriptedModel, tool_call


@tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    return f"{cents} cents sent"


def desk(**options):
    """An agent that asks to refund 900 cents, and then repeats the tool's result."""

    def reply(request):
        last, usage = request.messages[-1], Usage(10, 2)
        if last.role == "tool":
            return Message.assistant(f"Result: {last.text}", usage=usage)
        call = tool_call("refund", {"order_id": "A1", "cents": 900})
        return Message.assistant(tool_calls=[call], usage=usage)

    model = ScriptedModel(reply)
    return ChatModelAgent(
        name="desk", description="Refunds orders.", model=model, tools=[refund], **options
    )


@dataclass
class Order:
    sku: str
    count: int


def pricing():
    async def price(order: Order) -> int:
        return order.count * 100

    async def label(cents: int) -> str:
        return f"{cents} cents"

    graph = Graph(Order, str, name="pricing")
    graph.add_node("price", price)
    graph.add_node("label", label)
    for source, target in [(START, "price"), ("price", "label"), ("label", END)]:
        graph.add_edge(source, target)
    return graph.compile()


async def echo(value):
    """Return the input."""
    return value


async def ask(ctx: Context, question: str) -> int:
    return await ctx.interrupt(question, int)


async def gated(ctx: Context, count: int) -> str:
    """Emit `count` numbers before the gate in `deps` opens, and as many after."""
    for number in range(2 * count):
        if number == count:
            await ctx.deps.wait()
        await ctx.emit(number)
    return "through"


def client_of(url, **options):
    # There is no TLS here, and loading certificates would cost more than most tests do.
    return httpx2.AsyncClient(base_url=url, trust_env=False, timeout=None, verify=False, **options)


@asynccontextmanager
async def listening(*targets, **options):
    """A client of a server on a real loopback port."""
    server, (send, urls) = (
        Server(*targets, drain=0, **options),
        anyio.create_memory_object_stream(1),
    )
    with send, urls:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: server.serve(port=0, on_ready=send.send_nowait))
            async with client_of(await urls.receive()) as client:
                yield client
            group.cancel_scope.cancel()


def direct(app, peer="127.0.0.1"):
    """A client that calls an app with no socket between them, and gets streams whole."""
    return client_of("http://localhost", transport=httpx2.ASGITransport(app, client=(peer, 1)))


@asynccontextmanager
async def serving(*targets, peer="127.0.0.1", **options):
    server = Server(*targets, drain=0, **options)
    async with server.lifespan(), direct(server, peer) as client:
        yield client


async def post(client, path, body=None, *, status=(200, 201, 202)):
    """Post, wait until the run ends or asks, and return it."""
    response = await client.post(path, json=body, params={"wait": 60})
    assert response.status_code in status, response.text
    return response.json()


async def get(client, path, **params):
    response = await client.get(path, params=params)
    assert response.status_code == 200, response.text
    return response.json()


async def answer(client, run, value):
    return await post(client, f"/runs/{run['checkpoint_id']}/resume", answers_to(run, value))


def answers_to(run, value):
    return {"answers": {run["interrupts"][0]["id"]: value}}


def refusal(response):
    return response.status_code, response.json()["error"]["type_name"]


async def events_in(response):
    """The JSON of each server-sent event, whose id has to be its `seq`."""
    assert response.headers["content-type"].startswith("text/event-stream"), await response.aread()
    async for event in httpx2.EventSource(response):
        data = json.loads(event.data)
        assert "seq" not in data or event.id == str(data["seq"])
        yield data


async def events_of(client, id, **request):
    async with client.stream("GET", f"/runs/{id}/events", **request) as response:
        return [event async for event in events_in(response)]


def emitted(events):
    return [event["value"] for event in events if event["kind"] == "custom"]
