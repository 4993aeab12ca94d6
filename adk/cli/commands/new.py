"""`new`, which makes a project from the files in `scaffold`."""

import shlex
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from adk.cli.exits import CommandError, Exit
from adk.cli.terminal.screen import Screen

_FILES = {name: f"{name}.txt" for name in ("app.py", "test_app.py", "README.md")}
_FILES[".gitignore"] = "gitignore.txt"


def new(args: Namespace, screen: Screen) -> Exit:
    """Make a project with an agent and a test. Both work offline."""
    folder: Path = args.folder
    # An existing README.md or .gitignore is kept. Existing code stops the command.
    missing = [name for name in _FILES if not (folder / name).exists()]
    if taken := [name for name in _FILES if name.endswith(".py") and name not in missing]:
        raise CommandError(f"{folder / taken[0]} exists, so nothing was made. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in missing:
            with (folder / name).open("xb") as file:
                file.write((files("adk.cli") / "scaffold" / _FILES[name]).read_bytes())
    except OSError as error:
        raise CommandError(f"Cannot make {error.filename}: {error.strerror}.") from None
    screen.result(f"Made {', '.join(missing)} in {folder}. Next:\n")
    screen.result(f"  cd {shlex.quote(str(folder))}")
    screen.result('  graphflow run app:agent "Please refund order A1."')
    return Exit.OK
