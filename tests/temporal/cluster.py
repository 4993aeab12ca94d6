"""Worker processes, started by the `graphflow` command, and a client for them."""

import asyncio
import os
import signal
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import anyio
from temporalio.client import Client

from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from tests.services import new_schema, shared_server
from tests.stores.support import eventually
from tests.temporal.service import temporal_address

TAKEOVER = 3
Line = namedtuple("Line", "time pid words")


async def until(check, patience=90):
    with anyio.fail_after(patience):
        while not (found := check()):
            await anyio.sleep(0.02)
    return found


class Cluster:
    def __init__(self, folder):
        self.folder, self.schema, self.address = folder, new_schema(), temporal_address()
        self.store = PostgresStore(shared_server().url, schema=self.schema)
        self.workers = {}
        self.ledger = folder / "ledger"
        self.ledger.touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
        self.store.close()

    def runner(self, target, **options):
        options = {"address": self.address, "takeover": TAKEOVER} | options
        return TemporalRunner(target, store=self.store, **options)

    def command(self, *words, log):
        """Start the `graphflow` command on this cluster."""
        store = ["--store", "tests.temporal.app:store", "--temporal", self.address]
        variables = {"STORE": shared_server().url, "SCHEMA": self.schema, "LEDGER": self.ledger}
        with log.open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "adk.cli", *words, *store, "--takeover", f"{TAKEOVER}s"],
                cwd=Path(__file__).parents[2],
                env=os.environ | variables,
                stdout=output,
                stderr=output,
            )
        self.workers[process.pid] = process
        return process

    async def worker(self, *targets, options=()):
        """Start a worker, and return its process once it is working."""
        log = self.folder / f"worker-{os.urandom(4).hex()}.log"
        names = [target if ":" in target else f"tests.temporal.app:{target}" for target in targets]
        process = self.command("worker", *names, *options, log=log)
        await until(lambda: "Working for" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return process

    async def several(self, count, *targets, options=()):
        """Start workers side by side."""
        return await asyncio.gather(*(self.worker(*targets, options=options) for _ in range(count)))

    def sql(self, statement):
        return shared_server().execute(statement.format(schema=self.schema))

    async def histories(self, id, *, ended=True):
        """What Temporal holds for a run, by default once that has all ended."""
        client = await Client.connect(self.address)

        async def listed():
            return [
                workflow
                async for workflow in client.list_workflows()
                if workflow.id.endswith(f"/{id}")
            ]

        async def are_there():
            return (found := await listed()) and all(
                workflow.close_time or not ended for workflow in found
            )

        await eventually(are_there)
        found = [
            client.get_workflow_handle(workflow.id, run_id=workflow.run_id)
            for workflow in await listed()
        ]
        return [await handle.fetch_history() for handle in found]

    def lines(self, *start):
        """The effects so far whose words begin like this."""
        rows = [line.split() for line in self.ledger.read_text().splitlines()]
        found = [Line(float(time), int(pid), tuple(words)) for time, pid, *words in rows]
        return [line for line in found if line.words[: len(start)] == start]

    async def first(self, *start):
        """Wait for an effect, and return the process that had it."""
        return self.workers[(await until(lambda: self.lines(*start)))[0].pid]

    async def until_noted(self, process):
        await until(lambda: process.pid in [line.pid for line in self.lines()])

    def let_go(self):
        Path(f"{self.ledger}.go").touch()


def freeze(process):
    process.send_signal(signal.SIGSTOP)


def thaw(process):
    process.send_signal(signal.SIGCONT)


async def outcome(runner, id):
    """Wait for a run that goes on by itself."""
    while (result := await runner.read(id)).status not in ("completed", "failed", "cancelled"):
        if result.needs_an_answer:
            break
        await anyio.sleep(0.1)
    return result
