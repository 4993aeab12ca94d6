"""A conversation's turns, as staff read them and add to them."""

import shutil
from pathlib import Path

import pytest

from adk import ChatModelAgent, MemoryStore, Runner, SQLiteStore
from adk.server import Staff, User
from graphflow import Context
from graphflow.testing import ScriptedModel
from tests.server.support import answer, desk, get, post, refusal, serving

TURNS = "/conversations/c/turns"


async def greet(ctx: Context, text: str) -> str:
    if text == "fail":
        raise ValueError("no luck")
    return f"{text}, {ctx.user}"


def auth(request):
    name = request.headers.get("x-user")
    return User(name, labels={"tenant": "acme"}) if name else Staff("sam")


def outline(page):
    return [
        (turn["run"] and turn["run"]["checkpoint_id"], [m.get("text") for m in turn["messages"]])
        for turn in page["turns"]
    ]


async def test_turns_name_their_runs_and_are_paged_past_new_ones():
    runner = Runner(greet, store=MemoryStore())
    for id in "abcd":
        await runner.run(id, checkpoint_id=id, conversation_id="c", user="ann")
    await runner.delete("a")
    await runner.run("Elsewhere", checkpoint_id="a", conversation_id="other")
    await runner.rewind("c", to=(await runner.messages("c"))[-2].id)
    async with serving(greet, store=runner.store) as client:
        page = await get(client, TURNS, limit=2)
        assert outline(page) == [("c", ["c", "c, ann"]), ("b", ["b", "b, ann"])]
        await runner.run("e", conversation_id="c")
        page = await get(client, TURNS, limit=2, cursor=page["next_cursor"])
        assert (outline(page), page["next_cursor"]) == ([(None, ["a", "a, ann"])], None)
        assert (await client.get(TURNS, params={"cursor": "x"})).status_code == 422


async def test_a_failed_turn_has_its_error_and_an_open_one_its_interrupts():
    store = MemoryStore()
    with pytest.raises(ValueError, match="no luck"):
        await Runner(greet, store=store).run("fail", conversation_id="c")
    async with serving(greet, desk(), store=store) as client:
        run = await post_turn(client, {"input": "Refund it", "target": "desk"})
        run = await get(client, f"/runs/{run['checkpoint_id']}", wait=60)
        paused, failed = (await get(client, TURNS))["turns"]
        assert (failed["stopped"], failed["error"]["message"]) == (True, "no luck")
        assert (paused["stopped"], paused["interrupts"]) == (False, run["interrupts"])
        assert refusal(await client.post(TURNS, json={"input": "Hi"})) == (409, "RunConflictError")
        await answer(client, run, True)
        assert (await post_turn(client, {"input": "Again"}))["target"] == "desk"


async def post_turn(client, body, path=TURNS):
    return (await client.post(path, json=body)).raise_for_status().json()


async def test_a_turn_that_staff_send_is_the_users_and_says_who_sent_it():
    ann = {"x-user": "ann"}
    async with serving(greet, auth=auth) as client:
        client.headers.update(ann)
        first = await post(client, "/runs", {"input": "Hi", "conversation_id": "c"})
        await post(client, f"/runs/{first['checkpoint_id']}/feedback", {"score": 0})
        del client.headers["x-user"]
        for response in (await client.get(TURNS), await client.post(TURNS, json={"input": "Hi"})):
            assert refusal(response) == (404, "ConversationNotFoundError")
        (found,) = (await get(client, "/conversations", user="ann"))["conversations"]
        path = f"/conversations/{found['conversation_id']}/turns"
        run = await post_turn(client, {"input": "More"}, path)
        assert run["labels"] == {"tenant": "acme", "sent_by": "sam"}
        client.headers.update(ann)
        run = await get(client, f"/runs/{run['checkpoint_id']}", wait=60)
        assert (run["output"], run["conversation_id"]) == ("More, ann", "c")


async def test_the_turns_that_format_1_stored_are_whole(tmp_path):
    store = SQLiteStore(shutil.copy(Path(__file__).parents[1] / "data/format-1.db", tmp_path))
    talk = max(await store.conversations(), key=lambda found: found.length)
    agent = ChatModelAgent(name=min(talk.targets), model=ScriptedModel([]))
    path = f"/conversations/{talk.conversation_id}"
    async with serving(agent, store=store) as client:
        turns = (await get(client, f"{path}/turns"))["turns"]
        said = [message for turn in reversed(turns) for message in turn["messages"]]
        assert said and said == (await get(client, f"{path}/messages"))["messages"]
