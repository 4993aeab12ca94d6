"""Both SQL stores, between real processes."""

import os
import random
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

import anyio
import pytest

from adk.errors import CheckpointExistsError, RunConflictError
from adk.stores import PostgresStore
from tests.stores.support import DONE, Child, add_run, eventually, new_run, processes, status_of


async def race(pipe, open_store, barrier, number):
    store = open_store()
    moves = (
        partial(store.create, new_run("new"), [b"%d" % number]),
        partial(store.claim, "paused"),
        partial(store.create, new_run(f"turn {number}", "talk"), [], exclusive=True),
    )
    for move in moves:
        barrier.wait()
        try:
            await move()
            pipe.send("won")
        except (CheckpointExistsError, RunConflictError):
            pipe.send("lost")
    pipe.recv()


async def test_one_of_eight_processes_wins_each_race(open_store):
    barrier = processes.Barrier(9, timeout=30)
    with ExitStack() as stack:
        racers = [stack.enter_context(Child(race, open_store, barrier, n)) for n in range(8)]

        def winner():
            barrier.wait()
            outcomes = [racer.receive() for racer in racers]
            assert outcomes.count("won") == 1
            return outcomes.index("won")

        first = winner()  # they also raced to make the database
        store = open_store()
        assert await store.read("new") == [b"%d" % first]
        await add_run(store, "paused")
        winner()
        turn = winner()
        assert [run.checkpoint_id for run in await store.find(conversation_id="talk")] == [
            f"turn {turn}"
        ]


def record(position):
    return random.Random(position).randbytes(position % 7 * 500)


async def write_on(pipe, open_store):
    store = open_store()
    lease, _ = await store.claim("a")
    position = len(await store.read("a"))
    while True:
        await store.append(lease, position, [record(position), record(position + 1)])
        position += 2
        pipe.send(position)


def last_word(child):
    word = 0
    with pytest.raises(EOFError):
        while True:
            word = child.receive()
    return word


async def test_a_kill_loses_no_commit_and_tears_none(open_store):
    if open_store.func is PostgresStore:
        open_store = partial(open_store, lease=0.2)
    store = open_store()
    await add_run(store, "a", records=[])
    moments = random.Random(1)

    async def has_crashed():
        return await status_of(store, "a") == "crashed"

    for _ in range(6):
        with Child(write_on, open_store) as writer:
            acknowledged = writer.receive()
            await anyio.sleep(moments.uniform(0, 0.02))
            writer.kill()
            acknowledged = max(acknowledged, last_word(writer))
        await eventually(has_crashed)
        journal = await store.read("a")
        assert len(journal) in (acknowledged, acknowledged + 2)
        assert journal == [record(position) for position in range(len(journal))]


async def test_a_process_that_never_closes_its_store_ends_quietly(open_store):
    program = f"""
import asyncio, gc
from {open_store.func.__module__} import {open_store.func.__name__} as Store
from tests.stores.support import add_run
make = lambda: Store({os.fspath(open_store.args[0])!r}, **{open_store.keywords!r})
asyncio.run(add_run(make(), "collected"))
gc.collect()
kept = make()
asyncio.run(add_run(kept, "first loop"))
asyncio.run(add_run(kept, "second loop"))
"""
    done = subprocess.run(
        [sys.executable, "-W", "error", "-"],
        input=program,
        capture_output=True,
        text=True,
        timeout=60,
        cwd=os.path.commonpath([__file__, sys.modules["adk"].__file__]),
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(await open_store().find()) == 3


async def fork_with_a_used_store(pipe, open_store):
    store = open_store()
    lease = await store.create(new_run("parent"), [])
    started, closed = os.pipe(), os.pipe()

    def child():
        anyio.run(add_run, store, "before")
        seen = anyio.run(status_of, store, "parent")
        os.write(started[1], b".")
        os.read(closed[0], 1)
        anyio.run(add_run, store, "after")
        pipe.send(seen)

    def fork():
        if os.fork() == 0:
            try:
                child()
            finally:
                os._exit(0)

    await anyio.to_thread.run_sync(fork)
    os.read(started[0], 1)
    await store.append(lease, 0, [], DONE)
    store.close()
    os.write(closed[1], b".")
    os.wait()


async def test_a_forked_child_can_use_its_parents_store(open_store):
    with Child(fork_with_a_used_store, open_store) as parent:
        assert parent.receive() == "running"
    assert [run.checkpoint_id for run in await open_store().find()] == ["after", "before", "parent"]
