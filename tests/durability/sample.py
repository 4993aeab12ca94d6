"""The runs in tests/data/format-1.db, which every later version has to go on with.

Each later sample has them too, in its own format.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from adk import ChatModelAgent, Handler, Runner, SQLiteStore
from adk.runner.opener import RunOpener
from adk.testing import CrashingStore, SimulatedCrash
from callbacks import CallbackHandler
from graphflow import Chain, Context, Message, StepError, Usage
from graphflow.testing import FakeClock, ScriptedModel, tool_call
from tests.agents.support import gated, in_order, only
from tests.runner.support import echo


@dataclass
class Item:
    name: str


@dataclass
class Gift(Item):
    wrapped: bool


@dataclass
class Fragile(Item):
    wrapped: bool


@dataclass
class Basket:
    log: str = "opened"
    counts: list[int] = field(default_factory=lambda: [0, 0])


def pack() -> tuple[list[Item], bytes, dict[Any, Any], list[int] | list[Item]]:
    return [Gift("kettle", True)], b"\xff", {1: "一", "$": Usage(1)}, [Fragile("cup", False)]


def fill(basket):
    basket.log += ", filled"
    basket.counts[1] = 7


def shop(ledger):
    calls = [tool_call("refund", {"cents": cents}) for cents in (5, 9)]
    script = in_order(Message.assistant(tool_calls=calls, usage=Usage(3, 1)), "refunded")
    agent = ChatModelAgent(model=ScriptedModel(script), tools=[gated(ledger)])
    desk = Chain(str).then(echo).then(agent).compile(interrupt_after=["echo"])

    async def order(ctx: Context[None, Basket], text: str) -> str:
        if text == "hello":
            return "welcome"
        seen = [len(ctx.conversation), ctx.patched("gifts"), await ctx.step("pack", pack)]
        seen.append([len(await ctx.step("page", echo, "x" * size)) for size in (400, 410, 410)])
        with suppress(StepError):
            await ctx.step("parse", int, "one")
        await ctx.update_state(fill)
        await ctx.sleep(60)
        seen += [await ctx.wait_for_event("paid", int), await ctx.call(desk, text)]
        return repr([*seen, ctx.state, dict(ctx.session)])

    return order


class Forgetting(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        state.condense(state.messages[-1:])


def clerk(*handlers):
    model = ScriptedModel(lambda request: f"{len(request.messages)} seen")
    return ChatModelAgent(name="clerk", model=model, handlers=handlers)


class Tracing(CallbackHandler):
    def on_start(self, info, input):
        info.trace_context["traceparent"] = f"00-{'1' * 32}-{'2' * 16}-01"


async def store_runs(path):
    clock, store = FakeClock(), SQLiteStore(path)
    runner = Runner(shop([]), store=store, clock=clock)
    await runner.run("hello", checkpoint_id="completed", conversation_id="talk")
    options = {"conversation_id": "talk", "session": {"user": "u1"}, "callbacks": [Tracing()]}
    await runner.run("refund", checkpoint_id="paused", **options)
    for value in ("ill-typed", 12):
        await runner.send_event("paused", "paid", value)
    clock.advance(60)
    (gate,) = (await runner.resume("paused")).interrupts
    first, _ = (await runner.resume("paused", {gate.id: True})).interrupts
    await runner.resume("paused", {first.id: True}, actor="desk")
    await runner.fork("paused", "cancelled fork")
    await runner.cancel("cancelled fork")

    # As a TemporalRunner leaves a run and its answers to a worker.
    await runner.fork("paused", "queued")
    answers = {only(await runner.read("queued")).id: True}
    opener = RunOpener(runner.target, runner)
    await (await opener.reopen("queued", answers, {"actor": "night", "timeout": 600})).enqueue()

    with suppress(SimulatedCrash):
        crashing = Runner(shop([]), store=CrashingStore(store, after=1), clock=clock)
        await crashing.run("hello", checkpoint_id="adopted")
    # As a worker adopts it. A whole worker would take up the queued run too.
    await (await opener.reopen("adopted", None, {}, automatic=True)).drive()

    for text in ("one", "two"):
        await Runner(clerk(Forgetting()), store=store, clock=clock).run(
            text, conversation_id="brief"
        )
    with suppress(ValueError):
        await Runner(int, store=store, clock=clock).run("one", checkpoint_id="failed")
    store.close()
