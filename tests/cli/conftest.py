import io
import shutil
import signal
import sys
from pathlib import Path

import pytest

from adk.cli.main import main
from tests.cli.support import Outcome, Process


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A user's project, as the current folder."""
    shutil.copy(Path(__file__).with_name("project.py"), tmp_path / "app.py")
    monkeypatch.chdir(tmp_path)
    for name in ("GRAPHFLOW_STORE", "GRAPHFLOW_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


class Typing(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def graphflow(folder, monkeypatch, capsys):
    """Runs the command in this process, which is quick. `typed` comes from a person."""

    def run(*arguments, typed=None, piped=""):
        monkeypatch.setattr(sys, "path", sys.path[:])
        monkeypatch.setattr(sys, "stdin", io.StringIO(piped) if typed is None else Typing(typed))
        before = set(sys.modules)
        try:
            code = main(arguments)
        except SystemExit as exit:
            code = exit.code
        for name in set(sys.modules) - before:
            if str(folder) in (getattr(sys.modules[name], "__file__", None) or ""):
                del sys.modules[name]
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """Starts the installed command."""
    processes = []
    # A shell's background job ignores SIGINT, and its children would too.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(*arguments, **options):
        processes.append(Process(*arguments, **options))
        return processes[-1]

    yield start
    signal.signal(signal.SIGINT, handler)
    for process in processes:
        process.close()
