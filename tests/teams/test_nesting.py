import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from adk import ApprovalRequest, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import tool
from tests.agents.support import only
from tests.teams.patterns import PATTERNS, Models, worker

# Each pattern goes around itself and three others, and inside as many.
PAIRS = [(outer, PATTERNS[at - by]) for at, outer in enumerate(PATTERNS) for by in (0, 1, 5, 10)]


@pytest.mark.parametrize(("outer", "inner"), PAIRS)
async def test_an_approval_a_crash_and_a_cancel_two_deep(outer, inner):
    effects, models = [], Models()

    @tool(approval=True)
    async def pay() -> str:
        effects.append("pay")
        return "paid"

    @tool
    async def pack() -> str:
        effects.append("pack")
        return "packed"

    @tool
    async def ship() -> str:
        effects.append("ship")
        if effects.count("ship") == 1:
            await runner.cancel("job")
            await anyio.sleep_forever()
        return "shipped"

    team = outer("outer", inner("inner", worker(models, pay, pack, ship), models), models)
    runner = Runner(team, store=CrashingStore(before="pack"))

    pause = only(await runner.run("go", checkpoint_id="job"))
    assert (pause.info, effects) == (ApprovalRequest("pay", {}), [])
    assert {"outer", "inner", "worker"} <= set(pause.address.split("/"))
    with pytest.raises(SimulatedCrash):
        await runner.resume("job", {pause.id: True})
    assert (await runner.resume("job")).status == "cancelled"
    result = await runner.resume("job")

    assert "did paid packed shipped" in str(result.output)
    assert effects == ["pay", "pack", "pack", "ship", "ship"]  # Only what was cut off ran again.
    assert set(models.asked.values()) == {1}
    assert result.usage.input_tokens == len(models.asked)
    await runner.check("job")


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_crash_at_any_write_changes_nothing(pattern):
    team = pattern("team", worker(Models()), Models())
    expected = await Runner(team).run("go")
    for write in range(1, 100):
        runner = Runner(team, store=CrashingStore(after=write))
        try:
            await runner.run("go", checkpoint_id="job")
            break
        except SimulatedCrash:
            result = await runner.resume("job")
        assert (result.output, result.usage) == (expected.output, expected.usage)
        assert [message.text for message in result.messages] == [
            message.text for message in expected.messages
        ]
        await runner.check("job", rerun=True)
    assert write > 2


@pytest.mark.parametrize("when", ["after_model", "after_tools"])
@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_cancel_at_a_safe_point_cuts_nothing_off(pattern, when):
    effects, models = [], Models()

    @tool
    async def first() -> str:
        await runner.cancel("job", when=when)
        effects.append("first")
        return "one"

    @tool
    async def second() -> str:
        effects.append("second")
        return "two"

    runner = Runner(pattern("team", worker(models, first, second), models))
    assert ((await runner.run("go", checkpoint_id="job")).status, effects) == (
        "cancelled",
        ["first"],
    )
    assert "did one two" in str((await runner.resume("job")).output)
    assert (effects, set(models.asked.values())) == (["first", "second"], {1})


def test_a_killed_process_inside_all_the_patterns_at_once(tmp_path):
    def process():
        command = [sys.executable, "-W", "error", "-m", "tests.teams.killed", tmp_path]
        return subprocess.run(
            command, cwd=Path(__file__).parents[2], capture_output=True, text=True
        )

    assert process().returncode == -signal.SIGKILL
    done = process()
    assert (done.stderr, "did survived" in done.stdout) == ("", True)
    asked = (tmp_path / "asked").read_text().split()
    assert len(asked) == len(set(asked)) > len(PATTERNS)
