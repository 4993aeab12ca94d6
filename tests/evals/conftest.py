import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import graphflow  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A user's project, as the current folder."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHFLOW_STORE", raising=False)
    return tmp_path


@pytest.fixture
def taken():
    """The lines that have been added to one of the shop's logs since the last call."""

    def take(name):
        path = Path(f"{name}.log")
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    return take
