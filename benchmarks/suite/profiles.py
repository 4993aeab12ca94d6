"""Where one contender's time goes in one workload."""

import pstats
import re
import tempfile
from pathlib import Path

from benchmarks.suite.driver import FRESH, ROOT, run_fresh, sampling

LINES = 30
OUR_CODE = re.escape(str(ROOT)) + r"/(?!\.venv)"


def profile(name, workload, url, *, rounds, budget):
    print(f"{name}: {workload.title}", flush=True)
    if workload.kind in FRESH:
        run_fresh(name, workload, url, "-X", "importtime")
        return
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "profile"))
        with sampling(name, workload, url, path) as sample:
            for _ in range(rounds):
                if (budget := budget - sample()["cpu"]) < 0:
                    break
        stats = pstats.Stats(path)
    stats.files = []
    stats.sort_stats("tottime").print_stats(LINES)
    stats.sort_stats("cumtime").print_stats(OUR_CODE, LINES)
