"""The released code is killed with workflows in flight, and today's workers finish their runs."""

import json
import subprocess
from pathlib import Path

import anyio
import pytest
from temporalio.client import Client

from tests.durability.test_upgrade import outcome, run_unbroken
from tests.released import released_folder, start_released
from tests.services import shared_server
from tests.temporal import cluster as clusters
from tests.temporal.cluster import TAKEOVER
from tests.temporal.in_flight import RUNS, Fleet

pytestmark = pytest.mark.services


async def kill_released_fleet(cluster):
    """Return the effects that its runs have had."""
    arguments = shared_server().url, cluster.schema, cluster.address, TAKEOVER
    with start_released("tests.temporal.in_flight", *arguments, stdout=subprocess.PIPE) as process:
        try:
            report = json.loads(await anyio.to_thread.run_sync(process.stdout.readline))
        finally:
            process.kill()
    assert Path(report["code"]).is_relative_to(released_folder().resolve())
    return report["effects"]


async def open_workflows(cluster):
    client = await Client.connect(cluster.address)
    running = client.list_workflows("ExecutionStatus = 'Running'")
    return {workflow.id.rpartition("/")[2] async for workflow in running}


async def finish(runner, id):
    result = await clusters.outcome(runner, id)
    while result.needs_an_answer:
        result = await runner.resume(id, {result.interrupts[-1].id: True})
    return result


@pytest.mark.timeout(300)
async def test_runs_that_the_release_left_in_flight_finish(cluster):
    before = await kill_released_fleet(cluster)
    assert await open_workflows(cluster) >= {"working", "listening", "answered", "queued"}

    fleet = Fleet(cluster.store, address=cluster.address, takeover=TAKEOVER)
    async with fleet.workers(*RUNS):
        await fleet.runners["listening"].send_event("listening", "go", 5)
        results = {id: await finish(runner, id) for id, runner in fleet.runners.items()}

    # The step that the kill cut off ran again under its old key, and no other did.
    assert (results["working"].output, fleet.effects["working"]) == (20, before["working"][1:])
    assert results["sleeping"].output == 3
    assert [address for address, _ in fleet.effects["sleeping"]] == ["sleeping/add#2"]
    assert (results["listening"].output, fleet.effects["listening"]) == (7, [])
    programs = {
        "asking": "approvals",
        "placed": "supervisor",
        "answered": "graph loop",
        "queued": "loop",
    }
    for id, name in programs.items():
        expected, _, effects = await run_unbroken(name)
        assert outcome(results[id]) == outcome(expected), id
        assert len(before[id] + fleet.effects[id]) == len(effects), id
