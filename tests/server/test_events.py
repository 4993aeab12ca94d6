from contextlib import aclosing

import anyio
import pytest
from pydantic import BaseModel, model_serializer

from adk import MemoryStore, Runner
from graphflow import Context
from tests.server.support import (
    answer,
    ask,
    client_of,
    desk,
    emitted,
    events_in,
    events_of,
    gated,
    get,
    listening,
    post,
    serving,
)


async def test_a_stream_ends_at_a_pause_and_goes_on_from_there():
    async with serving(desk()) as client:
        await client.post("/runs", json={"input": "Refund", "checkpoint_id": "r"})
        *before, paused = await events_of(client, "r")
        assert (before[-1]["kind"], paused["kind"]) == ("interrupted", "end")
        await answer(client, paused["run"], True)
        *after, end = await events_of(client, "r", params={"after": before[-1]["seq"]})
        assert await events_of(client, "r") == [*before, *after, end]
        # A browser reconnects to the same URL, so its header counts for more.
        last = {"Last-Event-ID": str(after[-2]["seq"])}
        assert await events_of(client, "r", params={"after": 1}, headers=last) == [after[-1], end]
        assert (
            await client.get("/runs/r/events", headers={"Last-Event-ID": "x"})
        ).status_code == 422
    text = "".join(event["text"] for event in after if event["kind"] == "text_delta")
    assert text == end["run"]["output"] == "Result: 900 cents sent"


@pytest.mark.parametrize("reads_before", range(6))
async def test_a_resume_just_as_a_stream_ends_costs_it_no_events(reads_before):
    class Meddling(MemoryStore):
        countdown = -1

        async def info(self, checkpoint_id):
            self.countdown -= 1
            if self.countdown == 0:
                await answer(client, run, 7)
            return await super().info(checkpoint_id)

    store = Meddling()
    async with serving(ask, store=store) as client:
        run = await post(client, "/runs", {"input": "?", "checkpoint_id": "r"})
        store.countdown = reads_before + 1
        *events, end = await events_of(client, "r")
        was_resumed, store.countdown = store.countdown <= 0, -1
        assert [*events, end] == await events_of(client, "r")
    assert end["run"]["status"] == ("completed" if was_resumed else "interrupted")


async def test_200_clients_drop_their_connections_and_lose_or_double_nothing():
    """Half have a run each, and half share one. All are connected before any run goes on."""
    gate, connected, seen = anyio.Event(), [], {}

    async def listen(number):
        async with client_of(first.base_url) as client:
            await follow(client, number)

    async def follow(client, number):
        id = "shared" if number % 2 else f"own-{number}"
        await client.post("/runs", json={"input": 10, "checkpoint_id": id})
        events = seen[number] = []
        async with (
            client.stream("GET", f"/runs/{id}/events") as response,
            aclosing(events_in(response)) as stream,
        ):
            async for event in stream:
                events.append(event)
                if len(events) == 1:
                    connected.append(number)
                    if len(connected) == 200:
                        gate.set()
                if len(events) == 12 + number % 9:
                    break
        events += await events_of(client, id, headers={"Last-Event-ID": str(events[-1]["seq"])})

    async with listening(gated, deps=gate) as first, anyio.create_task_group() as group:
        for number in range(200):
            group.start_soon(listen, number)
    assert len(seen) == 200
    for *events, end in seen.values():
        assert [event["seq"] for event in events] == list(range(1, 23))
        assert emitted(events) == list(range(20)) and end["run"]["output"] == "through"


async def test_events_outlast_many_later_runs():
    gate = anyio.Event()
    gate.set()
    async with serving(gated, deps=gate) as client:
        for number in range(120):
            await client.post("/runs", json={"input": 1, "checkpoint_id": str(number)})
        assert emitted(await events_of(client, "0")) == [0, 1]


async def test_a_client_that_leaves_frees_its_place_and_the_run_goes_on():
    async def until_a_stream_gets(status):
        while (await client.get("/runs/r?wait=0.001")).status_code != status:
            await anyio.sleep(0.01)

    gate = anyio.Event()
    async with listening(gated, deps=gate, max_streams=1) as client:
        await client.post("/runs", json={"input": 1, "checkpoint_id": "r"})
        for path in ("/runs/r/events", "/runs/r?wait=300"):
            async with anyio.create_task_group() as group:

                async def stay(path=path):
                    while (await client.get(path)).status_code == 429:
                        pass

                group.start_soon(stay)
                await until_a_stream_gets(429)
                group.cancel_scope.cancel()
            await until_a_stream_gets(200)
        gate.set()
        assert (await get(client, "/runs/r", wait=60))["output"] == "through"


async def test_text_cannot_break_out_of_its_event():
    texts = ["a\n\nid: 99\ndata: {}\r\n\r\n", "b\u2028c\x85d", "half \ud83d"]

    class Odd(BaseModel):
        @model_serializer
        def fail(self):
            raise KeyError

    async def talk(ctx: Context) -> None:
        for value in [*texts, Odd()]:
            await ctx.emit(value)

    async with serving(talk) as client:
        await post(client, "/runs", {"checkpoint_id": "r"})
        events = await events_of(client, "r")
        lines = (await client.get("/runs/r/events")).text.splitlines()
    assert emitted(events) == [*texts, "<Odd>"]
    assert all(line.startswith(("id: ", "data: {")) for line in lines if line)


@pytest.mark.parametrize("status", ["completed", "interrupted", "failed", "cancelled"])
async def test_the_end_has_the_run_as_it_is_read_by_its_id(status):
    async def job(ctx: Context, ending: str) -> tuple[bytes, set[int]]:
        if ending == "failed":
            raise LookupError("No such order.")
        if ending != "completed":
            await ctx.interrupt({"order": 7}, int)
        return b"sent", {1}

    async with serving(job) as client:
        await post(client, "/runs", {"input": status, "checkpoint_id": "r"})
        if status == "cancelled":
            await client.post("/runs/r/cancel", json={})
        end = (await events_of(client, "r"))[-1]
        assert (end["run"], end["error"]) == (await get(client, "/runs/r"), None)
    assert end["run"]["status"] == status


async def test_a_run_of_another_process_has_only_its_end():
    store = MemoryStore()
    await Runner(ask, store=store).run("?", checkpoint_id="r")
    async with serving(ask, store=store) as client:
        [end] = await events_of(client, "r")
    assert (end["kind"], end["run"]["status"], end["error"]) == ("end", "interrupted", None)


async def test_the_end_tells_of_a_run_that_no_longer_fits_the_code():
    async def old(ctx: Context) -> int:
        return await ctx.step("one", lambda: "text") and await ctx.interrupt("?", int)

    async def number() -> int:
        return 1

    async def new(ctx: Context) -> int:
        return await ctx.step("one", number) + await ctx.interrupt("?", int)

    new.__name__ = old.__name__
    store = MemoryStore()
    [interrupt] = (await Runner(old, store=store).run(checkpoint_id="r")).interrupts
    async with serving(new, store=store) as client:
        await post(client, "/runs/r/resume", {"answers": {interrupt.id: 1}}, status=[409])
        end = (await events_of(client, "r"))[-1]
    assert (end["run"]["status"], end["error"]["type_name"]) == (
        "interrupted",
        "CheckpointMismatchError",
    )
