"""What a short run costs each process of a Temporal fleet. It needs Linux.

The runs are those of the suite's `temporal_crowd`, which measures only their wall time.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from temporalio.client import Client

from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from benchmarks.suite.alone.fleet import CROWD_STEPS
from benchmarks.suite.contenders.graphflow import count_up, counting
from tests.services import PostgresServer, started
from tests.temporal.service import temporal_address

STATEMENTS = "SELECT sum(calls) FROM pg_stat_statements WHERE query NOT LIKE '%pg_stat%'"


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cpu_ms(pid, *, with_children=False):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks = sum(map(int, fields[11 : 15 if with_children else 13]))
    total = ticks * 1000 / os.sysconf("SC_CLK_TCK")
    for child in children_of(pid) if with_children else ():
        with suppress(OSError):  # It has just ended.
            total += cpu_ms(child)
    return total


def start_postgres():
    server = started(PostgresServer())
    server.execute("ALTER SYSTEM SET fsync = on")
    server.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    server.restart()
    server.execute("CREATE EXTENSION pg_stat_statements")
    return server


async def measure(runs, at_once):
    async def totals():
        while (await temporal.count_workflows("ExecutionStatus = 'Running'")).count:
            await asyncio.sleep(0.5)  # A workflow ends after its callers have their results.
        return {
            "client, ms of CPU": cpu_ms(os.getpid()),
            "worker, ms of CPU": cpu_ms(worker.pid),
            "Temporal, ms of CPU": cpu_ms(temporal_pid),
            "PostgreSQL, ms of CPU": cpu_ms(postgres_pid, with_children=True),
            "SQL statements": float(postgres.execute(STATEMENTS)[0][0]),
        }

    async def history_events():
        return sum([workflow.history_length async for workflow in temporal.list_workflows()])

    postgres, address = start_postgres(), temporal_address()
    postgres_pid = int((postgres.data / "postmaster.pid").read_text().split()[0])
    (temporal_pid,), temporal = children_of(os.getpid()), await Client.connect(address)
    command = [sys.executable, "-m", "adk.cli", "worker", f"{count_up.__module__}:count_up"]
    command += ["--store", postgres.url, "--temporal", address]
    with closing(PostgresStore(postgres.url)) as store, subprocess.Popen(command) as worker:
        try:
            runner = TemporalRunner(count_up, store=store, address=address)
            async with counting(runner, CROWD_STEPS) as run:
                await asyncio.sleep(1)
                events, before, began = await history_events(), await totals(), time.monotonic()
                for _ in range(runs // at_once):
                    await asyncio.gather(*(run() for _ in range(at_once)))
                seconds, after = time.monotonic() - began, await totals()
        finally:
            worker.terminate()
    print(f"{runs / seconds:.1f} runs a second, at a load of {os.getloadavg()[0]:.1f}. Per run:")
    for name in before:
        print(f"{(after[name] - before[name]) / runs:6.1f} {name}")
    print(f"{(await history_events() - events) / runs:6.1f} history events")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=300)
    parser.add_argument("--one-by-one", action="store_true", help="start each when the last ends")
    options = parser.parse_args()
    asyncio.run(measure(options.runs, 1 if options.one_by_one else options.runs))
