"""Every stock handler does the same, whether or not each turn is taken in a new process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from adk import MemoryStore
from tests.middleware.scenarios import PLACES, SCENARIOS, advance


async def test_pauses_and_new_processes_change_nothing(tmp_path):
    for processes in range(1, 20):  # noqa: B007
        command = [sys.executable, "-m", "tests.middleware.scenarios", tmp_path]
        paused = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
        if all(story for stories in paused.values() for story in stories.values()):
            break
    else:
        pytest.fail("Some run never ends.")
    assert processes >= 5

    for name, (_, _, sign) in SCENARIOS.items():
        straight = await advance(tmp_path, MemoryStore(), name, None)
        assert sign in json.dumps(straight), name
        for place in PLACES:
            assert paused[name][place] == straight, (name, place)
