import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_endpoint import FakeEndpoint

ROOT = Path(__file__).parents[2]


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/returns.md").write_text("# Refunds\n\nWe pay back within {five} days.")
    (tmp_path / "notes/HOURS.TXT").write_text("The shop opens at nine.")

    def run(question, **variables):
        command = [sys.executable, ROOT / "examples/folder_qa.py", "notes", question]
        env = os.environ | variables | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_offline(ask):
    assert ask("When do you open?") == "[notes/HOURS.TXT]\nThe shop opens at nine.\n"


def test_with_a_model_over_http(ask):
    with FakeEndpoint("In five days.") as server:
        assert ask("How long is a refund?", OPENAI_BASE_URL=server.base_url) == "In five days.\n"
    sent = server.requests[0].json["messages"][-1]["content"]
    assert sent.count("within {five} days") == 1 and "nine" not in sent
