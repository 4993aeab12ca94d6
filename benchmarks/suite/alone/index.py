"""A document index, with made-up chunks and an embedder that takes almost no time."""

import asyncio
import itertools
import multiprocessing
import os
import random
import string
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy
import psycopg

from adk.stores import PostgresIndex, PostgresStore
from benchmarks.suite.sampler import memory
from benchmarks.suite.script import check
from graphflow.components import Document, DocumentIndex
from graphflow.messages.document import as_chunks

DIMENSIONS = 384
WORDS_IN_A_CHUNK = 120
CHUNKS_IN_A_FILE = 20
WORDS_IN_A_QUERY = 8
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
        self.weights = [*itertools.accumulate(1 / place for place in range(1, len(self.words) + 1))]

    def text(self, words):
        return " ".join(self.dice.choices(self.words, cum_weights=self.weights, k=words))

    def file(self, number):
        whole = Document("", id=f"{number}.md", metadata={"shelf": number % 10})
        texts = (self.text(WORDS_IN_A_CHUNK) for _ in range(CHUNKS_IN_A_FILE))
        return as_chunks(whole, map(Document, texts))


def _open(place):
    if isinstance(place, Path):
        return DocumentIndex(place, embedder=Embedder())
    return PostgresIndex(PostgresStore(place, schema="bench"), embedder=Embedder())


def _stat(pid):
    """A process's fields after its name: [1] is its parent, and [11:15] are its CPU ticks."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _cpu(server):
    """Seconds of this process, and of the server with this id and all its children."""
    ticks = 0
    for process in Path("/proc").glob("[0-9]*") if server else ():
        with suppress(OSError):  # It has ended.
            if server in (process.name, (stat := _stat(process.name))[1]):
                ticks += sum(map(int, stat[11:15]))
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


async def _timed(server, calls):
    began = _cpu(server)
    for call in calls:
        await call()
    return (_cpu(server) - began) / len(calls)


async def _fill(place, size, server):
    corpus, files = Corpus(), range(max(1, size // CHUNKS_IN_A_FILE))
    chunks = [chunk for number in files for chunk in corpus.file(number)]
    before, index = memory(), _open(place)
    seconds = await _timed(server, [lambda: index.replace_all(chunks)])
    return {"cpu": seconds, "peak": memory("VmHWM") - before}


async def _use(place, size, server):
    async def search(query):
        check(len(await index.search(query)), 5)

    corpus = Corpus()
    searches = [partial(search, corpus.text(WORDS_IN_A_QUERY)) for _ in range(REPEATS + 1)]
    edits = [corpus.file(number) for number in range(REPEATS)]
    before, index = memory(), _open(place)
    sample = {
        "first": await _timed(server, searches[:1]),
        "search": await _timed(server, searches[1:]),
        "held": memory("VmHWM") - before,
        "edit": await _timed(server, [partial(index.add, edit) for edit in edits]),
    }
    check((await index.search(edits[0][0].text))[0].text, edits[0][0].text)
    return sample


def _run(phase, *arguments):
    return asyncio.run(phase(*arguments))


def _measure(place, size, server=None, settle=lambda: None):
    """Each phase has a new process, so that its peak of memory is its own."""
    sample, began = {}, time.perf_counter()
    for phase in _fill, _use:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            sample |= process.submit(_run, phase, place, size, server).result()
        settle()
    return sample | {"wall": time.perf_counter() - began}


async def index(sampler, size):
    with sampler.new_file() as path:
        return _measure(path, size)


async def pg_index(sampler, size):
    """The server would vacuum in the background, at the cost of whatever is timed then."""
    url = sampler.services.pgvector
    with psycopg.connect(url, autocommit=True) as connection:
        server = _stat(connection.info.backend_pid)[1]
        sample = _measure(url, size, server, lambda: connection.execute("VACUUM ANALYZE"))
        connection.execute("DROP SCHEMA bench CASCADE")
    return sample
