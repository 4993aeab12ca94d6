"""How one sample of each workload is taken, in the contender's own process."""

import asyncio
import gc
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from benchmarks.suite.script import Script

MODEL_DELAY = 0.05
SOAK_WIDTH = 100


def memory(field="VmRSS"):
    """In bytes. From Linux's /proc, because `ru_maxrss` would inherit the parent's peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


class Sampler:
    """Short runs are repeated for `at_least` seconds of CPU. `watch` encloses what is timed."""

    def __init__(self, contender, url, *, at_least=0.0, watch=None):
        self._contender, self._url = contender, url
        self._at_least, self._watch = at_least, watch or nullcontext()

    def prepare(self, kind, size):
        """Build what the workload needs. Return an async function that takes one sample."""
        match kind:
            case "chain" | "cycle" | "fanout":
                arguments = [size]
            case "agent" | "handlers" | "traced":
                arguments = [Script(turns=size)]
            case "stream" | "traced_stream":
                arguments = [Script(chunks=size)]
            case "http":
                arguments = [Script(turns=size), self._url]
            case "http_stream":
                arguments = [Script(chunks=size), self._url]
            case _:
                return partial(getattr(self, f"_{kind}"), size)
        return partial(self._timed, getattr(self._contender, kind)(*arguments), self._at_least)

    async def _timed(self, run, at_least=0.0):
        gc.collect()
        runs, wall, cpu = 0, time.perf_counter(), time.process_time()
        with self._watch:
            while not runs or time.process_time() - cpu < at_least:
                await run()
                runs += 1
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        return {"cpu": cpu / runs, "wall": wall / runs}

    async def _build(self, nodes):
        built = []

        async def build():
            built.append(self._contender.chain(nodes))

        sample = await self._timed(build)
        await built[0]()
        return sample

    async def _sqlite(self, turns):
        script = Script(turns=turns, result_size=1024)
        with tempfile.TemporaryDirectory() as folder:
            async with self._contender.sqlite(script, f"{folder}/bench.db") as run:
                sample = await self._timed(run)
            return sample | {"disk": sum(file.stat().st_size for file in Path(folder).iterdir())}

    async def _crowd(self, runs):
        run = self._contender.agent(Script(turns=2, delay=MODEL_DELAY))
        sample = await self._timed(lambda: asyncio.gather(*(run() for _ in range(runs))))
        return sample | {"peak": memory("VmHWM")}

    async def _soak(self, runs):
        """Read the memory after each tenth of the runs."""
        readings = []

        async def lane(numbers):
            for _ in numbers:
                await run()

        async def soak():
            for tenth in range(10):
                numbers = iter(range(runs * tenth // 10, runs * (tenth + 1) // 10))
                await asyncio.gather(*(lane(numbers) for _ in range(SOAK_WIDTH)))
                readings.append(memory())

        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/bench.db"
            async with self._contender.soak(Script(turns=1), path, runs) as run:
                sample = await self._timed(soak)
        return sample | {"early": readings[0], "late": max(readings[1:])}
