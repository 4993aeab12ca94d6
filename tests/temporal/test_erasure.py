"""Erasing a user or a conversation whose run has a child on another worker."""

from dataclasses import replace

import pytest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from adk import CheckpointNotFoundError, Runner
from adk.temporal.database.assignments import Assignments
from adk.temporal.fleet import Fleet
from graphflow import Context
from tests.runner.support import Gate
from tests.stores.support import eventually, stored_bytes
from tests.temporal.pools import child_of, custom, placed

pytestmark = pytest.mark.services


@pytest.mark.parametrize("what", ["user", "conversation"])
async def test_no_table_keeps_a_running_childs_text(cluster, what):
    async def run(ctx: Context, messages) -> str:
        await ctx.emit(messages[-1].text)
        await ctx.offload("id", messages[-1].text)
        await ctx.memory.put("seen", "Has been here.")
        return await ctx.step("slow", gate.hold)

    async def parent(ctx: Context, text: str) -> str:
        return await ctx.call(child, text)

    gate, child = Gate(), custom(run)
    async with placed(cluster, parent, child) as runner, runner.worker() as worker:
        await worker.start("made-up-secret", user="ann", conversation_id="ann")
        await gate.reached.wait()
        await runner.fork((await child_of(runner)).checkpoint_id, "fork of the child")
        assert b"made-up-secret" in stored_bytes(runner.store)
        await getattr(runner, f"delete_{what}")("ann")
        gate.opened.set()
    assert b"made-up-secret" not in stored_bytes(runner.store)
    assert len(await runner.memory("ann").entries()) == (what == "conversation")


async def test_a_child_that_is_stored_just_after_its_parent_was_erased_is_deleted(
    cluster, monkeypatch
):
    async def run(ctx: Context, messages) -> str:
        return "done"

    async def parent(ctx: Context, text: str) -> str:
        return await ctx.call(child, text)

    async def erase_first(self, id, queue, parent):
        if parent is not None:
            await runner.store.delete_conversation("c")
        await assign_queue(self, id, queue, parent)

    async def leave_out_of_conversation(run, *arguments, **options):
        return await create(replace(run, origin_conversation_id=None), *arguments, **options)

    child, assign_queue = custom(run), Assignments.assign_queue
    monkeypatch.setattr(Assignments, "assign_queue", erase_first)
    runner = cluster.runner(parent, placement={"child": "far"})
    # As if the child were created after the erasure, which therefore does not find it.
    create = runner.store.create
    monkeypatch.setattr(runner.store, "create", leave_out_of_conversation)
    async with runner.worker():
        with pytest.raises(CheckpointNotFoundError):
            await runner.run("made-up-secret", conversation_id="c")
    assert b"made-up-secret" not in stored_bytes(runner.store)


async def test_a_users_schedule_loses_its_input(cluster):
    async def report(topic: str) -> str:
        return topic

    runner = cluster.runner(report)
    await runner.schedule("yearly", "made-up-secret", cron="0 0 1 1 *", user="ann")
    assert b"made-up-secret" in stored_bytes(runner.store)
    await runner.delete_user("ann")
    assert b"made-up-secret" not in stored_bytes(runner.store)
    assert not await runner.unschedule("yearly")


async def test_an_erased_users_schedule_is_taken_off_temporal(cluster):
    async def report(topic: str) -> str:
        return topic

    async def is_gone(user):
        try:
            await temporal.get_schedule_handle(f"graphflow-{fleet_id}/{user}").describe()
        except RPCError as error:
            return error.status == RPCStatusCode.NOT_FOUND
        return False

    runner, temporal = cluster.runner(report), await Client.connect(cluster.address)
    fleet_id = await Fleet(cluster.store, {"address": cluster.address}).tables.fleet_id()
    for user in ("ann", "bob"):
        await runner.schedule(user, "news", cron="* * * * * * *", user=user)
    await Runner(report, store=cluster.store).delete_user("ann")
    async with runner.worker():
        await eventually(lambda: is_gone("ann"))
        assert not await is_gone("bob")
        await runner.unschedule("bob")
    assert await runner.list_runs(user="ann") == []
