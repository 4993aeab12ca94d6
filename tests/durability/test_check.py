"""`Runner.check` calls nothing, and finds what a resume would refuse."""

from contextlib import suppress
from functools import partial

import anyio
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from adk import ChatModelAgent, CheckpointMismatchError, CheckResult, MemoryStore, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, RetryPolicy, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.durability.test_changed_programs import (
    CHANGES,
    KINDS,
    answer_all,
    changed,
    deploy,
    finish,
)


@settings(max_examples=300, report_multiple_bugs=False)
@given(st.data())
def test_check_and_resume_agree(data):
    shapes = data.draw(
        st.lists(st.tuples(st.sampled_from(KINDS), st.integers(1, 3)), min_size=1, max_size=4)
    )
    old = [(kind, [10 * at + n for n in range(size)]) for at, (kind, size) in enumerate(shapes)]
    new = changed(old, data.draw(st.sampled_from(CHANGES)), data.draw)
    write, answered = data.draw(st.integers(2, 20)), data.draw(st.integers(0, 4))
    crash = data.draw(st.sampled_from(["before", "after"]))

    async def main():
        store, effects = MemoryStore(), []
        first = deploy(old, effects, CrashingStore(store, **{crash: write}), setting=1)
        with suppress(SimulatedCrash):
            await answer_all(first, await first.run(checkpoint_id="a"), at_most=answered)
        if await first.status("a") == "completed":
            return
        second = deploy(new, effects, store, setting=2)
        before, foreseen, refused = (await store.read("a"), len(effects)), None, None
        try:
            result = await second.check("a")
        except CheckpointMismatchError as error:
            foreseen = error.address
        assert (await store.read("a"), len(effects)) == before
        try:
            await finish(second)
        except CheckpointMismatchError as error:
            refused = error.address
        if foreseen is None and result.unchecked:
            event("not fully checked")
            assert new != old or any(kind == "reader" for kind, _ in old)
        else:
            event(f"refused: {refused is not None}")
            assert foreseen == refused

    anyio.run(main)


@pytest.mark.parametrize("door", ["node", "retried node", "step", "tool"])
async def test_an_unfinished_function_is_not_called_and_its_steps_are_unchecked(door):
    async def review(ctx: Context, text: str) -> bool:
        """Review."""
        calls.append(text)
        return await ctx.interrupt(text, bool)

    async def job(ctx: Context, text: str) -> bool:
        return await ctx.step("review", review, text)

    calls, model = [], ScriptedModel([tool_call("review", {"text": "a"})])
    target = {
        "node": Chain(str).then(review).compile(),
        "retried node": Chain(str).then(review, retry=RetryPolicy()).compile(),
        "step": job,
        "tool": ChatModelAgent(model=model, tools=[review]),
    }[door]
    runner = Runner(target)
    (interrupt,) = (await runner.run("a", checkpoint_id="a")).interrupts
    assert (await runner.check("a")).unchecked == (interrupt.address.rpartition("/")[0],)
    assert (calls, len(model.requests)) == (["a"], door == "tool")


@pytest.mark.parametrize("door", ["node", "call", "map"])
async def test_a_function_that_failed_is_not_called_again(door):
    def pay(ctx: Context, name: str) -> str:
        calls.append(ctx.idempotency_key)
        raise ConnectionError

    async def job(ctx: Context, name: str) -> object:
        return await (ctx.call(pay, name) if door == "call" else ctx.map("pay", pay, [name]))

    calls, runner = [], Runner(Chain(str).then(pay).compile() if door == "node" else job)
    with pytest.raises(ConnectionError):
        await runner.run("ann", checkpoint_id="a")
    assert (await runner.check("a"), len(calls)) == (CheckResult(), 1)


async def test_an_approval_is_asked_again_if_a_default_has_changed():
    def version(store, default):
        @tool(approval=True)
        def refund(cents: int = default) -> str:
            """Refund."""
            raise AssertionError

        model = ScriptedModel([tool_call("refund", {})])
        return Runner(ChatModelAgent(model=model, tools=[refund]), store=store)

    runner = partial(version, MemoryStore())
    paused = await runner(5).run("?", checkpoint_id="a")
    assert await runner(5).check("a") == CheckResult()
    assert await runner(500).check("a") == CheckResult(asked_again=paused.interrupts)
