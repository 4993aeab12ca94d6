"""Where one contender's time goes in one workload."""

import pstats
import re
from pathlib import Path

from benchmarks.suite.driver import ROOT, Round
from benchmarks.suite.workloads import KINDS

LINES = 30
OUR_CODE = re.escape(str(ROOT)) + r"/(?!\.venv)"


def profile(name, workload, services):
    print(f"{name}: {workload.title}", flush=True)
    path = str(Path(services.folder, "profile"))
    with Round(0, services, path) as processes:
        if KINDS[workload.kind].process == "cold":
            processes.start_cold(name, workload, "-X", "importtime")
            return
        processes.sample(name, workload)
    stats = pstats.Stats(path)
    stats.files = []
    stats.sort_stats("tottime").print_stats(LINES)
    stats.sort_stats("cumtime").print_stats(OUR_CODE, LINES)
