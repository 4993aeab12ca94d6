"""Listing interrupts, and what has become of one."""

from datetime import UTC, datetime, timedelta

import anyio
import pytest
from pydantic import BaseModel, field_validator

from adk import ChatModelAgent, MemoryStore, Runner
from adk.server import Staff
from graphflow import Context, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.server.support import desk, get, post, serving


async def nap(ctx: Context) -> None:
    await ctx.sleep(3600)


async def listed(client, **query):
    page = await get(client, "/interrupts", **query)
    return [asked["checkpoint_id"] for asked in page["interrupts"]], page["next_cursor"]


async def test_a_page_passes_over_runs_that_need_nobody_and_reads_them_once():
    class Counting(MemoryStore):
        async def read(self, checkpoint_id, start=0):
            reads.append(checkpoint_id)
            return await super().read(checkpoint_id, start)

    reads, store = [], Counting()
    for id in "abc":
        await Runner(desk(), store=store).run("Refund", checkpoint_id=id)
        for number in range(3):
            await Runner(nap, store=store).run(checkpoint_id=f"nap-{id}{number}")
    async with serving(desk(), nap, store=store) as client:
        first, cursor = await listed(client, limit=2)
        assert (first, await listed(client, limit=2, cursor=cursor)) == (["c", "b"], (["a"], None))
        reads.clear()
        assert await listed(client) == (["c", "b", "a"], None)
        assert reads == ["c", "b", "a"]
        assert len((await listed(client, kind="timer"))[0]) == 9


@pytest.mark.parametrize("is_overtaken", [False, True])
async def test_a_stopped_turns_unknown_outcome_is_listed_until_it_is_settled(is_overtaken):
    began, store = anyio.Event(), MemoryStore()

    @tool(idempotent=False)
    async def wire() -> str:
        """Send money."""
        began.set()
        await anyio.sleep_forever()

    def auth(request):
        return request.headers.get("x-user") or True

    model = ScriptedModel([tool_call("wire", {}), "Hello."])
    bank = ChatModelAgent(name="bank", model=model, tools=[wire])
    turn = {"input": "Pay", "conversation_id": "c"}
    async with serving(bank, store=store) as client:
        await client.post("/runs", json=turn | {"checkpoint_id": "r"})
        await began.wait()
        await client.post("/runs/r/cancel?wait=9")
        if is_overtaken:
            await client.post("/runs?wait=9", json=turn)
    async with serving(bank, store=store, auth=auth) as client:
        [asked] = (await get(client, "/interrupts"))["interrupts"]
        assert (asked["checkpoint_id"], asked["kind"]) == ("r", "unknown_outcome")
        assert await listed(client, kind="approval") == ([], None)
        assert not (await client.get("/interrupts", headers={"x-user": "bob"})).json()["interrupts"]
        await post(client, "/runs/r/resume", {"answers": {asked["id"]: {"result": "sent"}}})
        assert await listed(client) == ([], None)
    assert await store.items("unsettled", now=datetime.now(UTC)) == []


async def test_an_interrupt_tells_what_has_become_of_it():
    async def state(run):
        path = f"/runs/{run['checkpoint_id']}/interrupts/{run['interrupts'][0]['id']}"
        found = await get(client, path)
        return found["status"], found["answer"], found["actor"]

    async with serving(desk(), auth=lambda request: Staff("sam")) as client:
        one, two = [await post(client, "/runs", {"input": "Hi", "checkpoint_id": i}) for i in "ab"]
        assert await state(one) == ("open", None, None)
        answers = {one["interrupts"][0]["id"]: {"reason": "No."}}
        await post(client, "/runs/a/resume", {"answers": answers})
        assert await state(one) == ("answered", {"reason": "No."}, "sam")
        await post(client, "/runs/b/cancel", {})
        assert await state(two) == ("withdrawn", None, None)
        assert (await client.get("/runs/a/interrupts/none")).status_code == 404


async def test_an_interrupt_tells_that_it_has_timed_out():
    async def hurry(ctx: Context) -> None:
        await ctx.interrupt("Quick!", bool, timeout=60)

    store, now = MemoryStore(), datetime.now(UTC)
    runner = Runner(hurry, store=store, clock=lambda: now - timedelta(minutes=2))
    [asked] = (await runner.run(checkpoint_id="r")).interrupts
    with pytest.raises(TimeoutError):
        await Runner(hurry, store=store).resume("r")
    async with serving(hurry, store=store) as client:
        assert (await get(client, f"/runs/r/interrupts/{asked.id}"))["status"] == "timed_out"


class Stop(BaseModel):
    city: str

    @field_validator("city")
    @classmethod
    def is_served(cls, city):
        raise ValueError(f"Sorry: no. {city} is far; go by sea.")


class Trip(BaseModel):
    stops: list[Stop]
    home: Stop | int


async def test_a_refusal_names_each_wrong_part():
    async def plan(ctx: Context, trip: Trip | None) -> None:
        await ctx.interrupt("Where?", Trip)

    trip = {"stops": [{"city": "Oslo"}], "home": {"city": "Rome"}}
    async with serving(plan) as client:
        [asked] = (await post(client, "/runs", {"checkpoint_id": "r"}))["interrupts"]
        answer = await client.post("/runs/r/resume?wait=9", json={"answers": {asked["id"]: trip}})
        for reply in (answer, await client.post("/runs", json={"input": trip})):
            problems = reply.json()["error"]["problems"]
            assert [(problem["path"], problem["message"]) for problem in problems] == [
                (["stops", "0", "city"], "Sorry: no. Oslo is far; go by sea."),
                (["home", "Stop", "city"], "Sorry: no. Rome is far; go by sea."),
                (["home", "int"], "Input should be a valid integer"),
            ]
