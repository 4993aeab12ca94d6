"""What a fleet costs: a step beside the local Runner, a run's start, throughput and a takeover.

Run from the repository's root: python -m benchmarks.temporal
It starts a throwaway PostgreSQL and Temporal dev server, and worker processes.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from adk import Runner
from graphflow import Context
from tests.temporal import app
from tests.temporal.cluster import TAKEOVER, Cluster, until

STEPS, RUNS, REPEATS = 1000, 300, 5
HERE = "benchmarks.temporal:steps"


async def add_one(total: int) -> int:
    return total + 1


async def steps(ctx: Context, count: int) -> int:
    total = 0
    for _ in range(count):
        total = await ctx.step("add", add_one, total)
    return total


async def seconds_for(runner, count, runs=1):
    began = time.perf_counter()
    results = await asyncio.gather(*(runner.run(count) for _ in range(runs)))
    assert [result.output for result in results] == [count] * runs
    return time.perf_counter() - began


async def speed(cluster):
    await cluster.worker(HERE)
    runners = Runner(steps, store=cluster.store), cluster.runner(steps)
    rows = {
        f"a step, of {STEPS:,} in one run (ms)": (STEPS, 1, lambda took: took * 1000 / STEPS),
        "a run of one step (ms)": (1, 1, lambda took: took * 1000),
        f"runs of 5 steps a second, {RUNS} at once": (5, RUNS, lambda took: RUNS / took),
    }
    print("| | Runner | TemporalRunner | ratio |\n|---|---|---|---|")
    for title, (count, runs, figure) in rows.items():
        samples = [
            [await seconds_for(runner, count, runs) for runner in runners] for _ in range(REPEATS)
        ]
        local, fleet = (figure(statistics.median(times)) for times in zip(*samples, strict=True))
        print(f"| {title} | {local:.3g} | {fleet:.3g} | {fleet / local:.2f} |")


async def takeover(cluster):
    await cluster.worker("held")
    running, delays = asyncio.create_task(cluster.runner(app.held).run()), []
    for holds in range(1, REPEATS + 1):
        await cluster.worker("held")
        await until(lambda holds=holds: len(cluster.lines("hold")) == holds)
        cluster.workers[cluster.lines("hold")[-1].pid].kill()
        killed = time.time()
        await until(lambda holds=holds: len(cluster.lines("hold")) > holds)
        delays.append(cluster.lines("hold")[-1].time - killed)
    cluster.let_go()
    await running
    print(f"\nTakeover with takeover={TAKEOVER}: {min(delays):.1f} to {max(delays):.1f} s")


async def main():
    for measure in (speed, takeover):
        with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
            await measure(cluster)


if __name__ == "__main__":
    asyncio.run(main())
