from contextlib import closing
from functools import partial

import pytest

from adk.stores import PostgresStore
from adk.temporal import TemporalRunner
from tests.server.ag_ui_client import Chat
from tests.server.support import answer, desk, events_of, get, post, serving
from tests.services import new_schema, shared_server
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
