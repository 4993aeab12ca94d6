"""Stores runs that format 1 knows too little about, in the SQLite file that is its argument."""

import sys
from collections.abc import AsyncIterator

from adk import Runner, SQLiteStore
from graphflow import Chain, Context, tool


def paying(currency):
    @tool(approval=True)
    def pay(cents: int, currency: str = currency) -> str:
        """Pay."""
        return f"{cents} {currency}"

    async def job(ctx: Context) -> str:
        return await ctx.call(pay, {"cents": 5})

    return job


async def source(kind: str) -> AsyncIterator[dict | str]:
    for name in ("Ann", "Bob"):
        yield {"name": name} if kind == "rows" else name


async def review(ctx: Context, chunks: AsyncIterator[dict | str]) -> list[str]:
    seen = []
    async for chunk in chunks:
        seen.append(await ctx.step("show", str, chunk))
        await ctx.wait_for_event("next")
    return seen


READING = Chain(str, name="reading").then(source).then(review).compile()

if __name__ == "__main__":
    store = SQLiteStore(sys.argv[1])
    Runner(paying("EUR"), store=store).run_sync(checkpoint_id="pay")
    for kind in ("rows", "text"):
        Runner(READING, store=store).run_sync(kind, checkpoint_id=kind)
