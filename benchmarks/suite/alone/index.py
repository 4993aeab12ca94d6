"""A document index, with made-up chunks and an embedder that takes almost no time."""

import itertools
import random
import string
import zlib
from contextlib import closing
from functools import partial

import numpy
import psycopg

from adk.stores import PostgresIndex, PostgresStore
from benchmarks.suite.script import check
from graphflow.components import Document, DocumentIndex
from graphflow.messages.document import as_chunks

DIMENSIONS = 384
WORDS_IN_A_CHUNK = 120
CHUNKS_IN_A_FILE = 20
WORDS_IN_A_QUERY = 8
REPEATS = 10
VACUUM = "VACUUM ANALYZE"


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


async def _measure(sampler, open_index, size, settle=lambda: None):
    """Its CPU and wall times are those of indexing all the chunks."""

    async def search():
        check(len(await index.search(next(queries))), 5)

    corpus, files = Corpus(), range(max(1, size // CHUNKS_IN_A_FILE))
    chunks = [chunk for number in files for chunk in corpus.file(number)]
    queries = iter([corpus.text(WORDS_IN_A_QUERY) for _ in range(REPEATS + 1)])
    edits = [corpus.file(number) for number in range(REPEATS)]
    remaining, edited = iter(edits), edits[0][0]
    index = open_index()
    sample = await sampler.timed(lambda: index.replace_all(chunks))
    settle()
    index = open_index()
    first = await sampler.timed(search)
    searching = await sampler.timed(search, times=REPEATS)
    editing = await sampler.timed(lambda: index.add(next(remaining)), times=REPEATS)
    check((await index.search(edited.text))[0].text, edited.text)
    return sample | {"first": first["wall"], "search": searching["wall"], "edit": editing["wall"]}


async def index(sampler, size):
    with sampler.new_file() as path:
        return await _measure(sampler, lambda: DocumentIndex(path, embedder=Embedder()), size)


async def pg_index(sampler, size):
    """The server would vacuum in the background, at the cost of whatever is timed then."""
    url = sampler.services.pgvector
    with psycopg.connect(url, autocommit=True) as connection:
        with closing(PostgresStore(url, schema="bench")) as store:
            open_index = partial(PostgresIndex, store, embedder=Embedder())
            sample = await _measure(sampler, open_index, size, lambda: connection.execute(VACUUM))
        connection.execute("DROP SCHEMA bench CASCADE")
    return sample
