"""The code that a rehearsal runs has no effect, and what would change a real run is reported."""

import asyncio
import gc
import sqlite3
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest
import yaml

from adk import Agent, ChatModelAgent, Handler, Runner
from callbacks import CallbackHandler
from graphflow import END, START, Chain, Context, Graph, InvalidValueError, pure, tool
from graphflow.models import ModelOptions
from graphflow.testing import ScriptedModel, tool_call
from middleware import Budget

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def act():
    with Path("effect").open("w") as file:
        file.write("done")
    return "done"


def pay(cents: int) -> str:
    """Pay."""
    return "paid"


def agent(tools=(pay,), **options):
    def script(request):
        return "Done." if request.messages[-1].role == "tool" else tool_call("pay", {"cents": 5})

    return ChatModelAgent(name="clerk", model=ScriptedModel(script), tools=tools, **options)


def handler(**hooks):
    return type("Custom", (Handler,), hooks)()


def durable(code):
    async def function(ctx: Context, text: str) -> str:
        await ctx.step("pay", pay, 5)
        if hasattr(result := code(ctx), "__await__"):
            await result
        return text

    return function


async def recorded(target, **options):
    runner = Runner(target)
    result = await runner.run("Go", checkpoint_id="a", **options)
    if result.interrupts:
        await runner.resume("a", {result.interrupts[0].id: True})
    return await runner.recording("a")


async def acting_wrapper(self, ctx, request, call):
    result = await call(request)
    act()
    return result


@pure
async def pure_wrapper(self, ctx, request, call):
    return await call(request)


def acting_hook(self, ctx, state):
    act()


def acting_instruction(ctx: Context) -> str:
    return act()


def acts_in_finally(ctx):
    try:
        sqlite3.connect(":memory:").close()
    finally:
        act()


def swallows_the_signal(ctx):
    for _ in range(2):
        try:
            act()
        except BaseException:
            continue


async def streaming(ctx: Context, text: str) -> AsyncIterator[str]:
    yield await ctx.step("pay", pay, 5)
    yield act()


class CustomAgent(Agent):
    async def run(self, ctx, messages):
        await ctx.step("pay", pay, 5)
        return act()


def routed():
    def route(text: str) -> str:
        return act()

    graph = Graph(str, str)
    graph.add_node("done", str.upper)
    graph.add_branch(START, route, ["done"])
    graph.add_edge("done", END)
    return graph.compile()


def acting_node(text: str) -> str:
    return act()


ACTING = {
    "hook": lambda: agent(handlers=[handler(after_agent=acting_hook)]),
    "wrap_model": lambda: agent(handlers=[handler(wrap_model=acting_wrapper)]),
    "wrap_tool within a pure one": lambda: agent(
        handlers=[handler(wrap_tool=pure_wrapper), handler(wrap_tool=acting_wrapper)]
    ),
    "instruction": lambda: agent(instruction=acting_instruction),
    "approval": lambda: agent([tool(pay, approval=lambda _: not act())]),
    "function": lambda: durable(lambda _: act()),
    "finally": lambda: durable(acts_in_finally),
    "swallowed": lambda: durable(swallows_the_signal),
    "thread": lambda: durable(lambda _: anyio.to_thread.run_sync(act)),
    "update": lambda: durable(lambda ctx: ctx.update_session(lambda s: s.update(a=act()))),
    "invoke": lambda: durable(lambda _: Chain(str).then(acting_node).compile().invoke("Go")),
    "inner run": lambda: durable(lambda _: Runner(acting_node).run("Go")),
    "generator": lambda: streaming,
    "custom agent": lambda: CustomAgent(name="custom"),
    "route": routed,
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("target", ACTING.values(), ids=ACTING)
async def test_an_effect_outside_any_step_is_prevented(target):
    recording = await recorded(target())
    Path("effect").write_text("as it was")
    hooks = sys.getprofile(), sys.gettrace()

    rehearsal = await Runner(target()).rehearse(recording)

    assert Path("effect").read_text() == "as it was"
    assert rehearsal.status == "failed"
    assert "outside any step. Move the call into ctx.step" in rehearsal.result.error.message
    assert (sys.getprofile(), sys.gettrace()) == hooks


async def test_an_open_connection_is_used_only_by_pure_code():
    def insert(ctx):
        ctx.deps.execute("insert into t values (1)")

    @pure
    def count(ctx):
        return ctx.deps.execute("select count(*) from t").fetchone()[0]

    database = sqlite3.connect(":memory:")
    database.execute("create table t (n)")
    recording = await recorded(durable(insert), deps=database)

    inserting = await Runner(durable(insert)).rehearse(recording, deps=database)
    counting = await Runner(durable(count)).rehearse(recording, deps=database)

    assert "called sqlite3.execute()" in inserting.result.error.message
    assert counting.status == "completed"
    assert database.execute("select count(*) from t").fetchone() == (1,)
    database.close()


async def test_code_may_read_files_compute_and_be_observed():
    class Observer(CallbackHandler):
        def on_start(self, info, input):
            act()

    async def harmless(ctx):
        with Path("prompt.yaml").open() as file:
            print(yaml.safe_dump(yaml.safe_load(file)), Path("prompt.yaml").resolve().read_text())
        await Chain(str).then(str.upper).then(ScriptedModel(["Hi"])).compile().invoke("Go")
        await asyncio.wait_for(ctx.call(agent(), "Go"), 60)

    Path("prompt.yaml").write_text("a: 1")
    target = durable(lambda ctx: harmless(ctx))
    rehearsal = await Runner(target).rehearse(await recorded(target), callbacks=[Observer()])

    assert (rehearsal.status, rehearsal.differences) == ("completed", ())
    assert Path("effect").exists()


@pytest.mark.parametrize(
    "extra",
    [
        {"tools": [{"type": "mcp", "server_label": "shop"}]},
        {"mcp_servers": [{"name": "shop"}]},
        {"tools": [{"mcpServers": [{"name": "shop"}]}]},
    ],
)
async def test_a_vendor_calls_no_mcp_server_unless_that_is_live(extra):
    recording, model = await recorded(agent()), ScriptedModel(["Done."])
    runner, options = Runner(ChatModelAgent(model=model)), [ModelOptions(extra=extra)]

    refused = await runner.rehearse(recording, options=options)
    assert "name 'hosted_mcp' in live=" in refused.result.error.message
    assert not model.requests

    allowed = await runner.rehearse(recording, options=options, live=["hosted_mcp"])
    assert allowed.output == "Done."


@dataclass
class Account:
    key: str


async def test_an_option_that_was_not_stored_has_to_be_given_or_deleted():
    async def account(ctx: Context, text: str) -> bool:
        await ctx.step("pay", pay, 5)
        return ctx.option(Account) is not None

    runner, recording = Runner(account), await recorded(account, options=[Account("sk-secret")])
    assert "sk-secret" not in recording.model_dump_json()

    with pytest.raises(InvalidValueError, match=r"options that this rehearsal lacks: .*Account"):
        await runner.rehearse(recording)
    assert (await runner.rehearse(recording, options=[Account("sk-test")])).output is True
    recording.options.clear()
    assert (await runner.rehearse(recording)).output is False


def calling(paying):
    async def function(ctx: Context, text: str) -> str:
        return await ctx.call(paying, {"cents": 5}, timeout=60)

    return function


@pytest.mark.parametrize(
    "shape",
    [
        lambda paying: agent([paying]),
        lambda paying: agent([paying], handlers=[handler(wrap_tool=pure_wrapper)]),
        calling,
    ],
)
@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        (True, False, ["missing approval pay"]),
        (False, lambda arguments: arguments["cents"] > 1, ["added approval pay"]),
        (True, True, []),
    ],
)
async def test_an_approval_that_is_new_or_gone_is_a_difference(shape, was, now, expected):
    recording = await recorded(shape(tool(pay, approval=was)))
    rehearsal = await Runner(shape(tool(pay, approval=now))).rehearse(recording)
    assert [*map(str, rehearsal.differences)] == expected


async def test_another_stop_reason_is_a_difference():
    recording = await recorded(agent())
    limited = agent(handlers=[Budget(max_model_calls=1, answer="Done.")])

    assert not (await Runner(agent()).rehearse(recording)).ending_changed
    rehearsal = await Runner(limited).rehearse(recording)
    assert rehearsal.ending_changed
    assert f"stop reason: {recording.stop_reason} -> budget" in str(rehearsal)


async def test_a_callback_of_the_garbage_collector_is_not_the_codes_effect():
    async def job(ctx: Context, cents: int) -> str:
        gc.collect(0)
        return await ctx.step("pay", pay, cents)

    runner = Runner(job)
    await runner.run(5, checkpoint_id="a")
    gc.callbacks.append(callback := lambda phase, info: act())
    try:
        assert (await runner.rehearse("a")).output == "paid"
    finally:
        gc.callbacks.remove(callback)


async def test_nor_is_the_clean_up_of_a_generator_that_other_code_has_dropped():
    def rows(cycle):
        try:
            yield
        finally:
            act()

    async def job(ctx: Context, cents: int) -> str:
        held.clear()
        gc.collect()
        return await ctx.step("pay", pay, cents)

    runner, held = Runner(job), []
    await runner.run(5, checkpoint_id="a")
    held.append([])
    held[0].append(rows(held[0]))
    next(held[0][0])
    assert (await runner.rehearse("a")).output == "paid"
