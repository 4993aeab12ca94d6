"""File tools over a folder on disk."""

import hashlib
from functools import cache

import anyio.to_thread

from adk.toolkits.files.disk import DiskFolder
from adk.toolkits.files.folder import FileChange
from adk.toolkits.files.toolkit import FileTools
from adk.toolkits.paths import StrPath
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.policies import Limits
from graphflow.tools.execution import Approval


class LocalFiles(FileTools):
    """File tools over a folder, which no path and no link can leave.

    Args:
        read_only: Leave out write_file and edit_file.
        approval: Whether those two need approval: always, or if a function of the arguments
            returns true.
        encoding: The text files' encoding.
        max_bytes: The size of the largest file.
        max_chars: The length at which a tool's result is cut, roughly.
    """

    def __init__(
        self,
        folder: StrPath,
        *,
        read_only: bool = False,
        approval: Approval = False,
        encoding: str = "utf-8",
        max_bytes: int = 10_000_000,
        max_chars: int = 50_000,
    ) -> None:
        super().__init__(
            read_only=read_only, approval=approval, max_bytes=max_bytes, max_chars=max_chars
        )
        self._disk = DiskFolder(folder, encoding=encoding, max_bytes=max_bytes)
        self._changing = Limits(concurrency=1, rate_limit=None)

    def _clean(self, path: str) -> str:
        return self._disk.clean(path)

    def _folder(self, ctx: Context) -> DiskFolder:
        return self._disk

    async def _change(self, ctx: Context, path: str, change: FileChange) -> None:
        async with self._changing.slot():
            old = await anyio.to_thread.run_sync(self._disk.text_to_change, path)
            new = cache(lambda: change(old))

            def outcome() -> str:
                return _hash_text(new())

            # The new text's hash is stored first, so that a resume after a crash can tell
            # that the file has been written, and does not edit it twice.
            expected = await ctx.step("outcome", outcome)
            if old is None or _hash_text(old) != expected:
                await anyio.to_thread.run_sync(lambda: self._disk.write(path, new()))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
