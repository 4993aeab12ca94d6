"""What the tests serve. They steer it through `world`."""

import threading
from dataclasses import dataclass, field
from typing import Literal

import anyio
from pydantic import BaseModel, field_validator

from adk import ChatModelAgent
from graphflow import END, START, Chain, Context, Graph, Message, RetryPolicy, Usage, tool
from graphflow.testing import BrokenStream, ScriptedModel, tool_call
from middleware import Retry

MARKUP = '<img src="picture.png" alt="x"><b>bold</b> &amp; <script>document.title="ran"</script>'
LONG_ID = 2**63 + 1


@dataclass
class World:
    refunds: list = field(default_factory=list)
    open: threading.Event = field(default_factory=threading.Event)
    broken: bool = False


world = World()


async def pass_the_gate():
    while not world.open.is_set():
        await anyio.sleep(0.01)


@tool
def lookup(query: str) -> str:
    """Find an order."""
    return f"Found {query}"


@tool(approval=True)
def refund(order: int, cents: int, note: str = "") -> str:
    """Refund an order."""
    world.refunds.append((order, cents, note))
    return f"Refunded {cents}."


def script(request):
    ticket, last = request.messages[0].text, request.messages[-1]
    if last.role == "user":
        call = tool_call("lookup", {"query": ticket})
        return Message.assistant(tool_calls=[call], usage=Usage(400, 30))
    if last.name == "lookup":
        return tool_call("refund", {"order": LONG_ID, "cents": 900, "note": ticket})
    return f"{last.text} {ticket}"


support = ChatModelAgent(name="support", model=ScriptedModel(script), tools=[lookup, refund])


def read(ticket: str) -> str:
    if world.broken:
        raise ConnectionError(ticket)
    return ticket


def triage(ticket: str) -> Literal["support", "ignore"]:
    return "support" if ticket else "ignore"


graph = Graph(str, str, name="desk")
graph.add_node("read", read, retry=RetryPolicy(max_retries=2, initial_delay=0))
graph.add_node("support", support)
graph.add_node("ignore", read)
graph.add_edge(START, "read")
graph.add_branch("read", triage, ["support", "ignore"])
graph.add_edge("support", END)
graph.add_edge("ignore", END)
desk = graph.compile()


class Halting(ScriptedModel):
    """Breaks off once, and then stops at the gate in the middle of its reply."""

    async def stream(self, request):
        async for chunk in super().stream(request):
            if chunk.text == "Finished.":
                await pass_the_gate()
            yield chunk


def talk(request):
    world.broken = not world.broken
    return BrokenStream("A false start") if world.broken else f"{MARKUP} Finished."


talker = ChatModelAgent(name="talker", model=Halting(talk), handlers=[Retry()])


class Address(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def is_served(cls, city):
        if city == "Atlantis":
            raise ValueError("nobody delivers there")
        return city


class Shipping(BaseModel):
    carrier: Literal["post", "courier"]
    boxes: int
    to: Address
    express: bool = False
    tags: list[str] = []
    note: str | None = None


async def ship(ctx: Context) -> list:
    """Ask, confirm and wait."""
    plan = await ctx.interrupt("How should it ship?", Shipping)
    sure = await ctx.interrupt("Are you sure?", bool)
    return [plan.model_dump(), sure, await ctx.wait_for_event("paid", float)]


@tool(idempotent=False, timeout=0.01)
async def wire() -> str:
    """Send money."""
    await anyio.sleep_forever()


async def pay(ctx: Context) -> str:
    return await ctx.call(wire, {})


async def count(number: int) -> int:
    return number + 1


async def again(number: int) -> Literal["count", "finish"]:
    return "count" if number < 2500 else "finish"


async def dawdle(number: int) -> int:
    await anyio.sleep(0.15)
    return number


graph = Graph(int, int, name="loop")
graph.add_node("count", count)
graph.add_node("finish", Chain(int).then(dawdle).compile())
graph.add_edge(START, "count")
graph.add_branch("count", again, ["count", "finish"])
graph.add_edge("finish", END)
loop = graph.compile()


async def from_cache(ticket: str) -> str:
    await pass_the_gate()
    return "A cached answer"


careful = Chain(str, name="careful").then(read, fallback=from_cache).compile()

ALL = (desk, support, talker, ship, pay, loop, careful)
