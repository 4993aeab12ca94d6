"""Runs against a server that fails three requests in ten. GRAPHFLOW_FLAKY_RUNS says how many."""

import os
import random
import re
from collections import Counter
from dataclasses import replace

import anyio
import pytest

from adk import ChatModelAgent, Runner, SQLiteStore
from graphflow.models import ModelOptions
from middleware import Failover, Retry
from tests.agents.support import texts
from tests.fake_endpoint import CUT, FakeEndpoint, Say, Stall, error
from tests.middleware.support import Screen, noting, wrapping
from tests.providers.support import MODELS, connect

RUNS = int(os.environ.get("GRAPHFLOW_FLAKY_RUNS", "24"))
FAULTS = ("429", "500", "cut", "stall")


def serve(request):
    """Two tool calls and an answer, unless the request says that its turn has come to fail."""
    sent = str(request.json)
    run, turn = re.search(r"run-\d+", sent)[0], sent.count("value of")
    reply = Say(f"Step {turn} of {run}. ", calls=[(f"c{turn}", "read", {"key": f"{run}/{turn}"})])
    reply = replace(reply, calls=[]) if turn == 2 else reply
    return {
        "429": error(429, headers={"Retry-After": "0"}),
        "500": error(500),
        "cut": replace(reply, fault=[CUT]),
        "stall": replace(reply, fault=[Stall()]),
    }.get(request.json["fault"], reply)


@pytest.mark.timeout(120 + RUNS)
async def test_every_run_completes_with_no_doubled_text_and_no_tool_run_twice(tmp_path):
    ledger, outcomes, asked, dice = [], Counter(), Counter(), {}

    async def roll(ctx, request, call):
        # Each run has its own dice, and only a request that will stall is on a short timeout,
        # so neither the order of the runs nor the machine's speed decides anything.
        die = dice.setdefault(ctx.checkpoint_id, random.Random(ctx.checkpoint_id))
        fault = die.choice(FAULTS) if die.random() < 0.3 else "none"
        outcomes[fault] += 1
        asked[request.model] += 1
        model = impatient[request.model] if fault == "stall" else request.model
        options = ModelOptions(extra={"fault": fault})
        return await call(replace(request, model=model, options=options))

    async def one(number):
        run, screen = f"run-{number}", Screen()
        said = [f"Step {turn} of {run}. " for turn in range(3)]
        async with slots:
            if number % 4:
                result = await screen.follow(runner.stream(run, checkpoint_id=run))
                assert screen.text == "".join(said)
            else:
                result = await runner.run(run, checkpoint_id=run)
        assert (result.status, result.output) == ("completed", said[-1])
        assert texts(result.messages, "assistant") == said

    with FakeEndpoint(default=serve) as server:
        impatient = {
            connect(api, server, api_key="k"): connect(api, server, api_key="k", timeout=0.2)
            for api in [*MODELS, "chat"]
        }
        first, *spares = impatient
        handlers = [Retry(max_retries=2, initial_delay=0.001), Failover.to(*spares), wrapping(roll)]
        agent = ChatModelAgent(model=first, tools=[noting(ledger)], handlers=handlers)
        runner, slots = Runner(agent, store=SQLiteStore(tmp_path / "runs.db")), anyio.Semaphore(20)
        async with anyio.create_task_group() as group:
            for number in range(RUNS):
                group.start_soon(one, number)

    print(f"{RUNS} runs: {dict(outcomes)}; requests to each model: {list(asked.values())}")
    assert sorted(ledger) == sorted(f"run-{n}/{turn}" for n in range(RUNS) for turn in range(2))
    assert outcomes["none"] == 3 * RUNS
    assert all(outcomes[fault] for fault in FAULTS)
    assert asked[spares[0]]
