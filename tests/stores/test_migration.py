"""A store that the released code made is migrated in place, while that code may still use it."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from adk import Runner, SQLiteStore
from adk.stores.sql import migration
from tests.agents.support import texts
from tests.released import ROOT, start_released
from tests.runner.support import answer
from tests.stores.old_process import chat, released
from tests.stores.support import Child, run_sql

PHOTO = "x" * 20_000
TOO_OLD = "raised StoreError: Cannot use the"


class OldProcess:
    def __init__(self, process):
        self.process = process

    def attempt(self, method, *arguments, **options):
        print(json.dumps([method, arguments, options]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __call__(self, method, *arguments, **options):
        reply = self.attempt(method, *arguments, **options)
        assert not reply.startswith("raised"), reply
        return reply

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait() == 0


@pytest.fixture
def start_old(open_store):
    def start():
        # With one connection, it opens no further one, which would be refused.
        options = open_store.keywords | ({} if open_store.func is SQLiteStore else {"pool_size": 1})
        store = open_store.func.__name__, *open_store.args, json.dumps(options)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(start_released("tests.stores.old_process", *store, **pipes))
        stack.callback(process.kill)
        return OldProcess(process)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def old(start_old):
    """A process of the release, which has made the store and has had one turn in it."""
    process = start_old()
    process("run", "hello", checkpoint_id="first", conversation_id="talk")
    return process


def version_of(open_store):
    if open_store.func is SQLiteStore:
        return run_sql(open_store, "PRAGMA user_version")[0][0]
    return run_sql(open_store, "SELECT version FROM {schema}.graphflow_format")[0][0]


async def test_conversations_and_forks_are_derived_from_what_is_there(open_store, old):
    old("run_other", "again", checkpoint_id="second", conversation_id="talk")
    old("run", "ask", checkpoint_id="paused", conversation_id="no entries")
    old("run", "bye", checkpoint_id="pruned", conversation_id="no runs")
    old("fork", "pruned", "fork")
    old("fork", "fork", "fork of a fork")
    old("delete", "pruned")
    old("run", '{"type":"fork","from":"nobody"}', checkpoint_id="no fork")
    old.stop()
    assert version_of(open_store) == 1
    store, before = open_store(), datetime.now(UTC).replace(microsecond=0)
    found = {found.conversation_id: found for found in await store.conversations()}
    assert {id: (found[id].targets, found[id].length) for id in found} == {
        "talk": ({"chat", "other"}, 2),
        "no entries": ({"chat"}, 0),
        "no runs": (set(), 1),
    }
    runs = {run.checkpoint_id: run for run in await store.find()}
    assert found["talk"].created_at == runs["first"].created_at
    assert found["talk"].updated_at == runs["second"].updated_at
    assert found["no runs"].updated_at >= before
    origins = {id: (run.origin_id, run.origin_conversation_id) for id, run in runs.items()}
    assert {id: origin for id, origin in origins.items() if any(origin)} == {
        "fork": ("pruned", "no runs"),
        "fork of a fork": ("fork", "no runs"),
    }
    runner = Runner(chat, store=store)
    assert (await answer(runner, await runner.read("paused"), "Ann")).output == "Ann"
    await runner.run("more", conversation_id="talk")
    said = ["hello", "HELLO", "again", "again", "more", "MORE"]
    assert texts(await runner.messages("talk")) == said
    assert len(await store.conversation("talk", 2)) == 1
    assert version_of(open_store) == 2


async def test_a_damaged_fork_does_not_keep_the_store_shut(open_store, old):
    old("fork", "first", "fork")
    old.stop()
    run_sql(open_store, "UPDATE {schema}.records SET data = substr(data, 1, 30)")
    assert (await open_store().info("fork")).origin_id is None


async def test_the_released_code_refuses_the_migrated_store(open_store, old, start_old):
    old.stop()
    store = open_store()
    before = await store.find(), await store.read("first")
    late = start_old()
    for call in (("list_runs",), ("run", "hello"), ("delete", "first")):
        reply = late.attempt(*call)
        assert reply.startswith(TOO_OLD) and "format version 2" in reply
        assert "upgrade Graphflow" in reply
    assert (await store.find(), await store.read("first")) == before


async def test_an_old_process_finishes_its_runs_across_the_migration(open_store, old):
    old("begin", checkpoint_id="held", conversation_id="talk")
    old("run", "wait", checkpoint_id="waiting")
    runner = Runner(chat, store=(store := open_store()))
    assert await runner.status("held") == "running"
    assert version_of(open_store) == 2
    assert old("finish") == "'held'"
    await runner.send_event("waiting", "go", "news")
    assert "output='news'" in old("resume", "waiting")
    old("run", "late", checkpoint_id="late", conversation_id="begun late")
    found = await store.conversations()
    assert [(one.conversation_id, one.length) for one in found] == [("begun late", 1), ("talk", 2)]
    assert found[1].updated_at == (await store.info("held")).updated_at
    await runner.run("more", conversation_id="talk")
    said = ["hello", "HELLO", "hold", "held", "more", "MORE"]
    assert texts(await runner.messages("talk")) == said


async def test_an_old_process_cannot_harm_what_the_new_code_has_stored(open_store, old):
    old("run", "wait", checkpoint_id="taken over")
    runner = Runner(chat, store=(store := open_store()))
    await runner.run("wait", checkpoint_id="new")
    await runner.resume("taken over")
    for id in ("new", "taken over"):
        before = await store.info(id), await store.read(id)
        reply = old.attempt("resume", id)
        assert reply.startswith(TOO_OLD) and migration.TOO_OLD in reply
        assert (await store.info(id), await store.read(id)) == before
        await runner.send_event(id, "go", PHOTO)
        assert (await store.info(id)).wake_at is not None
        assert (await runner.resume(id)).output == PHOTO
    # It would show the photo as None, and its fork would not hold the photo.
    for call in (("history", "taken over"), ("fork", "taken over", "copy")):
        assert "has format 2" in old.attempt(*call)
    assert migration.TOO_OLD in old.attempt("delete_conversation", "talk")
    assert texts(await runner.messages("talk")) == ["hello", "HELLO"]
    old("delete", "new")
    assert (await runner.read("taken over")).output == PHOTO
    old("delete", "taken over")
    assert run_sql(open_store, "SELECT count(*) FROM {schema}.blobs") == [(0,)]


@pytest.mark.services
@pytest.mark.parametrize("open_store", ["postgres"], indirect=True)
async def test_a_run_whose_old_owner_cannot_reconnect_is_taken_up(open_store, old, postgres_server):
    old("begin", checkpoint_id="held", conversation_id="talk")
    runner = Runner(chat, store=(store := open_store()))
    await store.find()
    postgres_server.cut_connections()
    assert "format version 2" in old.attempt("finish")
    await store.database.expire_lease("held")
    assert await runner.status("held") == "crashed"
    released.set()
    assert (await runner.resume("held")).output == "held"
    assert texts(await runner.messages("talk")) == ["hello", "HELLO", "hold", "held"]


def test_a_check_before_the_deploy_leaves_format_1(open_store, old, start_old):
    old("run", "ask", checkpoint_id="paused", conversation_id="talk")
    old("run", "wait", checkpoint_id="waiting")
    variables = {"STORE": json.dumps([*map(str, open_store.args), open_store.keywords])}
    words = "check tests.stores.old_process:chat --json --store tests.stores.deployed:store"
    checked = subprocess.run(
        [sys.executable, "-m", "adk.cli", *words.split()],
        cwd=ROOT,
        env=os.environ | variables,
        capture_output=True,
    )
    assert (checked.returncode, checked.stderr) == (0, b"")
    assert json.loads(checked.stdout)["counts"] == {"fits": 2}
    assert version_of(open_store) == 1
    start_old()("run", "again")


async def open_when_told(pipe, open_store):
    pipe.send("ready")
    pipe.recv()
    pipe.send(
        [(found.conversation_id, found.length) for found in await open_store().conversations()]
    )


async def test_many_processes_open_it_at_once_while_an_old_one_writes(open_store, old):
    with ExitStack() as stack:
        children = [stack.enter_context(Child(open_when_told, open_store)) for _ in range(4)]
        for child in children:
            child.receive()
        for child in children:
            child.pipe.send("go")
        turns = 1
        while turns < 5 or not all(child.pipe.poll() for child in children):
            old("run", "again", conversation_id="talk")
            turns += 1
        for child in children:
            [(id, length)] = child.receive()
            assert id == "talk" and 1 <= length <= turns
    store = open_store()
    assert [found.length for found in await store.conversations()] == [turns]
    assert len(await store.conversation("talk")) == turns


async def die_while_migrating(pipe, open_store):
    """Both databases have made all the new tables by the time that they store the origins."""

    class Fatal(Sequence):
        def __len__(self):
            return 3

        def __getitem__(self, index):
            os._exit(9)

    migration.origins = lambda rows: [Fatal()]
    await open_store().find()


async def test_a_crash_in_the_middle_leaves_format_1(open_store, old, start_old):
    old.stop()
    with Child(die_while_migrating, open_store) as child:
        child.process.join(30)
        assert child.process.exitcode == 9
    assert version_of(open_store) == 1
    start_old()("run", "again", conversation_id="talk")
    assert [found.length for found in await open_store().conversations()] == [2]


@pytest.mark.services
@pytest.mark.parametrize("open_store", ["postgres"], indirect=True)
async def test_a_fleets_tables_go_on_working(open_store, old):
    from adk.temporal.fleet import Fleet

    old("run", "wait", checkpoint_id="child")
    fleet_id = old("add_child", "first", "child")
    fleet = Fleet(store := open_store(), {})
    assert repr(await fleet.tables.fleet_id()) == fleet_id
    assert await fleet.assignments.unfinished_children("first") == ["child"]
    await Runner(chat, store=store).send_event("child", "go", PHOTO)
    assert run_sql(open_store, "SELECT count(*) FROM {schema}.blobs") == [(1,)]
    await store.delete_conversation("talk")
    assert await store.find() == []
    assert run_sql(open_store, "SELECT count(*) FROM {schema}.blobs") == [(0,)]
