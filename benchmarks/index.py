"""What a document index costs as it grows: time and memory for indexing and for search.

Run from the repository's root: python -m benchmarks.index [--kinds ...] [SIZE ...]
It needs Linux, and for PostgreSQL the server of `make test-services`. Each index gets a new process
and a new server. The chunks are made up, and the embedder takes almost no time.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import string
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
import numpy

from adk.stores import PostgresIndex, PostgresStore
from graphflow.components import Document, DocumentIndex
from graphflow.messages.document import as_chunks
from tests.services import PostgresServer, find_binaries_with_pgvector

KINDS = ["file", "postgres"]
DIMENSIONS = 384
WORDS_IN_A_CHUNK = 120
CHUNKS_IN_A_FILE = 20
REPEATS = 30


class Embedder:
    async def embed(self, texts):
        seeds = (numpy.random.default_rng(zlib.crc32(text.encode())) for text in texts)
        return [seed.standard_normal(DIMENSIONS).tolist() for seed in seeds]


class Corpus:
    """Words that are as unevenly common as a language's, by Zipf's law."""

    def __init__(self):
        self.dice = dice = random.Random(1)
        self.words = ["the", "of", "and", "to", "a", "in", "is", "that", "for", "it", "with", "on"]
        self.words += [
            "".join(dice.choices(string.ascii_lowercase, k=dice.randint(4, 11)))
            for _ in range(50_000)
        ]
        self.odds = [*itertools.accumulate(1 / place for place in range(1, len(self.words) + 1))]

    def text(self, words):
        return " ".join(self.dice.choices(self.words, cum_weights=self.odds, k=words))

    def file(self, number):
        whole = Document("", id=f"{number}.md", metadata={"shelf": number % 10})
        texts = (self.text(WORDS_IN_A_CHUNK) for _ in range(CHUNKS_IN_A_FILE))
        return as_chunks(whole, map(Document, texts))


def stat(pid):
    """The fields of a process's stat file, from its state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def megabytes(pid, file, field):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(field)), 0) / 1024


def sum_over(server, measure):
    """Add up a measure of each of the server's processes."""
    if server is None:
        return 0
    parent, total = (server.data / "postmaster.pid").read_text().split()[0], 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has ended.
            if parent in (process.name, stat(process.name)[1]):
                total += measure(process.name)
    return total


def cpu_seconds(pid):
    """Its own, and those of its children that have ended."""
    return sum(map(int, stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


async def measure(kind, size, stack):
    corpus, server = Corpus(), None
    queries = [corpus.text(8) for _ in range(REPEATS)]
    edits = [corpus.file(number) for number in range(REPEATS)]
    chunks = [chunk for number in range(size // CHUNKS_IN_A_FILE) for chunk in corpus.file(number)]
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "index.db")
    if kind == "postgres":
        server = PostgresServer(binaries=find_binaries_with_pgvector())
        stack.callback(server.remove)
        server.create()
        server.start()
        server.execute("ALTER SYSTEM SET fsync = on")  # The tests do without it.
        server.restart()

    def open_index():
        if server is None:
            return DocumentIndex(path, embedder=Embedder())
        return PostgresIndex(PostgresStore(server.url), embedder=Embedder())

    def report(what, figure):
        print(f"{kind:9}{size:>8,}  {what:28}{figure}", flush=True)

    @asynccontextmanager
    async def timed(what, repeats=1):
        theirs, ours = sum_over(server, cpu_seconds), time.process_time()
        start = time.perf_counter()
        yield
        wall, ours = time.perf_counter() - start, time.process_time() - ours
        theirs = sum_over(server, cpu_seconds) - theirs
        wall, cpu, theirs = (1000 * seconds / repeats for seconds in (wall, ours + theirs, theirs))
        report(what, f"{wall:9,.0f} ms, {cpu:9,.0f} ms CPU, of which {theirs:,.0f} in the server")

    before, index = megabytes("self", "status", "VmRSS"), open_index()
    async with timed("index all"):
        await index.replace_all(chunks)
    report("peak memory to index", f"{megabytes('self', 'status', 'VmHWM') - before:9,.0f} MB")
    async with timed("index all again, unchanged"):
        await index.replace_all(chunks)
    await index.search("warm up")
    for what, where in (("search", None), ("search a tenth", {"shelf": 3})):
        async with timed(what, REPEATS):
            for query in queries:
                assert len(await index.search(query, where=where)) == 5
    async with timed("index one edited file", REPEATS):
        for edit in edits:
            await index.add(edit)
    async with timed("delete one, then search", REPEATS):
        for number, query in enumerate(queries, REPEATS):
            await index.delete(where={"parent_id": f"{number}.md"})
            await index.search(query)
    async with timed("delete one file", REPEATS):
        for number in range(REPEATS):
            await index.delete(where={"parent_id": f"{number}.md"})

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as elsewhere:
        wall, cpu, memory = elsewhere.submit(first_search, server.url if server else path).result()
    report(
        "first search of a process", f"{wall * 1000:9,.0f} ms, {cpu * 1000:9,.0f} ms its own CPU"
    )
    report("peak memory to search", f"{memory:9,.0f} MB")
    if server is None:
        report("disk", f"{path.stat().st_size / 2**20:9,.0f} MB")
    else:
        memory = sum_over(server, lambda pid: megabytes(pid, "smaps_rollup", "Pss:"))
        report("the server's memory", f"{memory:9,.0f} MB")
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        report("disk", f"{server.execute(query)[0][0] / 2**20:9,.0f} MB")


def first_search(place):
    """The seconds, the CPU seconds and the megabytes that a new process needs for one search."""
    before = megabytes("self", "status", "VmRSS")
    wall, cpu = time.perf_counter(), time.process_time()
    if isinstance(place, Path):
        index = DocumentIndex(place, embedder=Embedder())
    else:
        index = PostgresIndex(PostgresStore(place), embedder=Embedder())
    assert anyio.run(index.search, "warm up")
    memory = megabytes("self", "status", "VmHWM") - before
    return time.perf_counter() - wall, time.process_time() - cpu, memory


def run(kind, size):
    with ExitStack() as stack:
        anyio.run(measure, kind, size, stack)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's idle threads would count as CPU time.
    for kind, size in itertools.product(options.kinds, options.sizes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(run, kind, size).result()
