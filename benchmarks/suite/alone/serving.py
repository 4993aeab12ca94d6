"""The server, on SQLite. Its client is in the same process, so the client's time counts too."""

import asyncio
import gc
from contextlib import asynccontextmanager, closing

import httpx2

from adk import SQLiteStore
from adk.server import Server
from benchmarks.suite.contenders.graphflow import add_one, count_up
from benchmarks.suite.figures import least
from benchmarks.suite.sampler import memory
from benchmarks.suite.script import check, noise
from graphflow import Context

REFRESH, PAGE = 0.4, 1000
"""The console's seconds between two refreshes, and its steps in a request."""
NEW_STEPS, TIMED_REFRESHES = 10, 5
OUTPUT_BYTES = 1_000_000


@asynccontextmanager
async def _serving(sampler, target, *, fsync=True, **options):
    with sampler.new_file() as path, closing(SQLiteStore(path, fsync=fsync)) as store:
        server = Server(target, store=store, drain=0, **options)
        transport = httpx2.ASGITransport(server)
        client = httpx2.AsyncClient(base_url="http://localhost", transport=transport)
        async with server.lifespan(), client:
            await _get(client, "/runs")  # makes the file and its tables
            yield client


async def _get(client, path, **query):
    return (await client.get(path, params=query)).raise_for_status().json()


async def _start(client, value, **query):
    body = {"input": value, "checkpoint_id": "t"}
    return (await client.post("/runs", json=body, params=query)).raise_for_status().json()


class Page:
    """Makes the requests with which the console keeps a run's page up to date."""

    def __init__(self, client):
        self._client, self._after, self.finished = client, 0, set()

    async def refresh(self):
        run = await _get(self._client, "/runs/t")
        await _get(self._client, "/runs/t/nodes")
        left = None
        while True:
            page = await _get(self._client, "/runs/t/steps", after=self._after, limit=PAGE)
            steps = (step for step in page["steps"] if "/add" in step["address"])
            self.finished |= {step["address"] for step in steps if step["status"] == "completed"}
            self._after, left = page["next_after"], (left or page["total"]) - PAGE
            if not page["has_more"] or left <= 0:
                return run


async def count_on_demand(ctx: Context[asyncio.Queue], _: None) -> None:
    """Take as many steps as each item of the queue says, and keep running in between."""
    total = 0
    while True:
        for _ in range(await ctx.deps.get()):
            total = await ctx.step("add", add_one, total)
        ctx.deps.task_done()


async def reading(sampler, steps):
    orders, samples = asyncio.Queue(), []

    async def advance(count):
        orders.put_nowait(count)
        await orders.join()

    async with _serving(sampler, count_on_demand, fsync=False, deps=orders) as client:
        page = Page(client)
        await _start(client, None)
        await advance(steps)
        await page.refresh()
        for _ in range(TIMED_REFRESHES):
            await advance(NEW_STEPS)
            samples.append(await sampler.timed(page.refresh))
        check((await page.refresh())["status"], "running")
        check(len(page.finished), steps + TIMED_REFRESHES * NEW_STEPS)
    return least(samples)


async def unwatched(sampler, steps):
    async def run():
        check((await _start(client, steps, wait=300))["output"], steps)

    async with _serving(sampler, count_up) as client:
        return await sampler.timed(run)


async def watched(sampler, steps):
    async def run():
        await _start(client, steps)
        while (found := await page.refresh())["status"] == "running":
            await _get(client, "/runs/t", wait=REFRESH)
        check((found["output"], len(page.finished)), (steps, steps))

    async with _serving(sampler, count_up) as client:
        page = Page(client)
        return await sampler.timed(run)


async def report(ctx: Context, number: int) -> str:
    text = noise(number, OUTPUT_BYTES)
    await ctx.emit(text)
    return text


async def served(sampler, runs):
    """Read the memory after each half of the runs."""
    readings = []

    async def run_all():
        for numbers in (range(runs // 2), range(runs // 2, runs)):
            for number in numbers:
                reply = await client.post("/runs", json={"input": number}, params={"wait": 300})
                check(reply.json()["output"], noise(number, OUTPUT_BYTES))
            gc.collect()
            readings.append(memory())

    async with _serving(sampler, report, fsync=False) as client:
        sample = await sampler.timed(run_all)
    return sample | {"early": readings[0], "late": readings[1]}
