"""Every stock handler does the same, whether or not each turn is taken in a new process."""

import json
import subprocess
import sys
from pathlib import Path

from adk import MemoryStore
from tests.middleware.scenarios import PLACES, SCENARIOS, advance, stories_in


async def test_pauses_and_new_processes_change_nothing(tmp_path):
    command = [sys.executable, "-m", "tests.middleware.scenarios", tmp_path]
    assert int(subprocess.check_output(command, cwd=Path(__file__).parents[2])) >= 5
    for name in SCENARIOS:
        await advance(tmp_path, MemoryStore(), name, None)

    stories = stories_in(tmp_path)
    for name, (_, _, sign) in SCENARIOS.items():
        straight = stories[name, "None"]
        assert sign in json.dumps(straight), name
        for place in PLACES:
            assert stories[name, place] == straight, (name, place)
