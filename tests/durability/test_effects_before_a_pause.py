"""A tool that must not repeat never repeats a side effect because it paused afterwards."""

import asyncio
import csv
import inspect
import io
import json
import logging
import os
import pprint
import socket
import sqlite3
import sys
import threading
import uuid
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import anyio
import httpx2
import pytest
import yaml
from pydantic import BaseModel

from adk import Agent, ChatModelAgent, Completed, Handler, Rerun, Runner
from adk.teams import ParallelAgent
from callbacks import CallbackHandler
from graphflow import Chain, Context, RetryPolicy, ToolError, UsageError, pure, tool
from graphflow.testing import ScriptedModel, tool_call
from middleware import Budget, Retry
from tests.agents.support import gated, insisting, only

pytestmark = pytest.mark.anyio


class Bank:
    """Each method takes a payment in another way."""

    def __init__(self, folder):
        self.file, self.payments = folder / "ledger", []
        self.connection, self._far_end = socket.socketpair()
        self._open_file = (folder / "table").open("w")
        self.database = sqlite3.connect(":memory:")

    def close(self):
        for resource in (self.connection, self._far_end, self._open_file, self.database):
            resource.close()

    def book(self):
        self.payments.append("paid")

    async def over_an_open_socket(self):
        self.connection.sendall(b"pay")

    async def over_an_async_socket(self):
        await asyncio.get_running_loop().sock_sendall(self.connection, b"pay")

    async def in_a_file(self):
        self.file.write_text("paid")

    async def in_a_database(self):
        self.database.execute("create table payment (cents)")

    async def in_a_thread(self):
        await anyio.to_thread.run_sync(int)

    async def in_a_task(self):
        await asyncio.gather(asyncio.sleep(0))

    async def in_a_module_named_like_logging(self):
        eval("bank.connection.sendall(b'pay')", {"__name__": "logging_service", "bank": self})

    async def in_a_table(self):
        csv.writer(self._open_file).writerow(["paid"])

    async def by_printing(self):
        print("paid", file=self._open_file)

    async def through_a_library(self):
        httpx2.Request("POST", "http://127.0.0.1/pay")


@pytest.fixture
def bank(tmp_path):
    with closing(Bank(tmp_path)) as bank:
        yield bank


async def approved(runner):
    return await runner.resume("a", {only(await runner.run("Pay.", checkpoint_id="a")).id: True})


async def assert_refused_and_paid_once(wire, bank, **options):
    runner = Runner(insisting(tool(wire, approval=True, **options)))
    with pytest.raises(UsageError, match=r"'wire' must not repeat.* called [\w.]+\(\).*ctx\.step"):
        await approved(runner)
    interrupt = only(await runner.resume("a"))
    assert interrupt.kind == "unknown_outcome"
    assert (await runner.resume("a", {interrupt.id: Completed("sent")})).output == "sent"
    assert bank.payments == ["paid"]


@pytest.mark.parametrize(
    "way", [name for name, method in vars(Bank).items() if inspect.iscoroutinefunction(method)]
)
async def test_a_pause_after_an_effect_is_refused(bank, way):
    async def wire(ctx: Context) -> str:
        await ctx.step("look up", lambda: 5)
        await getattr(bank, way)()
        bank.book()
        return await ctx.wait_for_event("booked")

    await assert_refused_and_paid_once(wire, bank)


@pytest.mark.parametrize(
    "pause",
    [
        lambda ctx: ctx.interrupt("Send a receipt?"),
        lambda ctx: ctx.sleep(60),
        lambda ctx: ctx.call(gated([]), {"cents": 5}),
    ],
)
async def test_every_kind_of_pause_is_refused(bank, pause):
    def wire(ctx: Context):
        bank.connection.sendall(b"pay")
        bank.book()
        return pause(ctx)

    await assert_refused_and_paid_once(wire, bank)


async def test_an_effect_between_two_pauses_is_not_repeated(bank):
    @tool(approval=True)
    async def wire(ctx: Context) -> str:
        await ctx.interrupt("Sure?")
        await bank.in_a_file()
        bank.book()
        return await ctx.interrupt("Any note?", str)

    runner = Runner(insisting(wire))
    with pytest.raises(UsageError, match="must not repeat"):
        await runner.resume("a", {only(await approved(runner)).id: "yes"})
    assert only(await runner.resume("a")).kind == "unknown_outcome"
    assert bank.payments == ["paid"]


class Question(BaseModel):
    text: str


async def test_a_tool_may_compute_log_and_take_steps_before_it_pauses(bank, caplog):
    async def confirm(ctx, total):
        return await ctx.interrupt(Question(text=json.dumps(f"{total}?")).text, str)

    @tool(approval=True, timeout=60)
    async def wire(ctx: Context) -> str:
        total = sum(Decimal(part) for part in ("1.5", "2"))
        logging.getLogger("shop").warning("Paying %s as %s.", total, uuid.uuid4())
        await ctx.emit("paying")
        await ctx.step("pay", bank.over_an_open_socket)
        await ctx.step("book", bank.book)
        await ctx.map("mail", lambda name: yaml.safe_dump(name), ["a", "b"])
        await ctx.update_session(lambda session: session.update(key=ctx.idempotency_key))
        async with asyncio.timeout(60):
            await asyncio.sleep(0)
            await ctx.sleep(timedelta(0))
        note = await confirm(ctx, total)
        await bank.in_a_file()  # After the last pause, it may do anything.
        return note

    runner, profiler = Runner(insisting(wire)), sys.getprofile()
    result = await runner.resume("a", {only(await approved(runner)).id: "sent"})
    assert (result.output, bank.payments) == ("sent", ["paid"])
    assert sys.getprofile() is profiler


async def test_a_refused_run_goes_on_once_the_call_is_in_a_step(bank):
    async def wire(ctx: Context) -> str:
        await (ctx.step("look up", bank.in_a_file) if is_deployed else bank.in_a_file())
        return await ctx.interrupt("Any note?", str)

    runner, is_deployed = Runner(insisting(tool(wire, approval=True))), False
    with pytest.raises(UsageError):
        await approved(runner)
    is_deployed = True
    outcome = only(await runner.resume("a"))
    paused = await runner.resume("a", {outcome.id: Rerun()}, on_changed="new")
    assert (await runner.resume("a", {only(paused).id: "sent"})).output == "sent"


@pytest.mark.parametrize("first", [0, -1])
async def test_an_inner_tools_unknown_outcome_does_not_start_the_outer_tool_again(bank, first):
    @tool(idempotent=False)
    async def mail() -> str:
        raise ConnectionError

    @tool(idempotent=False)
    async def wire(ctx: Context) -> str:
        await bank.over_an_open_socket()
        bank.book()
        return await ctx.call(mail, {})

    runner = Runner(insisting(wire))
    result, asked = await runner.run("Pay.", checkpoint_id="a"), []
    while result.interrupts:
        asked.append((interrupt := result.interrupts[first]).info.tool)
        result = await runner.resume("a", {interrupt.id: Completed("sent")})
    assert (result.output, sorted(asked), bank.payments) == ("sent", ["mail", "wire"], ["paid"])


async def test_a_generator_and_a_tool_with_retries_are_refused(bank):
    async def wire(ctx: Context) -> AsyncIterator[str]:
        yield "Paying."
        await bank.over_an_open_socket()
        bank.book()
        yield await ctx.interrupt("Any note?", str)

    await assert_refused_and_paid_once(wire, bank, timeout=60, retry=RetryPolicy())


@pure
def exchange_rate():
    with socket.socket():
        return 1


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize(
    "harmless",
    [
        lambda: pprint.pformat(io.StringIO().write("text")),
        lambda: yaml.safe_dump({"cents": 5}),
        lambda: Path(os.path.normpath(__file__)).resolve().read_text(),
        lambda: threading.current_thread().name,
        lambda: print("Paying.", file=sys.stderr),
        exchange_rate,
    ],
)
async def test_a_tool_may_format_text_and_read_files_before_it_pauses(harmless, inline):
    def wire(ctx: Context):
        harmless()
        return ctx.interrupt("Any note?", str)

    runner = Runner(insisting(tool(wire, approval=True, inline=inline)))
    assert only(await approved(runner)).info == "Any note?"


async def test_what_a_callback_does_is_not_the_tools_effect(tmp_path):
    class Observer(CallbackHandler):
        def on_start(self, info, input):
            (tmp_path / "log").write_text(info.address)

    @tool(idempotent=False)
    async def wire(ctx: Context) -> str:
        await ctx.step("look up", lambda: 5)
        return await ctx.interrupt("Any note?", str)

    paused = await Runner(insisting(wire)).run("Pay.", callbacks=[Observer()])
    assert only(paused).info == "Any note?"


@pytest.mark.parametrize(
    "start",
    [
        lambda ctx, part: ctx.step("pay", part),
        lambda ctx, part: ctx.call(part, timeout=60),
        lambda ctx, part: ctx.gather(part, lambda ctx: ctx.step("look up", int)),
        lambda ctx, part: ctx.gather(lambda ctx: ctx.step("pay", part)),
        lambda ctx, part: ctx.map("pay", part, [1]),
    ],
)
async def test_a_tools_steps_and_arms_may_not_pause_after_an_effect_either(bank, start):
    async def part(ctx: Context, item: int | None = None) -> str:
        await bank.over_an_open_socket()
        bank.book()
        return await ctx.interrupt("Any note?", str)

    async def wire(ctx: Context) -> str:
        return str(await start(ctx, part))

    await assert_refused_and_paid_once(wire, bank)


async def test_nor_may_its_fallback(bank):
    async def spare(ctx: Context) -> str:
        await bank.over_an_open_socket()
        bank.book()
        return await ctx.interrupt("Any note?", str)

    def wire() -> str:
        raise ToolError("the bank is closed.")

    await assert_refused_and_paid_once(wire, bank, fallback=spare)


async def test_an_arm_that_has_ended_may_have_had_an_effect(bank):
    async def pay(ctx: Context) -> None:
        await bank.over_an_open_socket()
        bank.book()

    @tool(approval=True)
    async def wire(ctx: Context) -> str:
        return (await ctx.gather(pay, lambda ctx: ctx.interrupt("Any note?", str)))[1]

    runner = Runner(insisting(wire))
    result = await runner.resume("a", {only(await approved(runner)).id: "sent"})
    assert (result.output, bank.payments) == ("sent", ["paid"])


def beneath(bank):
    """By name, a graph or an agent in which some code pays and then asks a question."""

    async def pay(*_):
        await bank.over_an_open_socket()
        bank.book()

    async def node(ctx: Context, text: str = "") -> str:
        await pay()
        return await ctx.interrupt("Any note?", str)

    async def hook(self, ctx, *_):
        await node(ctx)

    async def wrapper(self, ctx, request, call):
        await pay()
        return await call(request)

    async def asks_midway(ctx: Context, text: str) -> AsyncIterator[str]:
        yield text
        yield await ctx.interrupt("Any note?", str)

    async def reader(chunks: AsyncIterator[str]) -> str:
        await pay()
        return "".join([chunk async for chunk in chunks])

    class Custom(Agent):
        async def run(self, ctx, messages):
            return await node(ctx)

    def asks(ctx: Context):
        return ctx.interrupt("Any note?", str)

    def handled(**hooks):
        return insisting(tool(asks), handlers=[type("Paying", (Handler,), hooks)()])

    graph = Chain(str).then(node).compile()
    return {
        "node": graph,
        "nested node": Chain(str).then(graph).compile(),
        "stream's reader": Chain(str).then(asks_midway).then(reader).compile(),
        "tool": insisting(tool(node)),
        "member's tool": ParallelAgent([insisting(tool(node))]),
        "hook": handled(before_agent=hook),
        "wrap_tool": handled(wrap_tool=wrapper),
        "custom agent": Custom(name="custom"),
    }


def calling(wire):
    """An agent that calls the tool once, with a text."""
    [parameter] = wire.parameters["properties"]
    call = tool_call(wire.name, {parameter: "Pay."})
    model = ScriptedModel(lambda request: "Done." if request.messages[-1].role == "tool" else call)
    return Runner(ChatModelAgent(name="desk", model=model, tools=[wire]))


@pytest.mark.parametrize("as_tool", [True, False])
@pytest.mark.parametrize("part", beneath(None))
async def test_no_code_beneath_an_approved_tool_pays_twice(bank, part, as_tool):
    target = beneath(bank)[part]

    async def wire(ctx: Context, text: str) -> str:
        return str(await ctx.call(target, text))

    options = {"name": "wire", "description": "Pay.", "approval": True}
    runner = calling(target.as_tool(**options) if as_tool else tool(wire, **options))
    with suppress(UsageError):
        await runner.resume("a", {only(await approved(runner)).id: "sent"})
    assert bank.payments == ["paid"]
    assert "unknown_outcome" in [asked.kind for asked in (await runner.resume("a")).interrupts]


async def test_code_beneath_it_may_pay_in_a_step_or_be_declared_idempotent(bank):
    async def node(ctx: Context, text: str) -> str:
        await ctx.step("pay", bank.over_an_open_socket)
        await ctx.step("book", bank.book)
        return await ctx.interrupt("Any note?", str)

    @tool(idempotent=True)
    async def look_up(ctx: Context) -> str:
        await bank.over_an_open_socket()
        return await ctx.interrupt("Which account?", str)

    clerk = insisting(look_up, handlers=[Retry(), Budget(max_model_calls=5)])
    graph = Chain(str).then(node).then(clerk).compile()
    runner = calling(graph.as_tool(name="wire", description="Pay.", approval=True))
    result = await approved(runner)
    for answer in ("Thanks.", "Savings."):
        result = await runner.resume("a", {only(result).id: answer})
    assert (result.output, bank.payments) == ("Done.", ["paid"])
