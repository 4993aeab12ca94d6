"""Workers that die, freeze and drain, and a database that restarts."""

import asyncio
import os
import random

import anyio
import pytest

from tests.services import shared_server
from tests.temporal import app
from tests.temporal.cluster import TAKEOVER, freeze, thaw, until

pytestmark = pytest.mark.services


async def held_by_one_of_two(cluster, options=()):
    both = await cluster.several(2, "held", options=options)
    running = asyncio.create_task(cluster.runner(app.held).run(checkpoint_id="a"))
    both.remove(first := await cluster.first("hold"))
    return first, *both, running


async def test_a_killed_workers_run_goes_on_in_another(cluster):
    first, second, running = await held_by_one_of_two(cluster)
    first.kill()
    cluster.let_go()
    assert (await running).output == second.pid
    assert len(cluster.lines("add")) == 1


async def test_a_frozen_worker_that_wakes_after_the_takeover_cannot_write(cluster):
    first, second, running = await held_by_one_of_two(cluster)
    freeze(first)
    await until(lambda: len(cluster.lines("hold")) == 2)
    freeze(second)
    cluster.let_go()
    thaw(first)
    await anyio.sleep(TAKEOVER / 4)  # Its chance to finish first.
    thaw(second)
    done = await running
    assert done.output == cluster.lines("hold")[-1].pid
    steps = await cluster.runner(app.held).history("a")
    assert [step.address for step in steps] == ["held/add", "held/hold", "held"]


async def test_sigterm_hands_runs_over_and_exits_cleanly(cluster):
    first, second, running = await held_by_one_of_two(cluster, ["--drain", "0.2s"])
    first.terminate()
    assert await anyio.to_thread.run_sync(first.wait) == 0
    cluster.let_go()
    assert (await running).output == second.pid
    assert len(cluster.lines("add")) == 1


async def test_text_streams_live_and_a_dead_workers_text_is_taken_back(cluster):
    first, shown = await cluster.worker("talker"), []
    async with cluster.runner(app.talker).stream("Count.") as run:
        async for event in run:
            if event.kind == "attempt_discarded":
                shown = [earlier for earlier in shown if earlier.attempt_id != event.attempt_id]
            elif event.kind == "text_delta":
                shown.append(event)
                if event.text == "two " and first.poll() is None:
                    first.kill()
                    first.wait()
                    cluster.let_go()
                    await cluster.worker("talker")
    assert [event.text for event in shown] == ["one ", "two ", "three"]


@pytest.mark.timeout(600)
async def test_every_run_finishes_through_kills_freezes_and_a_database_restart(cluster):
    runs, chance = int(os.getenv("GRAPHFLOW_FLEET_RUNS", "30")), random.Random(0)
    runner, options = cluster.runner(app.count), ["--concurrency", str(max(runs // 25, 2))]
    workers = await cluster.several(3, "count", options=options)
    tasks = [
        asyncio.create_task(runner.run(n, checkpoint_id=f"run-{n}", wait=True)) for n in range(runs)
    ]

    async def progress(share):
        await until(lambda: len(cluster.lines("add")) >= share * runs * 10, 300)

    await progress(0.1)
    workers.pop(chance.randrange(3)).kill()
    workers.append(await cluster.worker("count", options=options))
    await progress(0.3)
    freeze(frozen := workers[0])
    await anyio.sleep(2 * TAKEOVER)
    thaw(frozen)
    await progress(0.5)
    await anyio.to_thread.run_sync(shared_server().restart, "immediate")
    await progress(0.7)
    workers[1].kill()

    assert [(await task).output for task in tasks] == [n + 10 for n in range(runs)]
    committed = {
        (f"run-{n}", step.address): step.finished_at.timestamp()
        for n in range(runs)
        for step in await runner.history(f"run-{n}")
    }
    effects = cluster.lines("add")
    assert len(effects) > runs * 10, "no step was cut off, so this has shown nothing"
    # Only a frozen worker, which cannot know better, starts a step that another has committed.
    late = [line for line in effects if line.time > committed[line.words[1:]] + 0.002]
    assert [line for line in late if line.pid != frozen.pid] == []
    print(f"{len(effects) - runs * 10} steps were cut off and ran again; {len(late)} ran late")
