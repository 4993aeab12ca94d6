"""What the worker processes run. Each effect is a line in the file $LEDGER."""

import os
import time
from pathlib import Path

import anyio

from adk import ChatModelAgent
from adk.stores import PostgresStore
from graphflow import Context, tool
from graphflow.testing import ScriptedModel, tool_call

store = PostgresStore(os.getenv("STORE", "host=127.0.0.1"), schema=os.getenv("SCHEMA", "unused"))


def note(*words):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        print(time.time(), os.getpid(), *words, file=ledger)


async def add(ctx: Context, total: int, seconds: float) -> int:
    note("add", ctx.checkpoint_id, ctx.address)
    await anyio.sleep(seconds)
    return total + 1


async def count(ctx: Context, start: int) -> int:
    """Ten steps, with a timer in the middle."""
    total = start
    for turn in range(10):
        total = await ctx.step("add", add, total, 0.15)
        if turn == 4:
            await ctx.sleep(0.2)
    return total


async def hold(ctx: Context) -> int:
    """Return this process's id, once the test has made the file $LEDGER.go."""
    note("hold", ctx.checkpoint_id)
    while not Path(os.environ["LEDGER"] + ".go").exists():
        await anyio.sleep(0.02)
    return os.getpid()


async def held(ctx: Context) -> int:
    await ctx.step("add", add, 0, 0)
    return await ctx.step("hold", hold)


@tool(concurrency=2)
async def scarce(seconds: float) -> None:
    """Use one of two licences."""
    note("in")
    await anyio.sleep(seconds)
    note("out")


@tool(rate_limit=10)
async def metered() -> None:
    """Call a service that takes ten requests a second."""
    note("call")


async def crowd(ctx: Context, seconds: float) -> None:
    await ctx.map("each", scarce, [{"seconds": seconds}] * 2)


async def burst(ctx: Context) -> None:
    await ctx.map("each", metered, [{}] * 4)


@tool(approval=True)
async def refund(cents: int) -> str:
    """Pay money back."""
    note("refund", cents)
    return f"paid {cents}"


def ask_once(name, arguments):
    def script(request):
        last = request.messages[-1]
        return f"It says: {last.text}" if last.role == "tool" else tool_call(name, arguments)

    return ScriptedModel(script)


clerk = ChatModelAgent(name="clerk", model=ask_once("refund", {"cents": 5}), tools=[refund])
desk = ChatModelAgent(
    name="desk", model=ask_once("clerk", {"request": "refund"}), tools=[clerk.as_tool()]
)


class Halting(ScriptedModel):
    async def stream(self, request):
        async for chunk in super().stream(request):
            yield chunk
            if chunk.text == "two ":
                while not Path(os.environ["LEDGER"] + ".go").exists():
                    await anyio.sleep(0.02)


talker = ChatModelAgent(name="talker", model=Halting(lambda request: "one two three"))

holder = tool(name="holder", description="Wait for the test.")(hold)


async def delegate(ctx: Context) -> int:
    note("delegate")
    return await ctx.call(holder, {})
