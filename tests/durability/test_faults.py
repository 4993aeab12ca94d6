"""A store that fails: one clear error, and the run goes on afterwards."""

import resource
import signal

import anyio
import pytest

from adk import MemoryStore, Runner, SQLiteStore, StoreError
from adk.stores import PostgresStore
from graphflow import Context
from graphflow.testing import FakeClock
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
