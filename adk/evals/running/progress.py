"""The results of an eval that has not finished, so that it can go on without paying again.

A result is kept under a digest of its case and of all that the code may depend on. Nobody can tell
which files and variables an application reads, so any change to one counts. An instruction may also
come from elsewhere, such as a database, so a case has to repeat itself on its saved replies too.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json
from pydantic_evals.reporting import ReportCase, ReportCaseAdapter

from adk.evals.running.rehearsing import CaseResult, PreparedCase
from adk.runner.saved_replies import SavedReplies

_TERMINAL_VARIABLES = re.compile(
    r"_|SHLVL|OLDPWD|COLUMNS|LINES|WINDOWID|STY|GPG_TTY|(I?TERM|TMUX|SSH|XDG_SESSION|VSCODE|WT_).*"
)
_OUTPUT_FILES = re.compile(r".*\.(db|sqlite3?)(-.*)?|.*\.(log|out|pyc|swp|progress)|\.DS_Store")
_SKIPPED_FOLDERS = ("__pycache__", "node_modules")


class Progress:
    """A file with a line for each finished case. A kill can damage only the last one."""

    def __init__(self, path: Path, code: str) -> None:
        self._path, self._code = path, code
        self._results: dict[bytes, tuple[ReportCase[Any, Any, Any], SavedReplies]] = {}
        for line in path.read_bytes().split(b"\n") if path.exists() else ():
            with suppress(ValueError):
                key, result, replies = line.split(b"\t")
                saved = SavedReplies(json.loads(replies))
                self._results[key] = ReportCaseAdapter.validate_json(result), saved

    def __len__(self) -> int:
        return len(self._results)

    def __contains__(self, prepared: PreparedCase) -> bool:
        return self._key(prepared) in self._results

    async def get(self, prepared: PreparedCase) -> ReportCase[Any, Any, Any] | None:
        """The result that this case has had with this code, if it would have that again."""
        saved = self._results.get(self._key(prepared))
        return saved[0] if saved and await prepared.would_repeat(*saved) else None

    def put(self, prepared: PreparedCase, result: CaseResult, replies: SavedReplies) -> None:
        """Keep a result. A crash may not happen again, so it is not kept."""
        if isinstance(result, ReportCase) and not result.evaluator_failures:
            # An eval has to work in a folder that is read-only, too.
            with (
                suppress(OSError, PydanticSerializationError),
                open(self._path, "ab", opener=partial(os.open, mode=0o600)) as file,
            ):
                data = ReportCaseAdapter.dump_json(result, fallback=repr)
                said = json.dumps(replies.by_request).encode()
                file.write(b"\n%b\t%b\t%b" % (self._key(prepared), data, said))

    def clear(self) -> None:
        """Forget the results, so that the next eval asks the model again."""
        if self._path.exists():
            self._path.unlink()

    def _key(self, prepared: PreparedCase) -> bytes:
        case = prepared.case
        evaluators = [evaluator.as_spec() for evaluator in case.evaluators]
        facts = self._code, case.name, case.inputs, case.expected_output, case.metadata
        digest = hashlib.sha256(ascii(facts).encode() + to_json(evaluators, fallback=repr))
        return digest.hexdigest().encode()


def code_digest(settings: object, ignored: Collection[Path]) -> str:
    """Stands for these settings, the environment, the project's files and the installed packages.

    Call it once the application has been imported. `ignored` holds absolute paths.
    """
    variables = [item for item in os.environ.items() if not _TERMINAL_VARIABLES.fullmatch(item[0])]
    digest = hashlib.sha256(ascii((settings, sys.version, sorted(variables))).encode())
    outputs = set()
    for stream in (1, 2):  # The command's own output may be redirected into the project.
        with suppress(OSError):
            outputs.add(os.fstat(stream).st_ino)
    for path in sorted({*_watched_paths()}.difference(map(str, ignored))):
        with suppress(OSError):
            if (stat := Path(path).stat()).st_ino not in outputs:
                digest.update(ascii((path, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()


def _watched_paths() -> Iterator[str]:
    """The files of the current folder and the application's packages, and each `.dist-info`."""
    installed = tuple(prefix + os.sep for prefix in (sys.prefix, sys.base_prefix))
    folders = {Path.cwd(), Path(sys.path[0]).absolute()}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and not file.startswith(installed):
            if "." not in name and file.endswith("__init__.py"):
                folders.add(Path(file).parent)
            yield file
    for folder in folders:
        yield from _files_in(folder)
    for entry in sys.path:
        yield from map(str, Path(entry).glob("*.dist-info"))


def _files_in(root: Path) -> Iterator[str]:
    for folder, inner, files in os.walk(root):
        is_virtual_environment = "pyvenv.cfg" in files
        inner[:] = [
            name
            for name in inner
            if not (is_virtual_environment or name.startswith(".") or name in _SKIPPED_FOLDERS)
        ]
        yield from (folder + os.sep + name for name in files if not _OUTPUT_FILES.fullmatch(name))
