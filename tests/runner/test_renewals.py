"""Renewing a lease, which goes on beside the run."""

import asyncio

import anyio
import pytest

from adk import MemoryStore, Runner
from graphflow.errors import StoreError
from tests.runner.support import Gate, Ledger, echo, held


@pytest.fixture(autouse=True)
def quick_renewals(monkeypatch):
    monkeypatch.setattr("adk.runner.keeper.POLL_SECONDS", 0.001)


def renewing_with(fault):
    class Store(MemoryStore):
        async def renew(self, lease):
            await fault()
            return await super().renew(lease)

    return Store()


async def test_renewals_go_on_past_a_fault_and_find_a_cancel_from_another_event_loop():
    faults = [StoreError("It is down.")] * 3

    async def fail_at_first():
        if faults:
            raise faults.pop()

    runner = Runner(held(Ledger(), gate := Gate()), store=renewing_with(fail_at_first))
    running = asyncio.create_task(runner.run(checkpoint_id="a"))
    await gate.reached.wait()
    await asyncio.to_thread(asyncio.run, runner.cancel("a"))
    assert ((await running).status, faults) == ("cancelled", [])


async def test_a_renewal_that_hangs_is_cancelled_when_the_run_ends():
    gate = Gate()

    async def hang():
        gate.opened.set()
        await anyio.sleep_forever()

    before = asyncio.all_tasks()
    assert (await Runner(held(Ledger(), gate), store=renewing_with(hang)).run()).output == "last"
    assert asyncio.all_tasks() <= before


async def test_a_run_does_not_go_on_once_its_store_cannot_renew():
    async def crash():
        raise KeyError("bug")

    runner = Runner(held(Ledger(), Gate()), store=renewing_with(crash))
    with pytest.raises(KeyError, match="bug"):
        await runner.run(checkpoint_id="a")
    assert await runner.status("a") == "failed"


async def test_a_run_that_never_waits_lets_other_tasks_go_on():
    other = asyncio.create_task(echo("other"))
    await Runner(echo).run("x")
    assert other.done()
