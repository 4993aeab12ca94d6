"""With the code unchanged, any run rehearses to the same end, and nothing has an effect."""

import os
import shutil
from contextlib import closing

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import ChatModelAgent, Recording, Runner, SQLiteStore
from graphflow import Context, tool
from graphflow.testing import FakeClock
from tests.durability.programs import PROGRAMS, Notes
from tests.durability.sample import shop
from tests.durability.support import World
from tests.durability.test_crashes import TREES, WAYS, build
from tests.durability.test_format import OUTPUT, sample_of
from tests.middleware import scenarios


async def rehearse_at_every_pause(target, value):
    runner, world = Runner(target, clock=(clock := FakeClock())), World()
    result = await runner.run(value, checkpoint_id="a", deps=world, conversation_id="c")
    while True:
        recording = Recording.model_validate_json((await runner.recording("a")).model_dump_json())
        rehearsal = await Runner(target).rehearse(recording, deps=(rehearsed := World()))
        assert [at for at in rehearsed.recorded if "/before_model" not in at] == []  # A hook runs.
        assert rehearsal.status == result.status
        if result.status == "completed":
            tokens = rehearsal.usage.total_tokens + rehearsal.tokens_not_tried
            assert (rehearsal.output, tokens) == (result.output, result.usage.total_tokens)
            assert (rehearsal.differences, rehearsal.output_changed) == ((), False)
            return
        clock.advance(30)
        if any(interrupt.kind == "event" for interrupt in result.interrupts):
            await runner.send_event("a", "go", 1)
        asked = (one for one in result.interrupts if one.kind in ("input", "approval"))
        result = await runner.resume("a", {one.id: True for one in asked}, deps=world)


@pytest.mark.parametrize("name", PROGRAMS)
async def test_each_program(name):
    await rehearse_at_every_pause(*PROGRAMS[name][:2])


@settings(max_examples=int(os.environ.get("GRAPHFLOW_PROGRAMS", "8")))
@given(st.tuples(st.sampled_from(WAYS), TREES, TREES))
def test_random_programs(tree):
    child = build(tree)

    async def program(ctx: Context[None, Notes], n: int) -> tuple[int, list[int]]:
        return await ctx.call(child, n), sorted(ctx.state.seen)

    anyio.run(rehearse_at_every_pause, program, 1)


@pytest.mark.parametrize("name", scenarios.SCENARIOS)
async def test_each_stock_handler(name, tmp_path):
    script, handlers, _ = scenarios.SCENARIOS[name]

    def agent(world):
        tools = [] if name == "tool search" else [tool(world.read, inline=True)]
        model = world.model("model", script)
        return ChatModelAgent(model=model, tools=tools, handlers=handlers(world))

    runner = Runner(agent(scenarios.World(tmp_path / "old")))
    result = await runner.run("go", checkpoint_id="a")
    while result.interrupts:
        result = await runner.resume("a", {result.interrupts[0].id: "advice"})
    world = scenarios.World(tmp_path / "new")

    rehearsal = await Runner(agent(world), store=runner.store).rehearse("a")

    assert (rehearsal.output, rehearsal.usage) == (result.output, result.usage)
    assert rehearsal.differences == ()
    assert world.note("read") == world.note("shout") == 0


@pytest.mark.parametrize("format", [1, 2])
async def test_the_samples(format, tmp_path):
    ledger = []
    with closing(SQLiteStore(shutil.copy(sample_of(format), tmp_path))) as store:
        runner = Runner(shop(ledger), store=store)
        paused = await runner.rehearse("paused")
        assert (paused.status, paused.differences, ledger) == ("interrupted", (), [])
        await runner.resume("queued")
        done = await runner.rehearse("queued")
    assert (done.output, done.differences, ledger) == (repr(OUTPUT), (), [9])
