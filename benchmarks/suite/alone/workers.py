"""Runs that sleep, and workers that look for them."""

import asyncio
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from adk import MemoryStore, Runner, SQLiteStore
from adk.stores import Ending
from benchmarks.suite.script import check
from graphflow import Context

HOUR = timedelta(hours=1)
SHORT_SLEEP = timedelta(milliseconds=20)
TIMED_WAKES = 3
WRITERS = 100


class Polling:
    """Watches a polling loop. Its first `warm_up` rounds do not sleep, so they are soon stored."""

    def __init__(self, warm_up, sleep):
        self._warm_up, self._sleep = warm_up, sleep
        self._rounds, self._polled = [], asyncio.Event()

    def note(self, number):
        self._rounds.append(number)
        self._polled.set()

    def sleep_before(self, number):
        return self._sleep if number > self._warm_up else 0

    async def next_round(self):
        self._polled.clear()
        await self._polled.wait()

    async def first_sleep(self):
        while len(self._rounds) <= self._warm_up:
            await self.next_round()

    def verify(self, wakes):
        """Each round has run once."""
        check(self._rounds, [*range(self._warm_up + 1 + wakes)])


async def look(ctx: Context[Polling], number: int) -> int:
    ctx.deps.note(number)
    return number + 1


async def poll(ctx: Context[Polling], number: int) -> None:
    while True:
        number = await ctx.step("look", look, number)
        await ctx.sleep(ctx.deps.sleep_before(number))


async def poll_afresh(ctx: Context[Polling], number: int) -> None:
    number = await ctx.step("look", look, number)
    await ctx.sleep(ctx.deps.sleep_before(number))
    await ctx.continue_as_new(number)


async def _wakes(sampler, rounds, target):
    async def wake_once():
        nonlocal ahead
        ahead += HOUR
        await runner.resume("t", deps=polling, wait=False)

    polling, ahead = Polling(rounds, HOUR), timedelta()
    runner = Runner(target, clock=lambda: datetime.now(UTC) + ahead)
    await runner.run(0, checkpoint_id="t", deps=polling, wait=False)
    sample = await sampler.timed(wake_once, times=TIMED_WAKES)
    polling.verify(TIMED_WAKES)
    return sample


async def wake(sampler, rounds):
    return await _wakes(sampler, rounds, poll)


async def afresh(sampler, rounds):
    return await _wakes(sampler, rounds, poll_afresh)


async def short_sleep(sampler, rounds):
    polling = Polling(rounds, SHORT_SLEEP)
    async with Runner(poll).worker(deps=polling, drain=0) as worker:
        await worker.start(0)
        await polling.first_sleep()
        sample = await sampler.timed(polling.next_round, times=TIMED_WAKES)
        polling.verify(TIMED_WAKES)
    return sample


async def sleeper(ctx: Context[asyncio.Event]) -> None:
    await ctx.sleep(HOUR)
    ctx.deps.set()


def _tomorrow():
    return datetime.now(UTC) + 24 * HOUR


async def _add_sleepers(store, count, status):
    """Copy one paused run through the store's own methods, which is far quicker than running it."""
    runner = Runner(sleeper)
    await runner.run(checkpoint_id="t", deps=asyncio.Event(), wait=False)
    info, records = await runner.store.info("t"), await runner.store.read("t")
    wake_at = info.wake_at if status == "interrupted" else None

    async def lane(numbers):
        for number in numbers:
            run = replace(info, checkpoint_id=f"run-{number}", status="running", wake_at=None)
            lease = await store.create(run, records)
            ending = Ending(status=status, at=info.updated_at, wake_at=wake_at)
            await store.append(lease, len(records), [], ending)

    numbers = iter(range(count))
    await asyncio.gather(*(lane(numbers) for _ in range(WRITERS)))


async def due(sampler, count):
    """From a worker's start until it has found a run and woken it."""

    async def fill(path):
        with closing(SQLiteStore(path, fsync=False)) as store:
            await _add_sleepers(store, count, "interrupted")

    async def first_poll():
        woken = asyncio.Event()
        async with runner.worker(deps=woken, concurrency=1):
            await woken.wait()

    with closing(SQLiteStore(await sampler.kept_file(f"due-{count}", fill))) as store:
        # Each sample finishes a run, so it adds one too.
        await Runner(sleeper, store=store).run(deps=asyncio.Event(), wait=False)
        runner = Runner(sleeper, store=store, clock=_tomorrow)
        finished = partial(runner.list_runs, status="completed", limit=1000)
        before = len(await finished())
        sample = await sampler.timed(first_poll)
        check(len(await finished()) > before, True)
    return sample


async def idle(sampler, count):
    """Its figures are for one second. Afterwards the worker has to find a new run."""
    store, woken, seconds = MemoryStore(), asyncio.Event(), 10 * sampler.at_least
    await _add_sleepers(store, count, "completed")
    async with Runner(sleeper, store=store, clock=_tomorrow).worker(deps=woken):
        await asyncio.sleep(sampler.at_least)
        sample = await sampler.timed(lambda: asyncio.sleep(seconds))
        check(woken.is_set(), False)
        await Runner(sleeper, store=store).run(deps=woken, wait=False)
        await asyncio.wait_for(woken.wait(), 30)
    return {"cpu": sample["cpu"] / sample["wall"], "wall": 1}
