"""Checking the folder that a toolkit is given."""

import os
from pathlib import Path

from graphflow.errors import DefinitionError

StrPath = str | os.PathLike[str]


def existing_folder(folder: StrPath) -> Path:
    """The folder's real path."""
    if not isinstance(folder, str | os.PathLike):
        raise DefinitionError(f"Give each folder by itself, as text or a Path, not as {folder!r}.")
    if folder == "":  # An unset variable must not hand over the working folder.
        raise DefinitionError("The folder's path is empty. For the working folder, pass '.'.")
    real = Path(os.path.realpath(Path(folder).expanduser()))
    if not real.is_dir():
        raise DefinitionError(f"{str(real)!r} is not a folder. Create it, or correct the path.")
    return real
