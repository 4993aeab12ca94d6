"""Puts a full run's figures into the manual."""

import json
import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.driver import ROOT
from benchmarks.suite.tables import markdown
from benchmarks.suite.workloads import FULL

PAGE = ROOT / "docs" / "performance.md"
SAVED = Path(__file__).with_name("results.json")
BEGIN, END = "<!-- begin: written by make bench -->", "<!-- end: written by make bench -->"


def conditions():
    """A paragraph on the machine and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = sorted({contender.package for contender in CONTENDERS.values() if contender.package})
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}), with "
        f"a load average of {os.getloadavg()[2]:.1f}, of which the benchmark causes "
        f"about 1. Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{', '.join(f'{package} {version(package)}' for package in packages)}."
    )


def update(results, page=PAGE, saved=SAVED):
    """Save these rows over the earlier ones. Write the page, or return the rows that it lacks."""
    results = (json.loads(saved.read_text()) if saved.exists() else {}) | results
    results = {workload: results.get(workload) or {} for workload in map(str, FULL)}
    rows = (f"{json.dumps(workload)}: {json.dumps(row)}" for workload, row in results.items())
    saved.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    missing = [workload for workload, row in results.items() if not row]
    if not missing:
        _write(results, page)
    return missing


def _write(results, page):
    from benchmarks.suite.plot import draw  # Only this needs matplotlib.

    head, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _, tail = rest.split(END)
    draw(results, page.with_suffix(".svg"))
    parts = [head + BEGIN, conditions(), markdown(results), END + tail]
    page.write_text("\n\n".join(parts), encoding="utf-8")
