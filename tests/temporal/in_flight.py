"""Run by the released code: get runs under way, print their effects, and wait to be killed."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import anyio

import adk
from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from graphflow import Context
from tests.durability.upgrade.programs import PROGRAMS, act, increment, payer

IS_RELEASED = __name__ == "__main__"


async def hold(ctx: Context, n: int) -> int:
    act(ctx)
    if IS_RELEASED:
        await anyio.sleep_forever()
    return n * 10


async def working(ctx: Context, n: int) -> int:
    return await ctx.step("hold", hold, await ctx.step("add", increment, n))


async def sleeping(ctx: Context, n: int) -> int:
    n = await ctx.step("add", increment, n)
    await ctx.sleep(5)
    return await ctx.step("add", increment, n)


async def listening(ctx: Context, n: int) -> int:
    n = await ctx.step("add", increment, n)
    return n + await ctx.wait_for_event("go", int, timeout=timedelta(days=1))


RUNS = {
    "working": (working, 1),
    "sleeping": (sleeping, 1),
    "listening": (listening, 1),
    "asking": PROGRAMS["approvals"],
    "placed": PROGRAMS["supervisor"],
    "answered": PROGRAMS["graph loop"],
    "queued": PROGRAMS["loop"],
}


class Fleet:
    """A runner for each run, and the effects of its steps."""

    def __init__(self, store, **options):
        self.runners = {
            id: TemporalRunner(target, store=store, **options) for id, (target, _) in RUNS.items()
        }
        self.runners["placed"] = TemporalRunner(
            RUNS["placed"][0], store=store, placement={"payer": "far"}, **options
        )
        self._far = TemporalRunner(payer(), store=store, pool="far", **options)
        self.effects = {id: [] for id in RUNS}

    @asynccontextmanager
    async def workers(self, *ids):
        async with AsyncExitStack() as workers:
            for id in ids:
                await workers.enter_async_context(self.runners[id].worker(deps=self.effects[id]))
            if "placed" in ids:
                await workers.enter_async_context(self._far.worker(deps=self.effects["placed"]))
            yield

    async def start(self, id):
        return await self.runners[id].run(RUNS[id][1], checkpoint_id=id)


async def main(url, schema, address, takeover):
    fleet = Fleet(PostgresStore(url, schema=schema), address=address, takeover=int(takeover))
    async with fleet.workers("answered"):
        (gate,) = (await fleet.start("answered")).interrupts
    ids = ["asking", "placed", "listening", "working", "sleeping"]
    async with fleet.workers(*ids), asyncio.TaskGroup() as calls:
        for id in ("asking", "placed", "listening"):
            await fleet.start(id)
        client = fleet.runners["answered"]
        calls.create_task(client.resume("answered", {gate.id: True}))
        calls.create_task(fleet.start("queued"))
        calls.create_task(fleet.start("working"))
        while len(fleet.effects["working"]) < 2 or len(await client.list_runs(status="queued")) < 2:
            await anyio.sleep(0.02)
        await fleet.start("sleeping")
        print(json.dumps({"code": adk.__file__, "effects": fleet.effects}), flush=True)
        await anyio.sleep_forever()


if IS_RELEASED:
    anyio.run(main, *sys.argv[1:])
