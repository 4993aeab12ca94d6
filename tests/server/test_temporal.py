from contextlib import closing
from functools import partial

import anyio
import pytest

from adk.server import User
from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from graphflow import Context
from tests.server.ag_ui_client import Chat
from tests.server.support import answer, desk, events_of, gated, get, post, serving
from tests.services import new_schema, shared_server
from tests.temporal.pools import calling, custom
from tests.temporal.service import temporal_address

pytestmark = pytest.mark.services


async def test_a_temporal_runner_works_behind_the_server():
    runner = partial(TemporalRunner, address=temporal_address())
    with closing(PostgresStore(shared_server().url, schema=new_schema())) as store:
        async with serving(desk(), store=store, runner=runner) as client:
            run = await post(client, "/runs", {"input": "Refund", "checkpoint_id": "r"})
            assert (await get(client, "/interrupts"))["interrupts"] == run["interrupts"]
            done = await answer(client, run, True)
            *events, end = await events_of(client, "r")
            text = "".join(event["text"] for event in events if event["kind"] == "text_delta")
            assert text == done["output"] == end["run"]["output"] == "Result: 900 cents sent"
            assert (await get(client, "/runs/r/steps"))["total"] == 5

            chat = Chat(client, "desk")
            [interrupt] = (await chat.say("Refund")).outcome.interrupts
            await chat.resume(interrupt, True)
            assert chat.shown()[2:] == [("tool", "900 cents sent"), ("assistant", text)]


async def test_the_steps_that_a_fleet_has_under_way_are_listed():
    runner, gate = partial(TemporalRunner, address=temporal_address()), anyio.Event()
    with closing(PostgresStore(shared_server().url, schema=new_schema())) as store:
        async with serving(gated, store=store, runner=runner, deps=gate) as client:
            await client.post("/runs", json={"input": 3, "checkpoint_id": "r"})
            while not (running := (await get(client, "/runs/r/steps"))["running"]):
                await anyio.sleep(0.05)
            assert [(step["address"], step["input"]) for step in running] == [("gated", 3)]
            gate.set()
            await get(client, "/runs/r", wait=60)
            assert (await get(client, "/runs/r/steps"))["running"] == []


async def test_a_child_run_has_its_parents_user_who_does_not_see_it():
    async def run(ctx: Context, messages) -> str:
        return f"{await ctx.interrupt('Well?', str)}, {ctx.user}"

    def runner(target, store):
        where = {"pool": "far"} if target is child else {"placement": {"child": "far"}}
        return TemporalRunner(target, store=store, address=temporal_address(), **where)

    child, ann = custom(run), User("ann", labels={"tenant": "acme"})
    with closing(PostgresStore(shared_server().url, schema=new_schema())) as store:
        options = {"store": store, "runner": runner, "auth": lambda request: ann}
        async with serving(calling(child), child, **options) as client:
            asked = await post(client, "/runs", {"target": "parent", "checkpoint_id": "r"})
            [hidden] = await store.find(target="child", user="ann", labels=ann.labels)
            assert (await client.get(f"/runs/{hidden.checkpoint_id}")).status_code == 404
            assert [run["checkpoint_id"] for run in (await get(client, "/runs"))["runs"]] == ["r"]
            assert (await get(client, "/interrupts"))["interrupts"] == asked["interrupts"]
            assert (await answer(client, asked, "Yes"))["output"] == "Yes, ann"
