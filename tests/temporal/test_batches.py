"""New runs that share a workflow go on just as those that have their own."""

import asyncio

import anyio
import pytest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from adk.temporal.fleet import Fleet
from adk.temporal.workflow import BATCH_WORKFLOW
from graphflow import Context
from tests.runner.support import answer, echo, until_status
from tests.stores.support import eventually
from tests.temporal import app
from tests.temporal.cluster import outcome, until

pytestmark = pytest.mark.services

NO_RESCUE = 600
"""With this `takeover`, no worker looks for forgotten runs, which would hide a lost wake."""


@pytest.fixture
def burst(cluster, monkeypatch):
    """Start runs while Temporal is slow to take another, and return once they are in one batch."""

    async def start(runner, values):
        send, may_send, is_held = Client.start_workflow, asyncio.Event(), asyncio.Event()

        async def slowly(*arguments, **options):
            is_held.set()
            await may_send.wait()
            await send(*arguments, **options)

        async def are_queued():
            return len(await runner.list_runs(status="queued")) == len(values) + 1

        with monkeypatch.context() as patch:
            patch.setattr(Client, "start_workflow", slowly)
            first = next(iter(values.values()))
            alone = asyncio.create_task(runner.run(first, checkpoint_id="alone"))
            await is_held.wait()
            tasks = {
                id: asyncio.create_task(runner.run(value, checkpoint_id=id))
                for id, value in values.items()
            }
            await eventually(are_queued)
            await anyio.sleep(0.2)
            may_send.set()
        await until(lambda: len(batched(cluster)) == len(values))
        await runner.cancel("alone")
        await alone
        return tasks

    return start


def batched(cluster):
    return [workflow for (workflow,) in cluster.sql("SELECT workflow FROM {schema}.fleet_batches")]


async def test_no_wake_is_lost_before_during_or_after_a_batchs_segment(cluster, burst):
    async def job(ctx: Context, kind: str) -> str:
        if kind == "timer":
            await ctx.sleep(1)
        elif kind == "answer":
            await ctx.interrupt("go?")
        elif kind == "during":
            await ctx.step("send", send, kind)
        if kind in ("before", "during", "after"):
            await ctx.wait_for_event("go")
        return kind

    async def send(id: str) -> None:
        await runner.send_event(id, "go")

    runner = cluster.runner(job, takeover=NO_RESCUE)
    kinds = ["plain", "timer", "answer", "before", "during", "after"]
    tasks = await burst(runner, dict(zip(kinds, kinds, strict=True)))
    assert len(set(batched(cluster))) == 1
    await send("before")
    async with runner.worker():
        stops = {kind: await task for kind, task in tasks.items()}
        await send("after")
        await answer(runner, stops["answer"], True)
        for kind in kinds:
            await until_status(runner, kind, "completed")
            assert (await runner.read(kind)).output == kind
        await until(lambda: not batched(cluster))


async def test_a_killed_workers_batch_goes_on_before_its_leases_expire(cluster, burst):
    tasks = await burst(cluster.runner(app.held), dict.fromkeys("abc"))
    first = await cluster.worker("held")
    await until(lambda: len(cluster.lines("hold")) == 3)
    second = await cluster.worker("held")
    first.kill()
    first.wait()
    cluster.sql("UPDATE {schema}.runs SET expires_at = 'infinity'")
    cluster.let_go()
    assert [(await task).output for task in tasks.values()] == [second.pid] * 3
    assert len(cluster.lines("add")) == 3


async def test_the_runs_of_a_terminated_batch_are_found(cluster, burst):
    async def is_started():
        return await Fleet(cluster.store, {"address": cluster.address}).has_pending_task(batch)

    runner = cluster.runner(echo, takeover=2)
    tasks = await burst(runner, {id: id for id in "abc"})
    (batch,) = set(batched(cluster))
    await eventually(is_started)
    await (await Client.connect(cluster.address)).get_workflow_handle(batch).terminate()
    async with runner.worker():
        assert [(await task).output for task in tasks.values()] == list("abc")


async def test_a_resume_takes_a_run_from_a_batch_that_no_worker_serves(cluster, burst):
    nowhere = cluster.runner(echo, pool="empty", takeover=NO_RESCUE)
    for id, task in (await burst(nowhere, {id: id for id in "ab"})).items():
        await nowhere.cancel(id)
        assert (await task).status == "cancelled"
    runner = cluster.runner(echo, takeover=NO_RESCUE)
    async with runner.worker():
        assert (await runner.resume("a")).output == "a"
    assert (await outcome(runner, "b")).status == "cancelled"


@pytest.mark.parametrize("fault", ["refusal", "cancel"])
async def test_a_batch_that_fails_to_start_holds_no_run_back(cluster, monkeypatch, fault):
    send, batch = Client.start_workflow, []

    async def are_queued():
        return len(await runner.list_runs(status="queued")) == len(tasks)

    async def start_workflow(client, name, input, **options):
        if not batch:
            await eventually(are_queued)
            await anyio.sleep(0.2)
        if name == BATCH_WORKFLOW and not batch:
            batch.extend(run.checkpoint_id for run in input)
            if fault == "refusal":
                raise RPCError("busy", RPCStatusCode.RESOURCE_EXHAUSTED, b"")
            asyncio.current_task().cancel()
        await send(client, name, input, **options)

    monkeypatch.setattr(Client, "start_workflow", start_workflow)
    runner = cluster.runner(echo, takeover=NO_RESCUE)
    tasks = {id: asyncio.create_task(runner.run(id, checkpoint_id=id)) for id in "abc"}
    await until(lambda: batch)
    if fault == "cancel":
        await asyncio.wait([tasks.pop(batch[0])])
        assert await runner.status(batch[0]) == "cancelled"
    async with runner.worker():
        await until(lambda: all(task.done() for task in tasks.values()), patience=30)
    assert [task.result().output for task in tasks.values()] == list(tasks)
