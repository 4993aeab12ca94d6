"""Files that belong to a conversation, or else to a run, and live in the store."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any

from adk.runner.runner import Runner
from adk.shared_data import SharedData
from adk.toolkits.files import wording
from adk.toolkits.files.folder import (
    EntryKind,
    FileChange,
    clean,
    composed,
    refuse_files_as_folders,
    within,
)
from adk.toolkits.files.text import difference
from adk.toolkits.files.toolkit import F, FileTools
from graphflow.errors import DefinitionError
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.errors import ToolError
from graphflow.tools.execution import Approval

Splices = list[list[Any]]
"""A file, as the `[start, end, text]` replacements that make it from nothing. It grows by appends,
so the journal takes only the changed part of an edit, wherever in the file that is."""


class MemoryFiles(FileTools):
    """File tools over files that each conversation has for itself, as has a run that is in none.

    Args:
        initial: The texts that there are at first, by path. One is stored once it is changed.
        name: All agents of a run that use the same name share their changes.
        read_only: Leave out write_file and edit_file.
        approval: Whether those two need approval: always, or if a function of the arguments
            returns true.
        max_bytes: The size of the largest file.
        max_chars: The length at which a tool's result is cut, roughly.
    """

    def __init__(
        self,
        initial: Mapping[str, str] | None = None,
        *,
        name: str = "files",
        read_only: bool = False,
        approval: Approval = False,
        max_bytes: int = 10_000_000,
        max_chars: int = 50_000,
    ) -> None:
        super().__init__(
            read_only=read_only, approval=approval, max_bytes=max_bytes, max_chars=max_chars
        )
        self._changed = SharedData(f"files:{name}", lasting=True)
        self._initial: dict[str, Splices] = {}
        if not isinstance(initial, Mapping | None):
            raise DefinitionError("MemoryFiles takes texts by path. For a folder, use LocalFiles.")
        for path, text in (initial or {}).items():
            if not (isinstance(path, str) and isinstance(text, str)):
                raise DefinitionError(f"The path and the content of {path!r} must both be text.")
            try:
                self._initial[self._clean(path)] = [[0, 0, text]]
            except ToolError as error:
                raise DefinitionError(f"MemoryFiles cannot hold {path!r:.80}: {error}") from None

    async def contents(self, runner: Runner[Any], checkpoint_id: str) -> dict[str, str]:
        """The texts by path, as far as a stored run has got."""
        changed = await self._changed.read_stored(runner.store, checkpoint_id)
        return {path: _text(file) for path, file in sorted({**self._initial, **changed}.items())}

    def _clean(self, path: str) -> str:
        return composed(clean(path))

    def _marked(self, fn: F) -> F:
        return pure(fn)

    def _folder(self, ctx: Context) -> "_MemoryFolder":
        return _MemoryFolder(self._changed.read(ctx), self._initial)

    async def _change(self, ctx: Context, path: str, change: FileChange) -> None:
        def apply(changed: MutableMapping[str, Any]) -> None:
            old = _MemoryFolder(changed, self._initial).text_to_change(path)
            new = change(old)
            if len(new.encode()) > self._max_bytes:
                raise ToolError(wording.TOO_LARGE(path=path, limit=self._max_bytes))
            # An initial file is stored whole, since a deploy may give it another text.
            splice = difference(old or "", new) if path in changed else (0, 0, new)
            changed[path] = [*changed.get(path, ()), list(splice)]

        await self._changed.update(ctx, apply)


class _MemoryFolder:
    def __init__(self, changed: Mapping[str, Splices], initial: Mapping[str, Splices]) -> None:
        self._files: Mapping[str, Splices] = ChainMap(changed, initial)  # type: ignore[arg-type]

    def kind(self, path: str) -> EntryKind | None:
        if path in self._files:
            return "file"
        return "folder" if path == "." or self.entries(path) else None

    def entries(self, path: str) -> dict[str, EntryKind]:
        start = within(path, "")
        rests = (file[len(start) :] for file in self._files if file.startswith(start))
        return {rest.partition("/")[0]: "folder" if "/" in rest else "file" for rest in rests}

    def read(self, path: str) -> str:
        if path not in self._files:
            phrase = wording.NOT_A_FILE if self.kind(path) else wording.NOT_FOUND
            raise ToolError(phrase(path=path))
        return _text(self._files[path])

    def head(self, path: str, size: int) -> bytes:
        text = self.read(path) if path in self._files else ""
        return text.encode(errors="replace")[:size]

    def text_to_change(self, path: str) -> str | None:
        refuse_files_as_folders(self, path)
        return self.read(path) if self.kind(path) else None


def _text(file: Splices) -> str:
    text = ""
    for start, end, replacement in file:
        text = text[:start] + replacement + text[end:]
    return text
