"""The six file tools, over any folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import Field

from adk.agents.handlers.handler import Handler
from adk.toolkits.files import wording
from adk.toolkits.files.folder import FileChange, Folder, clean
from adk.toolkits.files.reader import FolderReader, GrepOutput
from adk.toolkits.files.text import edited, plain, rewritten
from graphflow.base.validate import check_counts
from graphflow.runtime.user_code.context import Context
from graphflow.tools.errors import ToolError
from graphflow.tools.execution import Approval
from graphflow.tools.tool import Tool

F = TypeVar("F", bound=Callable[..., Any])
Positive = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(max_length=2000)]


class FileTools(Handler, ABC):
    """Gives an agent ls, read_file, glob and grep, and write_file and edit_file."""

    def __init__(
        self, *, read_only: bool, approval: Approval, max_bytes: int, max_chars: int
    ) -> None:
        check_counts(max_bytes=max_bytes, max_chars=max_chars)
        self._max_bytes, self._max_chars = max_bytes, max_chars
        # A change is safe to repeat after a crash, so it needs no unknown-outcome interrupt.
        changing = partial(Tool, approval=approval, idempotent=True)
        mark = self._marked
        self.tools = [
            Tool(fn=mark(self._ls), name="ls", description=wording.LS),
            Tool(fn=mark(self._read_file), name="read_file", description=wording.READ_FILE),
            Tool(fn=mark(self._glob), name="glob", description=wording.GLOB),
            Tool(fn=mark(self._grep), name="grep", description=wording.GREP),
        ]
        if not read_only:
            self.tools += [
                changing(
                    fn=mark(self._write_file), name="write_file", description=wording.WRITE_FILE
                ),
                changing(fn=mark(self._edit_file), name="edit_file", description=wording.EDIT_FILE),
            ]

    async def read(self, ctx: Context, path: str) -> str:
        """A file's exact text, read as a step. Raises StepError."""

        def read(path: str) -> str:
            return self._folder(ctx).read(self._clean(path))

        return await ctx.step("read_file", self._marked(read), path)

    async def write(self, ctx: Context, path: str, text: str) -> None:
        """Make this the file's exact text, as a step. Raises StepError."""

        async def write(ctx: Context, path: str) -> None:
            await self._change(ctx, self._clean(path), lambda old: text)

        await ctx.step("write_file", self._marked(write), path)

    @abstractmethod
    def _folder(self, ctx: Context) -> Folder:
        """The files as they are now."""

    @abstractmethod
    async def _change(self, ctx: Context, path: str, change: FileChange) -> None:
        """Change a file once, however often this step is cut off and runs again."""

    def _marked(self, fn: F) -> F:
        """A function of these tools, marked as pure if the files exist only within the run."""
        return fn

    def _clean(self, path: str) -> str:
        return clean(path)

    def _reader(self, ctx: Context) -> FolderReader:
        return FolderReader(self._folder(ctx), self._max_chars)

    def _ls(self, ctx: Context, path: str = ".") -> str:
        return self._reader(ctx).ls(self._clean(path))

    def _read_file(
        self,
        ctx: Context,
        path: str,
        offset: Positive = 1,
        limit: Positive = 2000,
        column: Positive = 1,
    ) -> str:
        return self._reader(ctx).read(self._clean(path), offset, limit, column)

    def _glob(self, ctx: Context, pattern: Pattern, path: str = ".") -> str:
        return self._reader(ctx).glob(pattern, self._clean(path))

    def _grep(
        self,
        ctx: Context,
        pattern: Pattern,
        path: str = ".",
        glob: Pattern = "*",
        output: GrepOutput = "lines",
        ignore_case: bool = False,
    ) -> str:
        return self._reader(ctx).grep(pattern, self._clean(path), glob, output, ignore_case)

    async def _write_file(self, ctx: Context, path: str, content: str) -> str:
        path = self._clean(path)
        await self._change(ctx, path, lambda old: rewritten(old, content))
        return wording.WROTE(path=path)

    async def _edit_file(
        self,
        ctx: Context,
        path: str,
        old_text: Annotated[str, Field(min_length=1)],
        new_text: str,
        replace_all: bool = False,
    ) -> str:
        path = self._clean(path)

        def edit(text: str | None) -> str:
            if text is None:
                raise ToolError(wording.NOT_FOUND(path=path))
            # Checked beforehand too, since many long replacements could fill the memory.
            matches = plain(text).count(plain(old_text)) if replace_all else 1
            if matches * (len(new_text) - len(old_text)) > self._max_bytes:
                raise ToolError(wording.TOO_LARGE(path=path, limit=self._max_bytes))
            return edited(text, old_text, new_text, everywhere=replace_all)

        await self._change(ctx, path, edit)
        return wording.EDITED(path=path)
