"""mypy and pyright accept what is wired rightly, and refuse each line that carries an ignore."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CASES = [path for path in sorted(HERE.glob("*.py")) if not path.name.startswith("test_")]
CHECKERS = {
    "mypy": [
        "--follow-imports=silent",
        "--explicit-package-bases",
        "--cache-dir=.mypy_cache/cases",
    ],
    "pyright": ["--project", HERE, "--pythonpath", sys.executable],
}


@pytest.mark.checkers
@pytest.mark.parametrize("checker", CHECKERS)
def test_the_checker_agrees(checker):
    command = [sys.executable, "-m", checker, *CHECKERS[checker], *CASES]
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # Else it asks for updates.
    done = subprocess.run(command, cwd=ROOT, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
