from contextlib import closing
from functools import partial

import anyio
import pytest
from pydantic import BaseModel, field_validator

from adk.server import User
from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from graphflow import Context
from tests.server.ag_ui_client import Chat
from tests.server.support import (
    answer,
    answers_to,
    desk,
    events_of,
    gated,
    get,
    post,
    refusal,
    serving,
)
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


async def test_the_consoles_routes_work_on_a_fleet():
    runner = partial(TemporalRunner, address=temporal_address())
    with closing(PostgresStore(shared_server().url, schema=new_schema())) as store:
        async with serving(desk(), store=store, runner=runner) as client:
            turn = {"input": "Refund", "checkpoint_id": "r", "conversation_id": "c"}
            run = await post(client, "/runs", turn)
            await answer(client, run, True)
            asked = await get(client, f"/runs/r/interrupts/{run['interrupts'][0]['id']}")
            assert (asked["status"], asked["answer"]) == ("answered", True)
            late = await client.post("/runs/r/resume?wait=60", json=answers_to(run, False))
            assert refusal(late) == (422, "InvalidAnswerError")

            id = (await post(client, "/conversations/c/turns", {"input": "Again"}))["checkpoint_id"]
            second = await get(client, f"/runs/{id}", wait=60)
            request = (await get(client, f"/runs/{id}/step", address="desk/model"))["request"]
            assert [message["text"] for message in request["messages"]][-2:] == [
                "Result: 900 cents sent",
                "Again",
            ]
            await post(client, f"/runs/{id}/cancel")
            stale = await client.post(f"/runs/{id}/resume?wait=60", json=answers_to(second, True))
            assert refusal(stale) == (422, "InvalidAnswerError")
            turns = (await get(client, "/conversations/c/turns"))["turns"]
            assert [turn["run"]["status"] for turn in turns] == ["cancelled", "completed"]

            tried = await post(client, "/runs/r/step/try", {"address": "desk/model#2"})
            assert tried["reply"]["text"] == "Result: 900 cents sent"
            fork = await post(client, "/runs/r/fork", {"at": "desk/model#2"})
            fork = await post(client, f"/runs/{fork['checkpoint_id']}/resume", {})
            assert (fork["origin_id"], fork["status"]) == ("r", "completed")
            compared = await get(client, "/runs/r/comparison", to=fork["checkpoint_id"])
            assert [part["differs"] for part in compared["parts"]] == [False, False]
            await post(client, "/runs/r/feedback", {"score": 0})
            [disliked] = (await get(client, "/runs", feedback="negative"))["runs"]
            assert disliked["checkpoint_id"] == "r"
            assert "900 cents sent" in (await client.get("/runs/r/case")).text


class Count(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number


async def test_an_answer_that_a_worker_refuses_has_its_problems_and_leaves_the_interrupt_open():
    async def count(ctx: Context) -> int:
        return (await ctx.interrupt("How many?", Count)).number

    runner = partial(TemporalRunner, address=temporal_address())
    with closing(PostgresStore(shared_server().url, schema=new_schema())) as store:
        async with serving(count, store=store, runner=runner) as client:
            run = await post(client, "/runs", {"checkpoint_id": "r"})
            odd = await client.post("/runs/r/resume?wait=60", json=answers_to(run, {"number": 3}))
            assert refusal(odd) == (422, "InvalidAnswerError")
            problems = odd.json()["error"]["problems"]
            assert problems == [{"path": ["number"], "message": "it must be even"}]
            asked = await get(client, f"/runs/r/interrupts/{run['interrupts'][0]['id']}")
            assert asked["status"] == "open"
            assert (await answer(client, run, {"number": 4}))["output"] == 4
