"""Stores a run that waits at a question, in the SQLite file that is its argument."""

import sys

from adk import Runner, SQLiteStore
from graphflow import Context

OLD_QUESTION = "Send the newsletter?"


def asking(question):
    async def job(ctx: Context) -> list[bool]:
        return [await ctx.interrupt(question, bool), await ctx.interrupt("Sure?", bool)]

    return job


if __name__ == "__main__":
    Runner(asking(OLD_QUESTION), store=SQLiteStore(sys.argv[1])).run_sync(checkpoint_id="a")
