"""The interface between the file tools and their files, and the normal form of a path."""

import posixpath
import re
import unicodedata
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Literal, Protocol

from adk.toolkits.files import wording
from graphflow.tools.errors import ToolError

MAX_PATH_LENGTH = 1024
_CONTROL = re.compile(r"[\x00-\x1f\ud800-\udfff]")

EntryKind = Literal["file", "folder", "linked folder"]
FileChange = Callable[[str | None], str]
"""Gives a file's new text from its old one, which is None if there is no such file."""


class Folder(Protocol):
    """Its methods take clean paths, may block, and raise ToolError."""

    def kind(self, path: str) -> EntryKind | None:
        """What is at the path, if anything."""

    def entries(self, path: str) -> dict[str, EntryKind]:
        """What a folder holds, by name."""

    def read(self, path: str) -> str:
        """A file's text, exactly."""

    def head(self, path: str, size: int) -> bytes:
        """A file's first bytes, or none if there is no such file. A link counts as none."""


def clean(path: str) -> str:
    """Normalize a path. It is relative to the top folder, ".", even if it starts with /."""
    if len(path) > MAX_PATH_LENGTH or not is_showable(path):
        raise ToolError(wording.BAD_PATH(limit=MAX_PATH_LENGTH))
    cleaned = posixpath.normpath(path.replace("\\", "/").lstrip("/"))
    if cleaned.partition("/")[0] == "..":
        raise ToolError(wording.OUTSIDE(path=path))
    return cleaned


def refuse_files_as_folders(folder: Folder, path: str) -> None:
    """Refuse to create anything beneath a file."""
    for parent in map(str, reversed(PurePosixPath(path).parents)):
        if (kind := folder.kind(parent)) is None:
            return
        if kind == "file":
            raise ToolError(wording.NOT_A_FOLDER(path=parent))


def is_showable(name: str) -> bool:
    """Whether a model could read the name on one line of a listing, and type it."""
    return not _CONTROL.search(name)


def composed(name: str) -> str:
    """The name in NFC, as it is typed. macOS may save an accented letter as two characters."""
    return unicodedata.normalize("NFC", name)


def within(folder: str, name: str) -> str:
    """The clean path of a folder's entry."""
    return name if folder == "." else f"{folder}/{name}"
