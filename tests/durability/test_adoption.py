"""Workers give up on a run that only ever crashes, and on no other."""

import os
from contextlib import suppress

import pytest
from pydantic import BaseModel, field_validator

from adk import CheckpointMismatchError, MemoryStore, Runner, SQLiteStore
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Context, StepError
from tests.runner.support import echo
from tests.stores.support import Child, eventually


async def deadly(ctx: Context) -> str:
    await ctx.step("first", echo, "")
    return await ctx.step("second", ctx.deps)


async def work_and_die(pipe, path, starts, gently):
    async def die():
        pipe.send("dying")
        if gently:
            raise SystemExit
        os._exit(1)

    async with Runner(deadly, store=SQLiteStore(path, fsync=False)).worker(deps=die) as worker:
        handle = await worker.start(checkpoint_id="a") if starts else worker.handle("a")
        await handle.result()


async def test_a_run_that_kills_each_worker_is_left_failed_and_can_be_resumed(tmp_path, caplog):
    runner = Runner(deadly, store=SQLiteStore(path := tmp_path / "runs.db", fsync=False))
    for adoptions in range(6):
        with Child(work_and_die, path, adoptions == 0, adoptions % 2) as child:
            assert child.receive() == "dying"
            child.process.join()
        assert await runner.status("a") == "crashed"
    async with runner.worker(deps=lambda: "adopted") as worker:
        with pytest.raises(StepError, match="adopted run 'a' 5 times in a row"):
            await worker.handle("a").result()
    assert (await runner.status("a"), len(caplog.records)) == ("failed", 1)
    assert (await runner.resume("a", deps=lambda: "mended")).output == "mended"


def counting(name):
    async def count(ctx: Context) -> int:
        return len([await ctx.step(name, echo, "") for _ in range(9)])

    return count


async def crashed(target, value=None, *, after):
    runner = Runner(target, store=CrashingStore(store := MemoryStore(), after=after))
    with suppress(SimulatedCrash):
        await runner.run(value, checkpoint_id="a")
    return store


async def test_a_run_that_gets_further_each_time_is_adopted_again(caplog):
    async def has_crashed():
        return any(isinstance(record.exc_info[1], SimulatedCrash) for record in caplog.records)

    shared = await crashed(counting("n"), after="n")
    for step in range(2, 9):
        runner = Runner(counting("n"), store=CrashingStore(shared, after=f"n#{step}"))
        caplog.clear()
        async with runner.worker():
            await eventually(has_crashed)
        steps = await Runner(counting("n"), store=shared).history("a")
        assert (len(steps), (await shared.info("a")).status) == (step, "crashed")
    async with Runner(counting("n"), store=shared).worker() as worker:
        assert (await worker.handle("a").result()).output == 9


async def test_workers_that_the_run_does_not_fit_do_not_count():
    store = await crashed(counting("old"), after="old")
    for _ in range(6):
        async with Runner(counting("new"), store=store).worker() as worker:
            with pytest.raises(CheckpointMismatchError):
                await worker.handle("a").result()
    async with Runner(counting("old"), store=store).worker() as worker:
        assert (await worker.handle("a").result()).output == 9


async def test_a_run_whose_input_breaks_a_validator_does_not_end_the_worker(caplog):
    prices = {"kettle": 9}

    class Order(BaseModel):
        item: str

        @field_validator("item")
        @classmethod
        def is_sold(cls, item):
            return prices[item] and item

    async def job(order: Order) -> str:
        return order.item

    async def has_tried():
        return bool(caplog.records)

    store = await crashed(job, Order(item="kettle"), after=1)
    prices.clear()
    async with Runner(job, store=store).worker() as worker:
        await eventually(has_tried)
        prices["kettle"] = 9
        assert (await worker.handle("a").result()).output == "kettle"
