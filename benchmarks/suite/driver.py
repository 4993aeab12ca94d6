"""Takes the samples, in rounds that each go through all the workloads with new processes.

A virtual machine has slow spells, in which the same work takes up to twice the CPU time. Rounds
spread a figure's samples over the whole run, so that some of them miss those spells.
"""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.figures import least
from benchmarks.suite.targets import LEADS
from benchmarks.suite.workloads import KINDS

ROOT = Path(__file__).parents[2]
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
PAIR_BUDGET = 15
"""The seconds after which a pair, which is one contender on one workload, gets no more rounds."""
RUN_BUDGET = 19 * 60
"""The seconds that all rounds may take, once three are done."""
_TIMED = """
import time
wall, cpu = time.perf_counter(), time.process_time()
{}
print('{{"cpu": %r, "wall": %r}}' % (time.process_time() - cpu, time.perf_counter() - wall))
"""
_FIRST_RUN = """
import asyncio
from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.script import Script
asyncio.run(CONTENDERS[{name!r}].load().http(Script(turns={turns}), {url!r})())
"""


class ContenderError(Exception):
    """A contender's process failed, and has printed why."""


class Round:
    """The processes of one round. Only one of them works at a time."""

    def __init__(self, number, services, *worker_arguments):
        self._number, self._services, self._arguments = number, services, worker_arguments
        self._workers = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self._workers.values():
            worker.communicate()  # Closing its input ends it.

    def sample(self, name, workload):
        process = KINDS[workload.kind].process
        if process == "cold":
            # A start is a single sample, so each round after the first takes two.
            starts = 2 if self._number else 1
            return least([self.start_cold(name, workload) for _ in range(starts)])
        if process == "own":
            with self._new_worker(name) as worker:
                return _ask(worker, workload)
        if name not in self._workers:
            self._workers[name] = self._new_worker(name)
        try:
            return _ask(self._workers[name], workload)
        except ContenderError:
            self._workers.pop(name).communicate()
            raise

    def start_cold(self, name, workload, *flags):
        code = CONTENDERS[name].entry
        if workload.kind == "start":
            code = _FIRST_RUN.format(name=name, turns=workload.size, url=self._services.chat)
        with self._python(*flags, "-c", _TIMED.format(code)) as process:
            output, _ = process.communicate()
        if process.returncode:
            raise ContenderError(workload)
        return json.loads(output.splitlines()[-1])

    def _new_worker(self, name):
        services = json.dumps(self._services)
        return self._python("-m", "benchmarks.suite.worker", name, services, *self._arguments)

    def _python(self, *arguments):
        """Hardly any variable is passed on, so no key, proxy or exporter of the user's is used."""
        kept = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")
        variables = {name: os.environ[name] for name in kept if name in os.environ} | TELEMETRY_OFF
        variables["PYTHONHASHSEED"] = str(self._number + 1)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, *arguments], env=variables, cwd=ROOT, **pipes)


def _ask(worker, workload):
    print(workload, file=worker.stdin, flush=True)
    if reply := worker.stdout.readline():
        return json.loads(reply)
    raise ContenderError(workload)


def measure(chosen, services, rounds):
    """Return `{workload: {contender: [a sample for each round]}}`, and the pairs that failed."""
    results, failed = {str(workload): {} for workload in chosen}, []
    spent = Counter()  # seconds for each pair, with its preparation
    for number in range(rounds):
        before = spent.total()
        with Round(number, services) as processes:
            for pair in _in_order(chosen, reverse=number % 2 == 1):
                name, workload = pair
                row = results[str(workload)]
                if pair in failed or _has_enough(name, workload, row, spent[pair]):
                    continue
                progress = f"{spent.total():5.0f} s  round {number + 1}  {workload}  {name}"
                print(progress, file=sys.stderr)
                began = time.monotonic()
                try:
                    sample = processes.sample(name, workload)
                except ContenderError:
                    failed.append(pair)
                else:
                    row.setdefault(name, []).append(sample)
                spent[pair] += time.monotonic() - began
        if number >= 2 and spent.total() + (spent.total() - before) > RUN_BUDGET:
            break  # Another round like this one would take too long.
    return results, failed


def _in_order(chosen, *, reverse):
    """The (contender, workload) pairs, with those that are compared next to each other."""
    families = dict.fromkeys(workload.family for workload in chosen)
    pairs = [
        (name, workload)
        for family in families
        for workload, names in chosen.items()
        if workload.family == family
        for name in names
    ]
    return pairs[::-1] if reverse else pairs


def _has_enough(name, workload, row, seconds):
    """Whether a pair that has taken `seconds` so far can skip the remaining rounds."""
    if not (samples := row.get(name)):
        return False
    if not KINDS[workload.kind].is_timed or samples[0]["wall"] > PAIR_BUDGET:
        return True
    return (len(samples) >= 2 and seconds > PAIR_BUDGET) or _is_far_behind(name, workload, row)


def _is_far_behind(name, workload, row):
    """Whether more samples could not make it the best of its layer, and so would move no lead."""
    if any(lead.against == name and lead.workload == workload for lead in LEADS):
        return False
    alike = [row[other] for other in row if CONTENDERS[other].layer == CONTENDERS[name].layer]
    own, best = least(row[name]), least([sample for samples in alike for sample in samples])
    margin = 1 + 1 / len(row[name])  # The fewer its samples, the more they may overstate.
    return all(own[clock] > margin * best[clock] for clock in ("cpu", "wall"))
