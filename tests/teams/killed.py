"""Every pattern, one inside the next. The first process to reach the innermost tool is killed."""

import os
import signal
import sys
from pathlib import Path

from adk import Runner, SQLiteStore
from graphflow import tool
from tests.teams.patterns import PATTERNS, Models, worker

folder = Path(sys.argv[1])
is_first = not (folder / "runs.db").exists()


class ModelsOnFile(Models):
    def note(self, request):
        with (folder / "asked").open("a") as file:
            print(request, file=file)


@tool
def risk() -> str:
    if is_first:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


models = ModelsOnFile()
team = worker(models, risk)
for pattern in PATTERNS:
    team = pattern(pattern.__name__, team, models)
runner = Runner(team, store=SQLiteStore(folder / "runs.db"))
print(
    (runner.run_sync("go", checkpoint_id="job") if is_first else runner.resume_sync("job")).output
)
