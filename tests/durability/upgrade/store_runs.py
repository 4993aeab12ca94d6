"""Run by the released code: fill a store with unfinished runs, and print what each has done."""

import json
import sys
from contextlib import suppress
from itertools import count

import anyio

import adk.stores
from adk import CheckpointNotFoundError
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import StepError
from tests.durability.upgrade.driving import Operator, have_first_turn
from tests.durability.upgrade.programs import PROGRAMS, SECOND_TURN


class Program:
    """Stores one program's runs. Each has a conversation of its own, with the run's id."""

    def __init__(self, name, store):
        self.name, self.store = name, store
        self.target, self.value = PROGRAMS[name]
        self.runs = []

    async def operator(self, label, store=None):
        id = f"{self.name}: {label}"
        if self.name == SECOND_TURN:
            await have_first_turn(self.target, self.store, id)
        return Operator(self.target, store or self.store, id)

    async def report(self, operator, fork_id=None):
        id = fork_id or operator.id
        with suppress(CheckpointNotFoundError):  # The crash came before the first write.
            history = await operator.runner.history(id)
            self.runs.append(
                {
                    "id": id,
                    "status": await operator.runner.status(id),
                    "now": operator.clock().isoformat(),
                    "effects": list(operator.effects),
                    "committed": [step.address for step in history if step.finished_at],
                    "is_fork": fork_id is not None,
                }
            )

    async def store_queued(self):
        """As a worker leaves a run when it shuts down."""
        operator = await self.operator("queued")
        async with operator.runner.worker(deps=operator.effects, drain=0) as worker:
            await worker.start(self.value, checkpoint_id=operator.id, conversation_id=operator.id)
        await self.report(operator)

    async def store_paused(self):
        """Leave a run and its fork at each pause. Return the output of one that gets past all."""
        for pause in count(1):
            operator = await self.operator(f"pause {pause}")
            result = await operator.start(self.value)
            for _ in range(pause - 1):
                result = await operator.go_on(result)
            await self.report(operator)
            if result.status == "completed":
                break
            await operator.runner.fork(operator.id, fork_id := f"{operator.id}, forked")
            await self.report(operator, fork_id)
        return result.output

    async def store_cancelled(self):
        operator = await self.operator("cancelled")
        await operator.start(self.value)
        await operator.runner.cancel(operator.id)
        await self.report(operator)

    async def store_failed(self):
        """With no deps, the first step that has an effect fails."""
        operator = await self.operator("failed")
        with suppress(AttributeError, StepError):
            ids = {"checkpoint_id": operator.id, "conversation_id": operator.id}
            await operator.runner.run(self.value, **ids)
        assert await operator.runner.status(operator.id) == "failed"
        await self.report(operator)

    async def store_crashed(self):
        # A crash after a write leaves the same journal as one before the next. It only differs
        # for tools that must not repeat, which have then not acted yet.
        sides = ("before", "after") if self.name == "approvals" else ("before",)
        for write in count(1):
            for side in sides:
                crashing = CrashingStore(self.store, **{side: write})
                operator = await self.operator(f"{side} write {write}", crashing)
                with suppress(SimulatedCrash):
                    await operator.finish(await operator.start(self.value))
                    return
                await self.report(operator)


async def main(store_class, location, options):
    store = getattr(adk.stores, store_class)(location, **json.loads(options))
    programs = [Program(name, store) for name in PROGRAMS]
    for program in programs:  # First, or these workers would take up the crashed runs.
        await program.store_queued()
    report = {}
    for program in programs:
        output = await program.store_paused()
        await program.store_cancelled()
        if program.name in ("loop", "graph loop", "stock handlers"):  # These catch no such failure.
            await program.store_failed()
        await program.store_crashed()
        report[program.name] = {"output": repr(output), "runs": program.runs}
    store.close()
    print(json.dumps({"code": adk.__file__, "programs": report}))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
