"""A tool that runs shell commands, so that neither they nor their children outlive the call."""

import codecs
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

from adk.agents.handlers.handler import Handler
from adk.toolkits.paths import StrPath, existing_folder
from graphflow.base.language import Phrase
from graphflow.base.validate import Duration, check_counts, positive_seconds
from graphflow.errors import DefinitionError
from graphflow.tools.execution import Approval
from graphflow.tools.tool import Tool

_INHERITED = ("PATH", "HOME", "USER", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
"""Other variables may hold secrets, which a command could print for the model and the journal."""

EXECUTE = Phrase(
    "Run a shell command, and return what it prints. Each call starts a new shell in the working "
    "folder, with no input. Background jobs end with the command.",
    "运行一条 shell 命令并返回其输出。每次调用都在工作目录中启动新的 shell，且没有输入。"
    "后台任务会随命令一同结束。",
)
EXIT_CODE = Phrase("(exit code {code})", "（退出码 {code}）")
TIMED_OUT = Phrase(
    "(stopped after {seconds:g} s, before it had finished)",
    "（命令在 {seconds:g} 秒后仍未完成，已被终止）",
)
LEFT_OUT = Phrase("\n({count} characters left out)\n", "\n（省略了 {count} 个字符）\n")


# The launcher tells the watchdog its group, through a pipe that we then hold open. If we are
# killed, the pipe closes and the watchdog ends that group.
_LAUNCHER = ("/bin/sh", "-c", 'echo $$ >&0 && exec "$0" -c -- "$1" </dev/null')
_WATCHDOG = ("/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }')
_DRAIN_SECONDS = 2


class Shell(Handler):
    """Gives an agent `execute(command)`. It is no sandbox: a command can do all that you can.

    Args:
        folder: Where each command starts.
        approval: Whether a command needs approval: always, or if a function of the arguments
            returns true.
        timeout: After this long a command is killed, with its children.
        max_chars: Of longer output, the model gets the start and the end.
        env: Variables besides PATH, HOME, USER, TMPDIR and those of locale and time zone.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        approval: Approval = True,
        timeout: Duration = 120,
        max_chars: int = 30_000,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if os.name != "posix":
            raise DefinitionError("Shell needs Linux or macOS. On Windows, run it in WSL.")
        check_counts(max_chars=max_chars)
        seconds = positive_seconds(timeout, "timeout=")
        self._folder, self._env = existing_folder(folder), env or {}
        self._timeout, self._max_chars = seconds, max_chars
        self.tools = (
            Tool(
                fn=self._execute,
                name="execute",
                description=EXECUTE,
                approval=approval,
                idempotent=False,
            ),
        )

    async def _execute(self, command: str) -> str:
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {**self._env}
        output = _OutputBuffer(self._max_chars)
        code = await run_command(
            command, folder=self._folder, env=env, timeout=self._timeout, on_output=output.add
        )
        ending = TIMED_OUT(seconds=self._timeout) if code is None else EXIT_CODE(code=code)
        printed = output.text().removesuffix("\n")
        return f"{printed}\n{ending}" if printed else ending


class _OutputBuffer:
    """Keeps the start and the end, however much is printed."""

    def __init__(self, limit: int) -> None:
        self._limit, self._kept, self._dropped = limit, "", 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, chunk: bytes, *, last: bool = False) -> None:
        kept, middle = self._kept + self._decoder.decode(chunk, last), self._limit // 2
        over = max(0, len(kept) - self._limit)
        self._kept = kept[:middle] + kept[middle + over :]
        self._dropped += over

    def text(self) -> str:
        self.add(b"", last=True)
        gap, middle = LEFT_OUT(count=self._dropped) if self._dropped else "", self._limit // 2
        return self._kept[:middle] + gap + self._kept[middle:]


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
