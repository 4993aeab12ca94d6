"""Running a command so that neither it nor its children outlive the call."""

import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT
from typing import Any

import anyio
from anyio.abc import Process

# The launcher tells the watchdog its group, through a pipe that we then hold open. If we are
# killed, the pipe closes and the watchdog ends that group.
_LAUNCHER = ("/bin/sh", "-c", 'echo $$ >&0 && exec "$0" -c -- "$1" </dev/null')
_WATCHDOG = ("/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }')
_DRAIN_SECONDS = 2


async def run_command(
    command: str,
    *,
    folder: Path,
    env: Mapping[str, str],
    timeout: float,
    on_output: Callable[[bytes], None],
) -> int | None:
    """Return the exit code, or None if the time ran out."""
    shell, code = [*_LAUNCHER, shutil.which("bash") or "/bin/sh", command], None
    async with (
        _watched() as lifeline,
        _group(shell, stdin=lifeline, stderr=STDOUT, cwd=folder, env=env) as process,
        anyio.create_task_group() as tasks,
    ):

        async def read() -> None:
            assert process.stdout is not None
            async for chunk in process.stdout:
                on_output(chunk)

        tasks.start_soon(read)
        with anyio.move_on_after(timeout):
            code = await process.wait()
        _end_group(process)
        # A daemon that has left the group may hold the pipe open.
        tasks.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
    return code


@asynccontextmanager
async def _watched() -> AsyncIterator[int]:
    """The writing end of a watchdog's pipe."""
    reader, writer = os.pipe()
    try:
        async with _group([*_WATCHDOG], stdin=reader, stdout=DEVNULL, stderr=DEVNULL, env={}):
            yield writer
    finally:
        os.close(reader)
        os.close(writer)


@asynccontextmanager
async def _group(command: list[str], **options: Any) -> AsyncIterator[Process]:
    """A process in a group of its own, which ends with the block."""
    with anyio.CancelScope(shield=True):  # A cancel must not lose the new process.
        process = await anyio.open_process(command, start_new_session=True, **options)
    async with process:
        try:
            yield process
        finally:
            _end_group(process)


def _end_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
