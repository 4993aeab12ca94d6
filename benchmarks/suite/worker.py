"""One contender's process. It answers each workload that it reads with a sample, as JSON."""

import asyncio
import cProfile
import gc
import json
import multiprocessing
import pstats
import signal
import sys
import time

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.figures import least
from benchmarks.suite.sampler import Sampler
from benchmarks.suite.services import Services
from benchmarks.suite.workloads import KINDS, Workload

SAMPLE_SECONDS = 0.1
"""A short run is repeated until its sample has taken this long."""
SAMPLING_SECONDS = 0.4
"""Samples are taken for this long, and the least counts."""
TIMEOUT_SECONDS = 1200


async def best_sample(contender, workload, services, profile):
    if not KINDS[workload.kind].needs:  # Those that use a server warm their own connections.
        await Sampler(contender, services).prepare(workload.kind, 3)()  # for imports and caches
    sampler = Sampler(contender, services, at_least=SAMPLE_SECONDS, watch=profile)
    sample = sampler.prepare(workload.kind, workload.size)
    # Without the freeze, each full collection would cost most to whoever imports most.
    gc.collect()
    gc.freeze()
    began = time.perf_counter()
    samples = [await sample()]
    while KINDS[workload.kind].is_timed and time.perf_counter() - began < SAMPLING_SECONDS:
        samples.append(await sample())
    return least(samples)


def answer(contender, workload, services, profile_path):
    signal.alarm(
        TIMEOUT_SECONDS
    )  # Ends a workload that hangs, so that the others are still measured.
    profile = cProfile.Profile() if profile_path else None
    sample = asyncio.run(best_sample(contender, workload, services, profile))
    if profile:
        pstats.Stats(profile).dump_stats(profile_path)
    print(json.dumps(sample), file=sys.__stdout__, flush=True)


def main(name, services, profile_path=None):
    sys.stdout = sys.stderr
    contender, services = CONTENDERS[name].load(), Services(*json.loads(services))
    gc.freeze()  # A collection in a fork would have to copy every page that it looks at.
    for line in sys.stdin:
        workload = Workload.parse(line)
        arguments = contender, workload, services, profile_path
        if KINDS[workload.kind].process == "own":
            answer(*arguments)
            return
        fork = multiprocessing.get_context("fork").Process(target=answer, args=arguments)
        fork.start()
        fork.join()
        if fork.exitcode:
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
