"""A process of the released code, with one store open. It calls the Runner methods that it is sent.

Each line in is `[method, arguments, options]`. Each line out is the result's repr, or the error.
"""

import asyncio
import json
import sys

import adk.stores
from adk import Runner
from graphflow import Context

holding, released = asyncio.Event(), asyncio.Event()


async def hold() -> str:
    holding.set()
    await released.wait()
    return "held"


async def chat(ctx: Context, text: str) -> str:
    if text == "ask":
        return await ctx.interrupt("Who?", str)
    if text == "wait":
        return await ctx.wait_for_event("go", str)
    if text == "hold":
        return await ctx.step("hold", hold)
    return text.upper()


async def other(text: str) -> str:
    return text


class Commands(Runner):
    async def run_other(self, *arguments, **options):
        return await Runner(other, store=self.store).run(*arguments, **options)

    async def begin(self, **options):
        self.held = asyncio.create_task(self.run("hold", **options))
        await holding.wait()

    async def finish(self):
        released.set()
        return (await self.held).output

    async def add_child(self, parent, child):
        """Make the fleet's tables, with one run as the child of another."""
        from adk.temporal.fleet import Fleet

        tables = Fleet(self.store, {}, {}, 10, None).tables  # The release's parameters.
        await tables.rows(
            "INSERT INTO fleet_queues SELECT child.id, 'queue', parent.id FROM runs child, "
            "runs parent WHERE child.checkpoint_id = :child AND parent.checkpoint_id = :parent "
            "RETURNING 1",
            parent=parent,
            child=child,
        )
        return await tables.fleet_id()


async def serve(kind, address, options):
    runner = Commands(chat, store=getattr(adk.stores, kind)(address, **json.loads(options)))
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, arguments, options = json.loads(line)
        try:
            reply = repr(await getattr(runner, method)(*arguments, **options))
        except Exception as error:
            reply = f"raised {type(error).__name__}: {error}"
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
