"""Takes samples from the contenders in turn, so that the machine's noise falls on all alike."""

import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.suite.contenders import CONTENDERS

ROOT = Path(__file__).parents[2]
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
FRESH = ("import", "start")
"""The workloads that need a new interpreter for each sample."""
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


def _process_options():
    """Hardly any variable is passed on, so no key, proxy or exporter of the user's is in play."""
    kept = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")
    variables = {name: os.environ[name] for name in kept if name in os.environ} | TELEMETRY_OFF
    return {"env": variables, "cwd": ROOT, "stdout": subprocess.PIPE, "text": True}


def run_fresh(name, workload, url, *flags):
    code = CONTENDERS[name].entry
    if workload.kind == "start":
        code = _FIRST_RUN.format(name=name, turns=workload.size, url=url)
    done = subprocess.run([sys.executable, *flags, "-c", _TIMED.format(code)], **_process_options())
    if done.returncode:
        raise ContenderError(name)
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def sampling(name, workload, url, *worker_arguments):
    """Give a function that takes one sample."""
    if workload.kind in FRESH:
        with suppress(ContenderError):  # The first sample will report it.
            run_fresh(name, workload, url)  # writes the bytecode and warms the disk cache
        yield lambda: run_fresh(name, workload, url)
        return

    def sample():
        nonlocal worker
        # Started only now, so that no other worker is importing while one is timed.
        worker = worker or stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, **_process_options())
        )
        print(file=worker.stdin, flush=True)
        if reply := worker.stdout.readline():
            return json.loads(reply)
        raise ContenderError(name)

    worker = None
    command = [sys.executable, "-m", "benchmarks.suite.worker", name, str(workload), url]
    command += worker_arguments
    with ExitStack() as stack:  # Closing a worker's input ends it.
        yield sample


def measure(cells, url, *, rounds, budget):
    """The figures of each (contender, workload), or None if it failed."""
    samples = {cell: [] for cell in cells}
    with ExitStack() as stack:
        takers = {cell: stack.enter_context(sampling(*cell, url)) for cell in cells}
        for _ in range(rounds):
            for cell, taken in samples.items():
                if taken is not None and sum(sample["cpu"] for sample in taken) <= budget:
                    try:
                        taken.append(takers[cell]())
                    except ContenderError:
                        samples[cell] = None
    return {cell: taken and _summary(taken) for cell, taken in samples.items()}


def _summary(samples):
    """Times are medians. Sizes are the first sample's, when the process had done nothing else."""
    times = {
        clock: statistics.median(sample[clock] for sample in samples) for clock in ("cpu", "wall")
    }
    return samples[0] | times | {"samples": len(samples)}
