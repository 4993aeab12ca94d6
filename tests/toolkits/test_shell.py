import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from adk import Completed, Reject
from adk.toolkits import Shell
from graphflow import DefinitionError
from tests.agents.support import only
from tests.toolkits.support import call, results, runner_for, use

CHILDREN = "exec 3>alive; trap '' TERM; sleep 600 & echo started >&3"
"""The shell and its child hold the pipe `alive` open for as long as either lives."""


def execute(command):
    return call("execute", command=command)


@asynccontextmanager
async def children_end(folder):
    """Yields a function that waits for CHILDREN to start. On leaving, waits for them to end."""
    os.mkfifo(folder / "alive")
    reader = os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK)

    async def receive():
        await anyio.wait_readable(reader)
        return os.read(reader, 100)

    async def started():
        assert await receive() == b"started\n"

    try:
        with anyio.fail_after(60):
            yield started
            assert await receive() == b""
    finally:
        os.close(reader)


async def test_output_and_exit_codes_are_results(tmp_path):
    commands = ["pwd -P", "echo 茶; echo err >&2; exit 3", "cat", r"printf '\377\0'", "-x"]
    said = await use(Shell(tmp_path, approval=False), [execute(command) for command in commands])
    assert said[:4] == [
        f"{tmp_path.resolve()}\n(exit code 0)",
        "茶\nerr\n(exit code 3)",
        "(exit code 0)",
        "\ufffd\0\n(exit code 0)",
    ]
    assert said[4].endswith("(exit code 127)")


async def test_nothing_runs_before_it_is_approved(tmp_path):
    runner = runner_for(Shell(tmp_path), [execute("touch yes"), execute("touch no")])
    yes, no = (await runner.run("go", checkpoint_id="r")).interrupts
    assert yes.info.arguments == {"command": "touch yes"} and not any(tmp_path.iterdir())
    await runner.resume("r", {yes.id: True, no.id: Reject("Not that.")})
    assert [entry.name for entry in tmp_path.iterdir()] == ["yes"]


async def test_the_environment_is_only_what_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "classified")
    (said,) = await use(Shell(tmp_path, approval=False, env={"TEA": "green"}), execute("env"))
    assert "TEA=green" in said and "PATH=" in said and "classified" not in said


async def test_long_output_keeps_its_start_and_its_end(tmp_path):
    command = execute("printf start; head -c 3000000 /dev/zero; printf 绿茶，好喝")
    said = await use(Shell(tmp_path, approval=False, max_chars=10), command)
    assert said == ["start\n(3000000 characters left out)\n绿茶，好喝\n(exit code 0)"]


async def test_a_timeout_is_a_result(tmp_path):
    said = await use(Shell(tmp_path, approval=False, timeout=0.05), execute("sleep 600; echo late"))
    assert said == ["(stopped after 0.05 s, before it had finished)"]


async def test_background_jobs_end_with_the_command(tmp_path):
    async with children_end(tmp_path) as started:
        assert await use(Shell(tmp_path, approval=False), execute(CHILDREN)) == ["(exit code 0)"]
        await started()


async def test_a_cancel_ends_the_group_and_the_command_is_not_repeated(tmp_path):
    runner = runner_for(Shell(tmp_path, approval=False), execute(f"{CHILDREN}; wait"))
    async with children_end(tmp_path) as started, runner.worker() as worker:
        handle = await worker.start("go", checkpoint_id="r")
        await started()
        await handle.cancel()
        assert (await handle.result()).status == "cancelled"
    pause = only(await runner.resume("r"))
    assert pause.kind == "unknown_outcome"
    assert results(await runner.resume("r", {pause.id: Completed("seen to")})) == ["seen to"]


async def test_the_group_ends_when_our_process_is_killed(tmp_path):
    script = (
        "import sys, anyio; from adk.toolkits import Shell; from tests.toolkits.support import *\n"
        "anyio.run(use, Shell(sys.argv[1], approval=False), call('execute', command=sys.argv[2]))"
    )
    async with children_end(tmp_path) as started:
        command = [sys.executable, "-c", script, tmp_path, f"{CHILDREN}; wait"]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as process:
            try:
                await started()
            finally:
                process.kill()


@pytest.mark.parametrize(
    "options", [{"timeout": 0}, {"timeout": None}, {"timeout": "5"}, {"max_chars": 0}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(DefinitionError, match=f"{next(iter(options))}="):
        Shell(tmp_path, **options)
