"""`new`, which makes a project from the files in `scaffold`, or from an example."""

import shlex
from argparse import Namespace
from pathlib import Path

from adk.cli.exits import CommandError, Exit
from adk.cli.terminal.screen import Screen

EXAMPLES = ("support_chat",)
_SCAFFOLD = Path(__file__).parents[1] / "scaffold"
# An example that has been run also has databases and caches.
_SOURCE_SUFFIXES = (".py", ".html", ".css", ".js", ".svg")
_KEPT = ("README.md", ".gitignore")


def new(args: Namespace, screen: Screen) -> Exit:
    """Make a project with an agent, a test and a case for `eval`. All work offline."""
    folder: Path = args.folder
    sources = _example_files(args.example) if args.example else _scaffold_files()
    sources[".gitignore"] = _SCAFFOLD / "gitignore.txt"
    # An existing README.md or .gitignore is kept. Existing code stops the command.
    missing = [name for name in sources if not (folder / name).exists()]
    if taken := [name for name in sources if name not in (*missing, *_KEPT)]:
        raise CommandError(f"{folder / taken[0]} exists, so nothing was made. Name another folder.")
    try:
        for name in missing:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(sources[name].read_bytes())
    except OSError as error:
        raise CommandError(f"Cannot make {error.filename}: {error.strerror}.") from None
    start = "python app.py" if args.example else 'graphflow run app:agent "Please refund order A1."'
    screen.result(f"Made {', '.join(missing)} in {folder}. Next:\n")
    screen.result(f"  cd {shlex.quote(str(folder))}")
    screen.result(f"  {start}")
    return Exit.OK


def _scaffold_files() -> dict[str, Path]:
    names = "app.py", "test_app.py", "cases.yaml", "README.md"
    return {name: _SCAFFOLD / f"{name}.txt" for name in names}


def _example_files(name: str) -> dict[str, Path]:
    # A wheel has the example in `scaffold`, where pyproject.toml puts it. A clone has the original.
    root = _SCAFFOLD / name
    if not root.is_dir():
        root = _SCAFFOLD.parents[2] / "examples" / name
    found = sorted([*root.glob("*"), *root.glob("static/*")])
    code = {
        file.relative_to(root).as_posix(): file for file in found if file.suffix in _SOURCE_SUFFIXES
    }
    return code | {"README.md": root / "README.md"}
