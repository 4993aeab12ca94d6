"""Puts a full run's figures into the manual."""

import os
import platform
import re
import sqlite3
from importlib.metadata import version
from pathlib import Path

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.driver import ROOT
from benchmarks.suite.tables import markdown

PAGE = ROOT / "docs" / "performance.md"
BEGIN, END = "<!-- begin: written by make bench -->", "<!-- end: written by make bench -->"


def conditions(loads):
    """A paragraph on the machine and the versions. `loads` are load averages from the run."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = sorted({contender.package for contender in CONTENDERS.values() if contender.package})
    return (
        f"Measured on {os.cpu_count()} cores ({model[1] if model else platform.machine()}), with "
        f"a mean load average of {sum(loads) / len(loads):.1f}, of which the benchmark causes "
        f"about 1. Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{', '.join(f'{package} {version(package)}' for package in packages)}."
    )


def write(results, conditions, page=PAGE):
    from benchmarks.suite.plot import draw  # Only this needs matplotlib.

    head, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _, tail = rest.split(END)
    draw(results, page.with_suffix(".svg"))
    parts = [head + BEGIN, conditions, markdown(results), END + tail]
    page.write_text("\n\n".join(parts), encoding="utf-8")
