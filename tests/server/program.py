"""A server process on runs.db. It prints its URL, and notes each step's work in work.log."""

from functools import partial
from pathlib import Path

import anyio

from adk import SQLiteStore
from adk.server import Server
from graphflow import Context


async def work(name: str) -> None:
    with Path("work.log").open("a") as log:
        print(name, file=log)


async def until_open(ctx: Context) -> None:
    await ctx.emit("halfway")
    while not Path("open").exists():
        await anyio.sleep(0.01)


async def job(ctx: Context, name: str) -> str:
    await ctx.step("first", work, f"{name} first")
    if name == "asks":
        await ctx.interrupt("Go on?", bool)
    else:
        await ctx.step("slow", until_open)
    await ctx.step("last", work, f"{name} last")
    await ctx.emit("done")
    return name


if __name__ == "__main__":
    server = Server(job, store=SQLiteStore("runs.db"), drain=0)
    anyio.run(partial(server.serve, port=0, on_ready=partial(print, flush=True)))
