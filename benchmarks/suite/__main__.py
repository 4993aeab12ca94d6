"""Measures Graphflow beside its peers, and prints the tables.

With no workload and no contender named, it also rewrites docs/performance.md and its plot.
"""

import argparse
import json
import os
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.suite import page
from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.driver import ContenderError, measure
from benchmarks.suite.profiles import profile
from benchmarks.suite.server import loopback_server
from benchmarks.suite.tables import markdown
from benchmarks.suite.workloads import ALONE, FULL, KINDS, select


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def new_parser():
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="KIND[:SIZE]", help=", ".join(KINDS))
    add(
        "-c",
        "--contender",
        action="append",
        choices=CONTENDERS,
        metavar="NAME",
        help=f"only this one, and may be repeated: {', '.join(CONTENDERS)}",
    )
    add("--profile", action="store_true", help="show where the time goes, by default Graphflow's")
    add("--rounds", type=positive, default=7, help="the most samples for a figure (default: 7)")
    add("--budget", type=positive, default=4, help="CPU seconds that end its sampling (default: 4)")
    add("--json", type=Path, metavar="FILE", help="also save the figures, in seconds and bytes")
    return parser


def plan(args):
    """The contenders for each workload."""
    workloads = [workload for text in args.workloads for workload in select(text)] or FULL
    chosen = {}
    for workload in workloads:
        names = args.contender or ([US] if args.profile or workload in ALONE else CONTENDERS)
        if names := [name for name in names if CONTENDERS[name].takes(workload.kind)]:
            chosen[workload] = names
    if not chosen:
        raise ValueError("None of these contenders takes part in these workloads.")
    needed = {CONTENDERS[name].package for names in chosen.values() for name in names} - {""}
    if missing := needed - {package.name.replace("_", "-") for package in distributions()}:
        raise ValueError(
            f"Not installed: {', '.join(sorted(missing))}. Use `make bench`, or add `-c {US}`."
        )
    return chosen


def compare(chosen, url, args):
    results, loads, began = {str(workload): {} for workload in chosen}, [], time.monotonic()
    for family in dict.fromkeys(workload.family for workload in chosen):
        print(f"{time.monotonic() - began:5.0f} s  {family}", file=sys.stderr)
        related = [workload for workload in chosen if workload.family == family]
        cells = [
            (name, workload)
            for name in CONTENDERS
            for workload in related
            if name in chosen[workload]
        ]
        measured = measure(cells, url, rounds=args.rounds, budget=args.budget)
        for (name, workload), figures in measured.items():
            results[str(workload)][name] = figures
        loads.append(os.getloadavg()[0])
    print(markdown(results))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    if failed := [f"{n} in {w}" for w, row in results.items() for n in row if row[n] is None]:
        raise ContenderError(", ".join(failed))
    if not args.workloads and not args.contender:
        page.write(results, page.conditions(loads))


def main(arguments=None):
    parser = new_parser()
    args = parser.parse_intermixed_args(arguments)
    try:
        chosen = plan(args)
    except ValueError as error:
        parser.error(str(error))
    try:
        with loopback_server() as server:
            if not args.profile:
                return compare(chosen, server.base_url, args)
            for workload, names in chosen.items():
                for name in names:
                    profile(name, workload, server.base_url, rounds=args.rounds, budget=args.budget)
    except ContenderError as error:
        sys.exit(f"Failed, for the reason printed above: {error}. The manual is unchanged.")


if __name__ == "__main__":
    main()
