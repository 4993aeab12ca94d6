"""One contender on one workload: answers each line of input with a sample, as a line of JSON."""

import asyncio
import cProfile
import gc
import json
import pstats
import sys

from benchmarks.suite.contenders import CONTENDERS
from benchmarks.suite.sampler import Sampler
from benchmarks.suite.workloads import Workload

SHORTEST_SAMPLE = 0.1  # seconds of CPU


async def serve(name, workload, url, profile, replies):
    contender = CONTENDERS[name].load()
    await Sampler(contender, url).prepare(workload.kind, 3)()  # warms lazy imports and caches
    sampler = Sampler(contender, url, at_least=SHORTEST_SAMPLE, watch=profile)
    sample = sampler.prepare(workload.kind, workload.size)
    # Or each full collection would cost most to whoever imports most.
    gc.collect()
    gc.freeze()
    for _ in sys.stdin:  # Blocking is fine: the loop has nothing to do between samples.
        print(json.dumps(await sample()), file=replies, flush=True)


def main(name, workload, url, profile_path=None):
    replies, sys.stdout = sys.stdout, sys.stderr
    profile = cProfile.Profile() if profile_path else None
    asyncio.run(serve(name, Workload.parse(workload), url, profile, replies))
    if profile:
        pstats.Stats(profile).dump_stats(profile_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
