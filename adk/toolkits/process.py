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

_WATCHDOG = ("/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"')
"""Waits on a pipe that closes when this process dies, and then ends the command's group."""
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
    shell, code = [shutil.which("bash") or "/bin/sh", "-c", "--", command], None
    async with (
        _group(shell, stdin=DEVNULL, stderr=STDOUT, cwd=folder, env=env) as process,
        _group([*_WATCHDOG, str(process.pid)], stdout=DEVNULL, stderr=DEVNULL, env={}),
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
async def _group(command: list[str], **options: Any) -> AsyncIterator[Process]:
    """A process in a group of its own, which ends with the block."""
    with anyio.CancelScope(shield=True):  # Or a cancel could come before we know whom to end.
        process = await anyio.open_process(command, start_new_session=True, **options)
    async with process:
        try:
            yield process
        finally:
            _end_group(process)


def _end_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
