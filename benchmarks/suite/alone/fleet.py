"""A durable function on PostgreSQL, run by this process or by a worker of a Temporal fleet."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, closing

from adk import Runner
from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from benchmarks.suite.contenders.graphflow import count_up, counting
from benchmarks.suite.figures import least

CROWD_STEPS = 5


@asynccontextmanager
async def _on_temporal(services, steps):
    """The worker is another process, so only wall time says what a run costs."""
    target = f"{count_up.__module__}:{count_up.__name__}"
    command = [sys.executable, "-m", "adk.cli", "worker", target]
    command += ["--store", services.postgres, "--temporal", services.temporal]
    with (
        closing(PostgresStore(services.postgres)) as store,
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as worker,
    ):
        try:
            runner = TemporalRunner(count_up, store=store, address=services.temporal)
            async with counting(runner, steps) as run:
                yield run
        finally:
            worker.terminate()  # Temporal would go on handing tasks to a killed one.


async def _at_once(sampler, run, runs):
    return await sampler.timed(lambda: asyncio.gather(*(run() for _ in range(runs))))


async def pg_crowd(sampler, runs):
    with closing(PostgresStore(sampler.services.postgres)) as store:
        async with counting(Runner(count_up, store=store), CROWD_STEPS) as run:
            return await _at_once(sampler, run, runs)


async def temporal_crowd(sampler, runs):
    async with _on_temporal(sampler.services, CROWD_STEPS) as run:
        return await _at_once(sampler, run, runs)


async def temporal_steps(sampler, steps):
    async with _on_temporal(sampler.services, steps) as run:
        return least([await sampler.timed(run, times=2) for _ in range(3)])
