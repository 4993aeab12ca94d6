"""A worker keeps a run through a short sleep, unless anything is better served by a pause."""

import asyncio
from functools import partial

import anyio
import pytest

from adk import Runner
from graphflow import Context
from graphflow.testing import FakeClock
from tests.runner.support import until_status


def polling(passes, seconds=0.002):
    async def poll(ctx: Context, rounds: int) -> int:
        passes.append(ctx.checkpoint_id)
        for _ in range(rounds):
            await ctx.sleep(seconds)
        return rounds

    return poll


async def until_asleep(runner, id):
    while not (await runner.read(id)).interrupts:
        await anyio.sleep(0.001)


async def test_a_worker_and_a_caller_who_waits_replay_nothing():
    runner = Runner(polling(passes := []))
    async with runner.worker() as worker:
        assert (await (await worker.start(5, checkpoint_id="a")).result()).output == 5
    assert (await runner.run(5, checkpoint_id="b", wait=True)).output == 5
    assert passes == ["a", "b"]
    sleeps = [step for step in await runner.history("a") if step.kind == "timer"]
    assert [step.duration.total_seconds() >= 0.002 for step in sleeps] == [True] * 5
    await runner.check("a")


async def test_a_worker_that_shuts_down_leaves_the_run_paused_with_its_timer():
    runner = Runner(polling([], 5))
    async with runner.worker() as worker:
        await worker.start(1, checkpoint_id="a")
        await until_asleep(runner, "a")
        asleep = await runner.read("a")
    [run] = await runner.list_runs()
    assert (asleep.status, run.status) == ("running", "interrupted")
    assert run.wake_at == asleep.interrupts[0].wake_at


@pytest.mark.parametrize("when", ["now", "after_model"])
async def test_a_cancel_ends_the_sleep_and_a_resume_keeps_its_time(when):
    runner = Runner(polling([], 5))
    async with runner.worker() as worker:
        handle = await worker.start(1, checkpoint_id="a")
        await until_asleep(runner, "a")
        asleep = await runner.read("a")
        await handle.cancel(when=when)
        assert (await handle.result()).status == "cancelled"
    assert (await runner.resume("a")).interrupts == asleep.interrupts


async def nap(ctx: Context) -> None:
    await ctx.sleep(5)


async def limited(ctx: Context) -> None:
    async with asyncio.timeout(4):
        await nap(ctx)


deadline = partial(asyncio.timeout, 4)


async def limited_by_a_helper(ctx: Context) -> None:
    async with deadline():
        await nap(ctx)


async def nested(ctx: Context) -> None:
    await ctx.call(nap, timeout=4)


@pytest.mark.parametrize(
    ("target", "of_runner", "of_worker", "of_run"),
    [
        (nap, {"clock": FakeClock()}, {}, {}),
        (nap, {}, {"concurrency": 1}, {}),
        (nap, {}, {}, {"timeout": 4}),
        (limited, {}, {}, {}),
        (limited_by_a_helper, {}, {}, {}),
        (nested, {}, {}, {}),
    ],
    ids=["a fake clock", "a full worker", "a timeout", "the code's own", "a helper's", "a step's"],
)
async def test_it_pauses_where_waiting_would_cost_something(target, of_runner, of_worker, of_run):
    runner = Runner(target, **of_runner)
    async with runner.worker(**of_worker) as worker:
        await worker.start(checkpoint_id="a", **of_run)
        await until_status(runner, "a", "interrupted")
    assert [interrupt.kind for interrupt in (await runner.read("a")).interrupts] == ["timer"]
    assert "completed" not in [step.status for step in await runner.history("a")]


async def test_a_poll_fetches_no_more_runs_than_the_worker_has_room_for(monkeypatch):
    gate, fetched, clock = anyio.Event(), [], FakeClock()

    async def job(ctx: Context) -> None:
        await ctx.sleep(60)
        await gate.wait()

    runner = Runner(job, clock=clock)
    for _ in range(20):
        await runner.run()
    find = runner.store.find

    async def counting(**filters):
        fetched.extend(found := await find(**filters))
        return found

    monkeypatch.setattr(runner.store, "find", counting)
    clock.advance(60)
    async with runner.worker(concurrency=3) as worker:
        while worker.running < 3:
            await anyio.sleep(0.001)
        assert len(fetched) == 3
        gate.set()
