"""Limits that hold over the whole fleet."""

import asyncio
import time
from itertools import accumulate

import pytest

from tests.temporal import app
from tests.temporal.cluster import until

pytestmark = pytest.mark.services


async def test_a_limit_of_two_and_a_rate_hold_over_three_workers(cluster):
    await cluster.several(3, "crowd", "burst", options=["--concurrency", "2"])
    runner = cluster.runner(app.crowd)
    await asyncio.gather(*(runner.run(0.15) for _ in range(12)))
    lines = cluster.lines()
    assert len({line.pid for line in lines}) == 3
    assert max(accumulate(1 if line.words == ("in",) else -1 for line in lines)) == 2

    runner, began = cluster.runner(app.burst), time.time()
    await asyncio.gather(*(runner.run() for _ in range(6)))
    calls = cluster.lines("call")
    assert len(calls) == 24
    assert len({line.pid for line in calls}) > 1
    assert all(line.time >= began + index / 10 for index, line in enumerate(calls))


async def test_a_dead_workers_slots_are_freed(cluster):
    first, runner = await cluster.worker("crowd"), cluster.runner(app.crowd)
    stuck = asyncio.create_task(runner.run(600, checkpoint_id="stuck"))
    await until(lambda: len(cluster.lines("in")) == 2)
    first.kill()
    await runner.cancel("stuck")
    await cluster.worker("crowd")
    assert (await runner.run(0)).status == "completed"
    assert (await stuck).status == "cancelled"
