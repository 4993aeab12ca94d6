import anyio
import pytest

from adk import ChatModelAgent
from graphflow import Context
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import gated, in_order
from tests.stores.support import eventually

in_one_process = pytest.mark.in_one_process


class Ledger(list):
    """The effects that a test's steps have had."""

    async def note(self, entry: str) -> str:
        self.append(entry)
        return entry


class Gate:
    """Holds a step up until the test lets it go on."""

    def __init__(self):
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def hold(self) -> str:
        self.reached.set()
        await self.opened.wait()
        return "passed"


async def echo(text: str) -> str:
    return text


def asking(ledger):
    async def order(ctx: Context, item: str) -> str:
        await ctx.step("reserve", ledger.note, item)
        wanted = await ctx.interrupt({"ship": item}, bool)
        return await ctx.step("ship", ledger.note, "shipped") if wanted else "kept"

    return order


def payroll(ledger, name, question="Book it?"):
    async def job(ctx: Context) -> str:
        receipt = await ctx.step("pay", ledger.note, name)
        return f"{receipt}: {await ctx.interrupt(question, bool)}"

    return job


def held(ledger, gate):
    async def job(ctx: Context) -> str:
        await ctx.step("first", ledger.note, "first")
        await ctx.step("slow", gate.hold)
        return await ctx.step("last", ledger.note, "last")

    return job


def refunder(ledger, **options):
    """An agent that asks for one refund, and ends with the tool's result."""
    first = in_order(tool_call("refund", {"cents": 5}))
    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[1:] else first(r))
    return ChatModelAgent(name="agent", model=model, tools=[gated(ledger, **options)])


async def answer(runner, paused, value, **options):
    (pause,) = paused.interrupts
    return await runner.resume(paused.checkpoint_id, {pause.id: value}, **options)


def as_it_pauses(store, *, before=None, after=None):
    """Act just before or after the write that releases a run as paused."""
    append = store.append

    async def append_between(lease, start, records, ending=None, blobs=None):
        pauses = ending is not None and ending.status == "interrupted"
        if pauses:
            store.append = append
        if pauses and before:
            await before()
        await append(lease, start, records, ending, blobs)
        if pauses and after:
            await after()

    store.append = append_between


async def until_status(runner, id, status):
    async def has_it():
        return await runner.status(id) == status

    await eventually(has_it)
