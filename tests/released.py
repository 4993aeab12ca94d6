"""The released code, unpacked from the git history, to run in another process."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

RELEASE = "83135ed"
ROOT = Path(__file__).parents[1]
# The release calls an internal method of anyio by the name that it had before anyio 4.17.
SITE_CUSTOMIZATION = """
from anyio._backends._asyncio import AsyncIOBackend
AsyncIOBackend.run_sync_soon = AsyncIOBackend.try_run_sync_soon
"""


def git(*words):
    done = subprocess.run(["git", "-C", ROOT, *words], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@functools.cache
def released_folder():
    if not (ROOT / ".git").exists():
        pytest.skip("This copy has no git history to take the released code from.")
    if git("rev-parse", "--is-shallow-repository").strip() == b"true":
        pytest.skip("This clone is shallow. Run git fetch --unshallow to get the released code.")
    folder = Path(tempfile.mkdtemp(prefix="graphflow-release-"))
    atexit.register(shutil.rmtree, folder)
    archive = git("archive", RELEASE, "graphflow", "adk", "middleware", "callbacks")
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "sitecustomize.py").write_text(SITE_CUSTOMIZATION)
    return folder


def start_released(module, *arguments, variables=None, **options):
    """Run a module as a program. It finds the released packages, and today's `tests`."""
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=released_folder(),
        env=os.environ
        | {"PYTHONPATH": f"{released_folder()}{os.pathsep}{ROOT}", **(variables or {})},
        text=True,
        **options,
    )
