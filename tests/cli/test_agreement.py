"""The Runner, the server and the command tell the same of one stored run."""

import runpy
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import datetime

import anyio
import pytest

from adk import Runner, SQLiteStore
from tests.server.support import get, serving

RUNS = {
    "a completed agent": ("agent", "hello", "completed", []),
    "two approvals": ("agent", "refund 5 7", "interrupted", ["approval", "approval"]),
    "a failure": ("agent", "fail", "failed", []),
    "an input": ("survey", None, "interrupted", ["input"]),
    "an event": ("payment", None, "interrupted", ["event"]),
    "a fallback": ("careful", "text", "completed", []),
    "steps side by side": ("duet", None, "completed", []),
}
STEP = ("address", "kind", "status", "actor")
INTERRUPT = ("id", "kind", "address", "answer_schema")


def of_objects(items, names):
    return [[getattr(item, name) for name in names] for item in items]


def of_json(items, names):
    return [[item[name] for name in names] for item in items]


@pytest.mark.parametrize(("name", "input", "status", "kinds"), RUNS.values(), ids=RUNS)
def test_result_interrupts_and_steps(graphflow, capsys, name, input, status, kinds):
    target = runpy.run_path("app.py")[name]
    capsys.readouterr()  # The module prints as it is imported.

    async def ask_the_runner_and_the_server():
        with closing(SQLiteStore("runs.db")) as store:
            runner = Runner(target, store=store)
            with suppress(ValueError):
                await runner.run(input, checkpoint_id="r")
            async with serving(target, store=store) as client:
                paths = "", "/steps", "/feedback"
                served = [await get(client, f"/runs/r{path}") for path in paths]
            return await runner.read("r"), await runner.history("r"), *served

    result, history, run, page, feedback = anyio.run(ask_the_runner_and_the_server)
    steps = page["steps"]
    assert graphflow("runs", "show", "r", "--json").json == run | {"steps": steps} | feedback
    resumed = graphflow("resume", f"app:{name}", "r", "--json").json
    assert resumed == run | {"updated_at": resumed["updated_at"]}

    assert (result.status, [interrupt.kind for interrupt in result.interrupts]) == (status, kinds)
    assert (run["status"], run["stop_reason"]) == (result.status, result.stop_reason)
    assert (run["output"], run["usage"]) == (result.output, asdict(result.usage))
    error = result.error
    assert run["error"] == (error and {"type_name": error.type_name, "message": error.message})
    assert of_json(run["interrupts"], INTERRUPT) == of_objects(result.interrupts, INTERRUPT)
    assert of_json(steps, STEP) == of_objects(history, STEP)
    assert [(step["output"], datetime.fromisoformat(step["started_at"])) for step in steps] == [
        (step.value, step.started_at) for step in history
    ]
