"""Who owns a run, and how runs share the file."""

import asyncio
import os
import resource
import signal
import sqlite3
import time
from contextlib import closing

import anyio
import pytest

from adk.errors import RunConflictError
from adk.stores import Ending, SQLiteStore
from graphflow.errors import StoreError
from tests.stores.support import DONE, NOW, Child, add_run, eventually, new_run, status_of


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


async def own_and_fork(pipe, path):
    store = SQLiteStore(path)
    await store.create(new_run("a"), [])
    if (survivor := os.fork()) == 0:
        os.closerange(pipe.fileno(), pipe.fileno() + 1)
        time.sleep(60)
        os._exit(0)
    pipe.send(survivor)
    pipe.recv()


async def test_a_killed_owner_is_seen_at_once_though_its_child_lives(path):
    store = SQLiteStore(path)
    with Child(own_and_fork, path) as owner:
        survivor = owner.receive()
        try:
            assert await store.find(statuses=["crashed"]) == []
            owner.kill()
            assert await store.find(statuses=["running"]) == []
            (crashed,) = await store.find(statuses=["crashed"])
            assert (await store.claim("a"))[1] == crashed
        finally:
            os.kill(survivor, signal.SIGKILL)


async def own_and_lock(pipe, path):
    store = SQLiteStore(path)
    lease = await store.create(new_run("a"), [])
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        pipe.send("in the middle of a write")
        pipe.recv()
    await store.append(lease, 0, [b"woke"], DONE)
    pipe.send("done")


async def test_a_frozen_owner_keeps_its_run(path):
    store = SQLiteStore(path, timeout=0.05)
    with Child(own_and_lock, path) as owner:
        owner.receive()
        with owner.frozen():
            for method in (store.claim, store.delete):
                with pytest.raises(RunConflictError):
                    await method("a")
            with pytest.raises(StoreError, match="kept it locked"):
                await add_run(store, "b")
        owner.pipe.send("go on")
        owner.receive()
    await add_run(store, "b")
    assert await store.read("a") == [b"woke"]


async def test_a_dead_owners_run_has_no_time_to_wake_even_after_a_cancelled_claim(path):
    store = SQLiteStore(path)
    await add_run(store, "a", Ending(status="interrupted", at=NOW, wake_at=NOW))
    await store.claim("a")
    store.close()
    crashed = await store.info("a")
    assert (crashed.status, crashed.wake_at) == ("crashed", None)
    with anyio.move_on_after(0):
        await store.claim("a")
    assert await store.info("a") == crashed


async def test_two_stores_in_a_process_are_like_two_processes(path):
    first, second, passing = (SQLiteStore(path) for _ in range(3))
    old = await first.create(new_run("a"), [])
    await second.create(new_run("b"), [])
    with pytest.raises(RunConflictError):
        await passing.claim("a")
    passing.close()
    first.close()
    with Child(report_statuses, path) as other:
        assert other.receive() == ["running", "crashed"]
    await second.claim("a")
    with pytest.raises(RunConflictError, match="taken over"):
        await first.append(old, 0, [b"stale"])


async def report_statuses(pipe, path):
    pipe.send([run.status for run in await SQLiteStore(path).find()])


async def finish_runs(pipe, path):
    store = SQLiteStore(path, fsync=False)
    await store.find()
    pipe.send("starting")
    for number in range(400):
        await add_run(store, str(number), DONE)
    await add_run(store, "last")
    pipe.recv()


async def test_a_run_that_ends_well_is_never_seen_as_crashed(path):
    store, seen = SQLiteStore(path), set()
    with Child(finish_runs, path) as child, anyio.fail_after(60):
        child.receive()
        while "interrupted" not in seen:
            for run in await store.find(limit=1):
                seen |= {run.status, await status_of(store, run.checkpoint_id)}
    assert "crashed" not in seen


async def own_many(pipe, path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    store = SQLiteStore(path)
    await asyncio.gather(*(store.create(new_run(str(n)), []) for n in range(2000)))
    pipe.send("owned")
    pipe.recv()


async def test_runs_need_no_descriptors_or_files_of_their_own(path):
    with Child(own_many, path) as owner:
        owner.receive()
        store = SQLiteStore(path)
        assert len(await store.find(statuses=["running"], limit=5000)) == 2000
    assert len(await store.find(statuses=["crashed"], limit=5000)) == 2000
    assert len(list(path.parent.iterdir())) == 4


@pytest.fixture
def statements(monkeypatch):
    """All the SQL that is run, with its values filled in."""
    seen, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(seen.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    return seen


async def test_waiting_runs_share_a_synced_commit_and_leave_the_loop_free(path, statements):
    store = SQLiteStore(path)
    await store.find()
    assert {"PRAGMA synchronous = FULL", "PRAGMA journal_mode = WAL"} <= set(statements)
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        statements.clear()
        creates = asyncio.gather(*(store.create(new_run(str(n)), []) for n in range(100)))

        async def is_waiting():
            return "BEGIN IMMEDIATE" in statements

        await eventually(is_waiting)
    assert len(await creates) == 100
    assert statements.count("COMMIT") in (1, 2)


@pytest.mark.parametrize(
    ("filters", "index"),
    [
        ({"statuses": ["interrupted"], "wake_by": NOW}, "runs_by_wake"),
        ({"statuses": ["interrupted"], "wake_by": NOW, "target": "a"}, "runs_by_target_and_wake"),
        ({"statuses": ["completed"], "user": "ann", "labels": {"a": "b"}}, "runs_by_user"),
        ({"origin_id": "a"}, "runs_by_origin"),
        ({"origin_conversation_id": "c"}, "runs_by_origin_conversation"),
        ({"created_since": NOW, "created_before": NOW}, "runs_by_creation"),
        ({"statuses": ["crashed"], "target": "agent"}, "runs_by_status"),
        ({"target": "agent"}, "runs_by_target"),
        ({"statuses": ["completed"], "conversation_id": "c"}, "runs_by_conversation"),
    ],
)
async def test_polls_use_indexes(path, statements, filters, index):
    store = SQLiteStore(path)
    await store.find(**filters)
    queries = [sql for sql in statements if sql.startswith("SELECT") and "FROM runs" in sql]
    with closing(sqlite3.connect(path)) as database:
        plans = str([database.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall() for sql in queries])
    assert f"SEARCH runs USING INDEX {index}" in plans
    assert "SCAN runs" not in plans


@pytest.mark.parametrize(
    ("method", "filters"),
    [
        ("find", {"statuses": ["interrupted"], "target": "a", "wake_by": NOW, "order": "due"}),
        ("find", {"user": "ann"}),
        ("find", {"labels": {"tenant": "acme"}}),
        ("conversations", {"user": "ann", "target": "agent", "cursor": "5_5"}),
        ("conversations", {"updated_before": NOW}),
    ],
)
async def test_a_page_is_read_without_sorting_all_that_match(path, statements, method, filters):
    store = SQLiteStore(path)
    await getattr(store, method)(**filters)
    [query] = [sql for sql in statements if sql.startswith("SELECT") and "LIMIT" in sql]
    with closing(sqlite3.connect(path)) as database:
        plan = [step for *_, step in database.execute(f"EXPLAIN QUERY PLAN {query}")]
    assert plan[0].startswith("SEARCH"), plan
    assert not [step for step in plan if "TEMP B-TREE" in step]


async def test_a_new_turn_does_not_look_at_the_finished_ones(path, statements):
    await SQLiteStore(path).create(new_run("a", "talk"), [], exclusive=True)
    [query] = [sql for sql in statements if "SELECT checkpoint_id" in sql]
    with closing(sqlite3.connect(path)) as database:
        plan = str(database.execute(f"EXPLAIN QUERY PLAN {query}").fetchall())
    assert "USING INDEX unfinished_runs" in plan
