"""How one sample of each workload is taken, in the contender's own process."""

import asyncio
import gc
import os
import shutil
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.suite.script import Script, Talk
from benchmarks.suite.workloads import KINDS

MODEL_DELAY = 0.05
SOAK_WIDTH = 100
TIMED_TURNS = 5


def memory(field="VmRSS"):
    """In bytes. From Linux's /proc, because `ru_maxrss` would inherit the parent's peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def disk(folder):
    return sum(file.stat().st_size for file in Path(folder).iterdir())


class Sampler:
    """Short runs are repeated for `at_least` seconds. `watch` encloses what is timed."""

    def __init__(self, contender, services, *, at_least=0.0, watch=None):
        self.services, self.at_least = services, at_least
        self._contender, self._watch = contender, watch or nullcontext()

    def prepare(self, kind, size):
        """Build what the workload needs. Return an async function that takes one sample.

        A kind is a function in `alone`, a plain method of the contender, or `_KIND` of this class.
        """
        if module := KINDS[kind].alone:
            return partial(resolve_name(f"benchmarks.suite.alone.{module}:{kind}"), self, size)
        match kind:
            case "chain" | "cycle" | "fanout":
                arguments = [size]
            case "agent" | "handlers" | "traced":
                arguments = [Script(turns=size)]
            case "stream" | "traced_stream":
                arguments = [Script(chunks=size)]
            case "http":
                arguments = [Script(turns=size), self.services.chat]
            case "http_stream":
                arguments = [Script(chunks=size), self.services.chat]
            case _:
                return partial(getattr(self, f"_{kind}"), size)
        return partial(self.repeated, getattr(self._contender, kind)(*arguments))

    async def timed(self, run, *, times=1, at_least=0.0):
        """The mean CPU and wall seconds of a run."""
        gc.collect()
        runs, wall, cpu = 0, time.perf_counter(), time.process_time()
        with self._watch:
            while runs < times or time.perf_counter() - wall < at_least:
                await run()
                runs += 1
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        return {"cpu": cpu / runs, "wall": wall / runs}

    async def repeated(self, run):
        return await self.timed(run, at_least=self.at_least)

    @contextmanager
    def new_file(self):
        """The path for a database, in an empty folder."""
        with tempfile.TemporaryDirectory(dir=self.services.folder) as folder:
            yield Path(folder, "bench.db")

    async def kept_file(self, name, fill):
        """A database that takes long to `fill`, and so is made once for all rounds."""
        kept = Path(self.services.folder, name)
        if not kept.exists():
            with self.new_file() as path:
                await fill(path)
                path.parent.rename(kept)
        return kept / "bench.db"

    @asynccontextmanager
    async def copied_file(self, name, fill):
        """A copy of a kept file, for a sample that changes it."""
        kept = await self.kept_file(name, fill)
        with self.new_file() as path:
            shutil.copytree(kept.parent, path.parent, dirs_exist_ok=True)
            with path.open("rb") as file:
                os.fsync(file.fileno())  # Otherwise the first commit would wait for the whole copy.
            yield path

    async def _build(self, nodes):
        built = []

        async def build():
            built.append(self._contender.chain(nodes))

        sample = await self.timed(build)
        await built[0]()
        return sample

    async def _sqlite(self, turns):
        script = Script(turns=turns, result_size=1024)
        with self.new_file() as path:
            async with self._contender.sqlite(script, str(path)) as run:
                sample = await self.timed(run)
            return sample | {"disk": disk(path.parent)}

    async def _conversation(self, turns):
        name, fill = f"{type(self._contender).__name__}-{turns}", self._contender.earlier_turns
        async with (
            self.copied_file(name, lambda path: fill(str(path), turns)) as path,
            self._contender.conversation(Talk(turns), str(path)) as turn,
        ):
            await turn()
            return await self.timed(turn, times=TIMED_TURNS)

    async def _steps(self, count):
        with self.new_file() as path:
            return await self._function(count, f"sqlite:///{path}")

    async def _pg_steps(self, count):
        return await self._function(count, self.services.postgres)

    async def _function(self, count, url):
        async with self._contender.function(count, url) as run:
            return min([await self.repeated(run) for _ in range(3)], key=itemgetter("wall"))

    async def _crowd(self, runs):
        run = self._contender.agent(Script(turns=2, delay=MODEL_DELAY))
        sample = await self.timed(lambda: asyncio.gather(*(run() for _ in range(runs))))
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

        with self.new_file() as path:
            async with self._contender.soak(Script(turns=1), str(path), runs) as run:
                sample = await self.timed(soak)
        return sample | {"early": readings[0], "late": max(readings[1:])}
