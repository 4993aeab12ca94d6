from concurrent.futures import ThreadPoolExecutor

import pytest

from adk import Runner
from callbacks import Price, UsageHandler, UsageTotal
from graphflow import Chain, Context, DefinitionError, Usage
from graphflow.testing import ScriptedModel, tool_call
from tests.callbacks.support import agent, looks_up, refunds, say

PRICES = {"small": Price(input=2, output=8, cached_input=0.5), "tiny": Price(input=1, output=1)}


async def test_totals_by_agent_and_model_add_up_to_the_runs():
    clerk = looks_up(name="clerk", model="tiny")
    asks = say("", tool_call("clerk", {"request": "A1?"}), usage=(1_000_000, 0, 400_000))
    boss = agent(asks, say("Ok", usage=(0, 500_000)), tools=[clerk.as_tool()])

    async def job(ctx: Context, question: str) -> str:
        await ctx.call(ScriptedModel([say(usage=(30, 40, 30))], name="tiny"), question)
        return await ctx.call(boss, question)

    meter = UsageHandler(prices=PRICES)
    result = await Runner(job).run("?", callbacks=[meter])
    assert (meter.total.calls, meter.total.usage) == (5, result.usage)
    costs = {name: total.cost for name, total in meter.by_agent.items()}
    assert costs == pytest.approx({"support": 1.2 + 0.2 + 4, "clerk": 30e-6, None: 70e-6})
    costs = {name: total.cost for name, total in meter.by_model.items()}
    assert costs == pytest.approx({"small": 5.4, "tiny": 100e-6})
    assert meter.total.cost == pytest.approx(5.4001)


async def test_a_replayed_call_is_not_counted_again():
    meter, runner = UsageHandler(), Runner(refunds())
    paused = await runner.run("?", checkpoint_id="r", callbacks=[meter])
    await runner.resume("r", {paused.interrupts[0].id: True}, callbacks=[meter])
    assert (meter.total.calls, meter.total.usage) == (2, Usage(20, 10))


async def test_what_is_not_known_is_not_called_free():
    meter = UsageHandler(prices=PRICES)
    await Runner(agent("A reply without token counts.")).run("?", callbacks=[meter])
    await Runner(agent(say("Hi"), model="unlisted")).run("?", callbacks=[meter])
    assert meter.by_model["small"] == UsageTotal(calls=1, unreported=1)
    assert meter.by_model["unlisted"].cost is meter.total.cost is None


def test_threads_share_a_handler():
    meter = UsageHandler()
    chain = Chain(str).then(ScriptedModel(lambda request: say("Hi"))).compile()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: chain.invoke_sync(text, callbacks=[meter]), "?" * 40))
    assert meter.total.usage == Usage(400, 200)


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "2"])
def test_a_bad_price_is_refused(amount):
    with pytest.raises(DefinitionError, match="zero or more"):
        Price(input=1, output=amount)
    with pytest.raises(DefinitionError, match=r"'m' must be a Price\("):
        UsageHandler(prices={"m": amount})


async def test_a_fallbacks_reply_is_counted_once_and_as_its_own(otel):
    async def job(ctx: Context, question: str) -> None:
        main = ScriptedModel([OSError("down")], name="small")
        await ctx.call(main, question, fallback=ScriptedModel([say("Hi")], name="tiny"))

    meter = UsageHandler()
    await Runner(job).run("?", callbacks=[meter, otel.handler()])
    assert {model: total.usage for model, total in meter.by_model.items()} == {"tiny": Usage(10, 5)}
    [point] = otel.points("client.inference.usage.input_tokens")
    assert (point.value, point.attributes["gen_ai.request.model"]) == (10, "tiny")
