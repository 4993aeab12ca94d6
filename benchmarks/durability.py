"""How a run's size and the cost of resuming it grow with its length.

python -m benchmarks.durability
"""

import statistics
import tempfile
import time
from pathlib import Path

import anyio

from adk import Runner, SQLiteStore
from graphflow import Context
from tests.durability.test_growth import Pages, into_state, into_value, loop, reader

SIZES = (200, 2000)


async def ask(ctx: Context, value: object) -> bool:
    return await ctx.interrupt("go on?", bool)


def state_graph(rounds):
    """The pause is inside the graph, so that a resume replays each round."""

    async def read(ctx: Context[None, Pages], n: int) -> int:
        if n == rounds - 1:
            await ask(ctx, n)
        return await into_state(ctx, n)

    return loop(read, rounds, int, int, state=Pages), 0


def value_graph(rounds):
    async def read(ctx: Context, pages: Pages) -> Pages:
        if len(pages.read) == rounds - 1:
            await ask(ctx, pages)
        return await into_value(pages)

    return loop(read, rounds, Pages, lambda pages: len(pages.read)), Pages()


async def measure(target, value):
    """Return the kB on disk at the pause, and the CPU ms of the run and of a resume."""
    with tempfile.TemporaryDirectory() as folder:
        store = SQLiteStore(Path(folder, "runs.db"))
        runner, began = Runner(target, store=store), time.process_time()
        (pause,) = (await runner.run(value, checkpoint_id="a")).interrupts
        run = time.process_time() - began
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        resumes = []
        for copy in "bcd":
            await runner.fork("a", copy)
            began = time.process_time()
            assert (await runner.resume(copy, {pause.id: True})).status == "completed"
            resumes.append(time.process_time() - began)
        store.close()
    return size / 1000, run * 1000, statistics.median(resumes) * 1000


async def main():
    print("| run | rounds | on disk | CPU to run | CPU to resume |\n|---|---|---|---|---|")
    for name, make in {
        "an agent's turns": lambda turns: (reader(turns), "go"),
        "a graph that appends to its state": state_graph,
        "a graph that passes on a growing value": value_graph,
    }.items():
        await measure(*make(5))  # Loads what is imported on first use.
        for size in SIZES:
            disk, run, resume = await measure(*make(size))
            print(f"| {name} | {size:,} | {disk:,.0f} kB | {run:,.0f} ms | {resume:,.0f} ms |")


if __name__ == "__main__":
    anyio.run(main)
