"""Checks of the options that several toolkits take."""

import os
from pathlib import Path

from graphflow.errors import DefinitionError

StrPath = str | os.PathLike[str]


def check_limits(**limits: int) -> None:
    """Refuse a limit that is not a positive whole number."""
    for name, limit in limits.items():
        if not isinstance(limit, int) or limit < 1:
            raise DefinitionError(f"{name}= must be a whole number from 1 up, not {limit!r}.")


def existing_folder(folder: StrPath) -> Path:
    """The folder's real path."""
    if not isinstance(folder, str | os.PathLike):
        raise DefinitionError(f"A folder is given as text or a Path, not as {folder!r}.")
    if folder == "":  # An unset variable must not hand over the working folder.
        raise DefinitionError("The folder's path is empty. For the working folder, pass '.'.")
    real = Path(os.path.realpath(Path(folder).expanduser()))
    if not real.is_dir():
        raise DefinitionError(f"{str(real)!r} is not a folder. Create it, or correct the path.")
    return real
