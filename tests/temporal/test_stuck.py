"""Nobody waits for ever: not for a client that died, a run that cannot open, or an empty pool."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

from adk import CheckpointMismatchError, Runner, StoreError
from graphflow import Chain, Context, StepError, StepTimeoutError
from tests.runner.support import Ledger, answer, asking, echo, until_status
from tests.stores.support import eventually
from tests.temporal.cluster import outcome

pytestmark = pytest.mark.services


async def die(*arguments, **options):
    raise SystemError


@pytest.mark.parametrize(
    "before",
    [
        "adk.temporal.database.assignments.Assignments.assign_queue",
        "temporalio.client.Client.start_workflow",
    ],
)
async def test_a_run_whose_client_died_in_the_hand_over_is_found(cluster, monkeypatch, before):
    runner = cluster.runner(echo, pool="far", takeover=1)
    with monkeypatch.context() as patch:
        patch.setattr(before, die)
        for id in "abc":
            with pytest.raises(SystemError):
                await runner.run(id, checkpoint_id=id)
    assert await runner.status("a") == "queued"
    monkeypatch.setattr("adk.temporal.executor.RECONCILE_PAGE", 2)
    async with runner.worker():
        assert [(await outcome(runner, id)).output for id in "abc"] == list("abc")


@pytest.mark.parametrize(
    "during",
    [
        "adk.temporal.database.feed.FleetFeed.last",
        "adk.temporal.database.assignments.Assignments.assign_queue",
    ],
)
async def test_a_task_that_is_cancelled_in_the_hand_over_cancels_its_run(
    cluster, monkeypatch, during
):
    async def be_cancelled(*arguments):
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    async def job(ctx: Context) -> None:
        await ctx.interrupt("go?")

    paused = await Runner(job, store=cluster.store).run(checkpoint_id="a")
    runner = cluster.runner(job)
    monkeypatch.setattr(during, be_cancelled)
    await asyncio.wait([task := asyncio.create_task(answer(runner, paused, True))])
    assert task.cancelled()
    assert await runner.status("a") == "cancelled"


async def test_a_stop_that_nobody_announces_is_noticed(cluster):
    async def job(ctx: Context) -> None:
        await ctx.wait_for_event("go")

    async def has_paused():
        return await runner.list_runs(status="interrupted")

    runner = cluster.runner(job, takeover=1)
    async with runner.worker():
        waiting = asyncio.create_task(runner.run(checkpoint_id="a", wait=True))
        await eventually(has_paused)
    await Runner(job, store=cluster.store).cancel("a")
    assert (await waiting).status == "cancelled"


async def test_a_timeout_holds_though_no_worker_is_up(cluster):
    runner = cluster.runner(echo, takeover=1)
    with pytest.raises(StepTimeoutError):
        await runner.run("hi", checkpoint_id="a", timeout=0.1)
    assert await runner.status("a") == "cancelled"


class Order(BaseModel):
    key: str

    @field_validator("key")
    @classmethod
    def loads(cls, key):
        if BROKEN:
            raise RuntimeError(f"cannot load {key}")
        return key


BROKEN = []


async def test_an_open_that_always_fails_is_told_to_the_client_and_not_to_temporal(cluster):
    async def job(order: Order) -> str:
        return order.key

    async def is_queued():
        return await runner.list_runs(status="queued")

    runner, id = cluster.runner(job, takeover=1), cluster.schema
    running = asyncio.create_task(runner.run(Order(key="hunter2"), checkpoint_id=id))
    await eventually(is_queued)
    BROKEN.append(True)
    async with runner.worker():
        with pytest.raises(RuntimeError, match="cannot load"):
            await running
        BROKEN.clear()
        assert (await outcome(runner, id)).output == "hunter2"
        assert not any("hunter2" in history.to_json() for history in await cluster.histories(id))


async def test_a_damaged_journal_is_told_to_those_who_wait(cluster):
    runner = cluster.runner(asking(Ledger()), takeover=1)
    async with runner.worker():
        paused = await runner.run("kettle", checkpoint_id="a")
    resuming = asyncio.create_task(answer(runner, paused, True))
    await until_status(runner, "a", "queued")
    cluster.sql("UPDATE {schema}.records SET data = 'damaged' WHERE position = 1")
    async with runner.worker():
        with pytest.raises(StoreError, match="damaged"):
            await resuming


async def test_a_workers_resume_that_is_refused_inside_a_node_leaves_the_run_as_it_was(cluster):
    async def pay(ctx: Context, text: str) -> str:
        await ctx.step("pay", Ledger().note, staff[0])
        raise ConnectionError

    staff, runner = ["ann"], cluster.runner(Chain(str, name="payroll").then(pay).compile())
    async with runner.worker() as worker:
        with pytest.raises(ConnectionError):
            await runner.run("go", checkpoint_id="a")
        staff[0] = "Ann"
        await worker.resume("a")
        await until_status(runner, "a", "failed")
        with pytest.raises(CheckpointMismatchError):
            await runner.resume("a")
        staff[0] = "ann"
        with pytest.raises(ConnectionError):
            await runner.resume("a")


class Discreet(Exception):
    def __str__(self):
        return "refused"


async def test_what_an_error_leaves_out_of_its_message_is_not_stored(cluster):
    async def job() -> None:
        raise Discreet("hunter2")

    runner = cluster.runner(job)
    async with runner.worker():
        with pytest.raises(Discreet, match=r"^refused") as raised:
            await runner.run()
    assert isinstance(raised.value, StepError)
    stored = b"".join(data for (data,) in cluster.sql("SELECT data FROM {schema}.fleet_feed"))
    assert b"refused" in stored and b"hunter2" not in stored


async def test_tables_of_another_version_are_refused_before_anything_is_stored(cluster):
    await cluster.runner(echo).unschedule("none")
    cluster.sql("UPDATE {schema}.fleet SET version = 2")
    with pytest.raises(StoreError, match="format version 2"):
        await (runner := cluster.runner(echo)).run("hi")
    assert await runner.list_runs() == []
