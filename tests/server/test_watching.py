"""What it costs the server to show a run, counted in records and bytes."""

import gc
import os
import tracemalloc
from collections import Counter
from contextlib import closing, suppress
from functools import partial

import anyio
import pytest

from adk import ChatModelAgent, MemoryStore, Runner, SQLiteStore
from adk.runner import event_log
from adk.server.service import snapshots
from adk.wire.steps import StoredSteps
from graphflow import Context, Message
from graphflow.journal import log
from graphflow.models import ChatModel
from graphflow.testing import FakeClock
from tests.server.support import answer, echo, events_of, get, post, serving

MB = 1_000_000


async def one() -> int:
    return 1


async def fail() -> int:
    raise OSError


@pytest.mark.parametrize("length", [100, 1000])
async def test_a_poll_reads_and_sends_only_the_steps_that_are_new(length, monkeypatch):
    work, reached, gates = Counter(), [anyio.Event(), anyio.Event()], [anyio.Event(), anyio.Event()]

    def counted(name, fn):
        return lambda *args, **options: work.update([name]) or fn(*args, **options)

    class Counting(MemoryStore):
        async def read(self, checkpoint_id, start=0):
            work["fetched"] += len(records := await super().read(checkpoint_id, start))
            return records

    async def long(ctx: Context) -> None:
        with suppress(OSError):
            await ctx.call(fail)
        for count, arrived, gate in zip((length, 5), reached, gates, strict=True):
            for _ in range(count):
                await ctx.call(one)
            arrived.set()
            await gate.wait()

    async def poll(after):
        await get(client, "/runs/r")
        nodes = (await get(client, "/runs/r/nodes"))["nodes"]
        return await get(client, "/runs/r/steps", after=after, limit=1000), nodes

    async with serving(long, store=Counting()) as client:
        await client.post("/runs", json={"checkpoint_id": "r"})
        await reached[0].wait()
        page = await get(client, "/runs/r/steps", offset=length)
        await get(client, "/runs/r/nodes")
        gates[0].set()
        await reached[1].wait()
        monkeypatch.setattr(log, "decode", counted("decoded", log.decode))
        monkeypatch.setattr(StoredSteps, "step", counted("made", StoredSteps.step))
        work.clear()
        page, nodes = await poll(page["next_after"])
    new = [f"long/one#{length + number}" for number in range(1, 6)]
    assert [step["address"] for step in page["steps"]] == new
    assert [node["count"] for node in nodes] == [1, length + 5, 1]
    # Each request also fetches the last record that it knows, to see that the run is the same.
    assert work == {"fetched": 5 + 3, "decoded": 5, "made": 5}


async def test_a_run_that_takes_the_id_of_a_deleted_one_is_read_anew():
    runner = Runner(echo, store=MemoryStore())
    async with serving(echo, store=runner.store) as client:
        for text in ("old", "new"):
            await runner.run(text, checkpoint_id="r")
            assert (await get(client, "/runs/r/steps"))["steps"][0]["output"] == text
            await runner.delete("r")


async def test_only_the_events_of_the_given_kinds_are_sent():
    async with serving(echo) as client:
        await post(client, "/runs", {"checkpoint_id": "r"})
        events = await events_of(client, "r", params={"kind": "step_finished"})
    assert [event["kind"] for event in events] == ["step_finished", "end"]


@pytest.fixture
def held(monkeypatch):
    """Gives the bytes that have been allocated and are still held. The limits are 2 MB here."""
    monkeypatch.setattr(event_log, "MAX_EVENT_BYTES", 2 * MB)
    monkeypatch.setattr(snapshots, "MAX_SNAPSHOT_BYTES", 2 * MB)

    def measure():
        if not tracemalloc.is_tracing():
            tracemalloc.start()
        gc.collect(1)
        return tracemalloc.get_traced_memory()[0]

    yield measure
    tracemalloc.stop()


@pytest.fixture
def store(tmp_path):
    with closing(SQLiteStore(tmp_path / "runs.db", fsync=False)) as store:
        yield store


async def large() -> dict[str, list[str]]:
    return {"pages": [os.urandom(MB // 4).hex()]}


async def test_what_is_kept_of_stopped_runs_is_limited_in_bytes(held, store):
    async with serving(large, store=store) as client:
        await post(client, "/runs")
        before = held()
        for number in range(20):
            await post(client, "/runs", {"checkpoint_id": str(number)})
        assert held() - before < 6 * MB  # Their outputs take 10 MB, in events and in snapshots.
        assert "step_finished" in [event["kind"] for event in await events_of(client, "19")]


async def test_failed_runs_do_not_keep_their_variables(held, store, caplog):
    async def fail() -> None:
        pages = await large()
        raise ValueError(len(pages))

    caplog.set_level("CRITICAL", "graphflow")  # A captured record would hold its traceback.
    async with serving(fail, store=store) as client:
        await post(client, "/runs")
        before = held()
        for _ in range(20):
            assert (await post(client, "/runs"))["error"]["type_name"] == "ValueError"
        assert held() - before < 6 * MB  # Their variables take 10 MB.


async def test_a_run_is_shown_as_it_stands_though_the_clock_stands_still():
    async def twice(ctx: Context) -> int:
        return await ctx.interrupt("First?", int) + await ctx.interrupt("Second?", int)

    async with serving(twice, runner=partial(Runner, clock=FakeClock())) as client:
        run = await answer(client, await post(client, "/runs"), 1)
        assert run["interrupts"][0]["info"] == "Second?"


async def test_the_events_of_one_run_are_limited_in_bytes(held):
    async def emit(ctx: Context) -> int:
        before = held()
        for _ in range(24):
            await ctx.emit(await large())
        return held() - before

    async with Runner(emit).worker() as worker:
        assert (await (await worker.start()).result()).output < 6 * MB


async def test_finished_turns_do_not_each_keep_a_copy_of_their_conversation(held, store):
    class Plain(ChatModel):
        """Unlike ScriptedModel, it keeps no requests."""

        async def generate(self, request):
            return Message.assistant("ok")

    async with serving(ChatModelAgent(name="a", model=Plain()), store=store) as client:
        await post(client, "/runs", {"input": os.urandom(MB // 2).hex(), "conversation_id": "c"})
        before = held()
        for _ in range(6):
            await post(client, "/runs", {"input": "And?", "conversation_id": "c"})
        assert held() - before < 2 * MB
