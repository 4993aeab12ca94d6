"""A store that fails: one clear error, and the run goes on afterwards."""

import resource
import signal
from dataclasses import replace

import anyio
import pytest

from adk import ChatModelAgent, MemoryStore, Runner, SQLiteStore, StoreError
from adk.stores import PostgresStore
from graphflow import Context
from graphflow.testing import FakeClock, ScriptedModel
from tests.durability.support import settled_status
from tests.runner.support import Ledger, answer, asking, echo, refunder
from tests.services import new_schema
from tests.stores.support import Child


async def test_an_unwritable_store_fails_before_any_work(tmp_path):
    ledger, path = Ledger(), tmp_path / "missing" / "runs.db"
    runner = Runner(asking(ledger), store=SQLiteStore(path))
    with pytest.raises(StoreError, match=f"{path}.*Create it"):
        await runner.run("kettle", checkpoint_id="a")
    assert ledger == []
    path.parent.mkdir()
    assert (await runner.run("kettle", checkpoint_id="a")).status == "interrupted"


def with_a_fault(ledger, fault):
    """A job whose second step brings the fault about, the first time, and has a large result."""

    async def second() -> str:
        if "second" not in ledger:
            fault()
        return await ledger.note("second") * 100_000

    async def job(ctx: Context) -> int:
        await ctx.step("first", ledger.note, "first")
        try:
            return len(await ctx.step("second", second))
        except Exception:
            return -1

    return job


async def fill_the_disk(pipe, path):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    ledger, room = Ledger(), resource.getrlimit(resource.RLIMIT_FSIZE)
    job = with_a_fault(
        ledger, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, room[1]))
    )
    runner = Runner(job, store=SQLiteStore(path))
    with pytest.raises(StoreError) as caught:
        await runner.run(checkpoint_id="a")
    resource.setrlimit(resource.RLIMIT_FSIZE, room)
    pipe.send((str(caught.value), (await runner.resume("a")).output, list(ledger)))


def test_a_full_disk(tmp_path):
    with Child(fill_the_disk, tmp_path / "runs.db") as child:
        message, *outcome = child.receive()
    assert "runs.db: the disk is full" in message
    assert outcome == [600_000, ["first", "second", "second"]]


@pytest.mark.services
async def test_a_lost_database(postgres_server):
    ledger = Ledger()
    job = with_a_fault(ledger, lambda: postgres_server.stop("immediate"))
    runner = Runner(job, store=PostgresStore(postgres_server.url, schema=new_schema(), lease=0.5))
    with pytest.raises(StoreError, match=f"port={postgres_server.port}") as caught:
        await runner.run(checkpoint_id="a")
    assert postgres_server.password not in str(caught.value)
    postgres_server.start()
    assert await settled_status(runner, "a") == "crashed"
    assert (await runner.resume("a")).output == 600_000
    assert ledger == ["first", "second", "second"]


@pytest.mark.services
async def test_a_connection_cut_between_commits_goes_unnoticed(postgres_server):
    job = with_a_fault(Ledger(), postgres_server.cut_connections)
    store = PostgresStore(postgres_server.url, schema=new_schema())
    assert (await Runner(job, store=store).run()).output == 600_000


class Flaky(MemoryStore):
    """Refuses the next write that holds some bytes."""

    refused = None

    async def append(self, lease, start, records, ending=None, blobs=None):
        if self.refused and self.refused in b"".join(records):
            self.refused = None
            raise StoreError("not now")
        await super().append(lease, start, records, ending, blobs)


async def test_a_tool_whose_start_could_not_be_stored_is_known_not_to_have_run():
    ledger, store = [], Flaky()
    runner = Runner(refunder(ledger), store=store)
    paused = await runner.run("go", checkpoint_id="a")
    store.refused = b":attempt"
    with pytest.raises(StoreError, match="not now"):
        await answer(runner, paused, True)
    assert ledger == []
    assert ((await runner.resume("a")).output, ledger) == ("paid 5", [5])


@pytest.fixture
def quick_worker(monkeypatch):
    monkeypatch.setattr("adk.runner.local_dispatcher.POLL_SECONDS", 0.001)


@pytest.mark.usefixtures("quick_worker")
@pytest.mark.parametrize("refused", [b"job/first", b"job/last", b'"completed"'])
async def test_a_workers_run_outlasts_a_refused_write_and_repeats_no_step(refused):
    async def job(ctx: Context) -> int:
        first = await ctx.step("first", ledger.note, "first" * 10_000)
        return len(first + await ctx.step("last", ledger.note, "last"))

    ledger, store = Ledger(), Flaky()
    store.refused = refused
    async with Runner(job, store=store).worker() as worker:
        assert (await (await worker.start()).result()).output == 50_004
    assert (store.refused, len(ledger)) == (None, 2)


@pytest.mark.usefixtures("quick_worker")
async def test_a_worker_takes_back_the_text_of_a_reply_that_the_store_lost():
    class Losing(Flaky):
        async def append(self, lease, start, records, ending=None, blobs=None):
            is_lost = ending is not None and ending.status == "crashed"
            await super().append(lease, start, [] if is_lost else records, ending, blobs)

    store, shown = Losing(), {}
    store.refused = b"one two"
    agent = ChatModelAgent(name="talker", model=ScriptedModel(["one two", "three four"]))
    async with Runner(agent, store=store).worker() as worker:
        async for event in (await worker.start("Count.")).events():
            if event.kind == "text_delta":
                shown[event.attempt_id] = shown.get(event.attempt_id, "") + event.text
            elif event.kind == "attempt_discarded":
                del shown[event.attempt_id]
    assert list(shown.values()) == ["three four"]


@pytest.mark.usefixtures("quick_worker")
async def test_a_worker_gives_up_on_a_result_that_the_store_always_refuses():
    class Refusing(MemoryStore):
        async def append(self, lease, start, records, ending=None, blobs=None):
            if b"too much" in b"".join(records):
                if ending:  # As our stores do when a last write fails.
                    await super().append(lease, start, [], replace(ending, status="crashed"))
                raise StoreError("never")
            await super().append(lease, start, records, ending, blobs)

    async def job() -> str:
        return "too much"

    runner = Runner(job, store=Refusing())
    async with runner.worker() as worker:
        with pytest.raises(StoreError, match="never"):
            await (await worker.start(checkpoint_id="a")).result()
    assert "the store may be refusing its result" in str((await runner.read("a")).error)


async def test_a_fault_of_some_other_store_fails_a_workers_run():
    async def job() -> None:
        calls.append("search")
        raise StoreError("the index is damaged")

    calls = []
    async with Runner(job).worker() as worker:
        with pytest.raises(StoreError, match="index"):
            await (await worker.start()).result()
    assert calls == ["search"]


async def test_an_inbox_that_cannot_be_read_is_no_outcome_of_the_wait():
    class Unreadable(MemoryStore):
        broken = True

        async def inbox(self, checkpoint_id, start=0):
            if self.broken:
                self.broken = False
                raise StoreError("not now")
            return await super().inbox(checkpoint_id, start)

    async def job(ctx: Context) -> str:
        try:
            return await ctx.wait_for_event("paid", str)
        except Exception:
            return "caught"

    runner = Runner(job, store=Unreadable())
    with pytest.raises(StoreError, match="not now"):
        await runner.run(checkpoint_id="a")
    await runner.send_event("a", "paid", "in full")
    assert (await runner.resume("a")).output == "in full"


async def test_a_worker_backs_off_from_a_run_that_it_cannot_read(caplog):
    class Damaged(MemoryStore):
        async def read(self, checkpoint_id):
            return [b"damaged"]

    async def nap(ctx: Context) -> None:
        await ctx.sleep(0.001)
        await ctx.step("never", echo, "")

    clock = FakeClock()
    runner = Runner(nap, store=Damaged(), clock=clock)
    await runner.run(checkpoint_id="a")
    clock.advance(1)
    async with runner.worker():
        while len(caplog.records) < 3:
            await anyio.sleep(0.01)
    _, second, third = (record.created for record in caplog.records[:3])
    assert third - second >= 0.19
