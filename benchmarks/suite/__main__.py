"""Measures Graphflow beside its peers, and prints the tables.

With no workload and no contender named, it also rewrites docs/performance.md and its plot.
With --update it does so for some workloads, and keeps the last run's figures for the others.
"""

import argparse
import json
import signal
import sys
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.suite import page
from benchmarks.suite.contenders import CONTENDERS, US
from benchmarks.suite.driver import measure
from benchmarks.suite.profiles import profile
from benchmarks.suite.services import services_for
from benchmarks.suite.tables import markdown
from benchmarks.suite.workloads import ALONE, COMPARED, KINDS, select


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
    add("--update", action="store_true", help="put these figures on the page, and keep the others")
    add("--rounds", type=positive, default=4, help="how often to go through all (default: 4)")
    add("--json", type=Path, metavar="FILE", help="also save the figures, in seconds and bytes")
    return parser


def plan(args):
    """The contenders for each workload."""
    workloads = [workload for text in args.workloads for workload in select(text)]
    workloads = workloads or COMPARED + ALONE
    if args.update and args.contender:
        raise ValueError("--update takes no -c, since a ratio comes from one run.")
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


def compare(chosen, services, args):
    results, failed = measure(chosen, services, args.rounds)
    print(markdown(results))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    for name, workload in failed:
        results[str(workload)].clear()
        print(f"{name} failed in {workload}, for the reason printed above.", file=sys.stderr)
    is_for_the_page = args.update or not (args.workloads or args.contender)
    if is_for_the_page and (missing := page.update(results)):
        sys.exit(f'The page still needs: make bench ARGS="--update {" ".join(missing)}"')
    if failed:
        sys.exit(1)


def main(arguments=None):
    parser = new_parser()
    args = parser.parse_intermixed_args(arguments)
    try:
        chosen = plan(args)
    except ValueError as error:
        parser.error(str(error))
    with services_for(workload.kind for workload in chosen) as services:
        if args.profile:
            for workload, names in chosen.items():
                for name in names:
                    profile(name, workload, services)
        else:
            compare(chosen, services, args)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    main()
