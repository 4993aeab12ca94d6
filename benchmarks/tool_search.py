"""How well and how fast ToolSearch finds tools.

Run from the repository's root: python -m benchmarks.tool_search FOLDER [--minilm]

FOLDER holds `tools.json` ({name: description}) and `queries.jsonl` ({"query": ..., "tool": name}).
It needs the peer: `pip install bm25s`. `--minilm` adds all-MiniLM-L6-v2 as the embedder, from
Hugging Face, and needs `pip install onnxruntime "tokenizers>=1" huggingface_hub`.
The exit status is 1 if a recall is under its target.
"""

import argparse
import json
import random
import re
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import anyio
import bm25s
import numpy
import snowballstemmer

from graphflow import Tool
from graphflow.components.search import spelled_out
from middleware import ToolSearch

KEYWORD_TARGET, HYBRID_TARGET = 0.60, 0.75
MANY = 10_000


class MiniLM:
    """Remembers its vectors, so that a repeated search times the search and not the model."""

    def __init__(self, repository="Xenova/all-MiniLM-L6-v2"):
        from huggingface_hub import hf_hub_download
        from onnxruntime import InferenceSession, SessionOptions
        from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=256)
        self.tokenizer = tokenizer.compile()
        options = SessionOptions()
        options.intra_op_num_threads = 1  # Idle threads spin, which would slow the timed searches.
        self.session = InferenceSession(hf_hub_download(repository, "onnx/model.onnx"), options)
        self.known = {}

    async def embed(self, texts):
        for text in set(texts) - self.known.keys():
            ids = numpy.array([self.tokenizer.encode(text).ids], dtype=numpy.int64)
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            self.known[text] = self.session.run(None, inputs)[0][0].mean(axis=0)
        return [self.known[text].tolist() for text in texts]


class Peer:
    """The bm25s library with its defaults, English stop words and the same stemmer."""

    def __init__(self, tools):
        self.tools, self.index = tools, None
        self.stemmer = snowballstemmer.stemmer("english")

    def tokens(self, texts):
        return bm25s.tokenize(texts, stemmer=self.stemmer.stemWords, show_progress=False)

    async def search(self, query):
        if self.index is None:
            self.index = bm25s.BM25()
            texts = [f"{spelled_out(tool.name)} {tool.description}" for tool in self.tools]
            self.index.index(self.tokens(texts), show_progress=False)
        rows, _ = self.index.retrieve(self.tokens([query]), k=5, show_progress=False)
        return [self.tools[row] for row in rows[0]]


def valid_name(name):
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64]


def make_tool(name, description):
    parameters = {"type": "object", "properties": {}}
    return Tool(
        fn=lambda: "", name=valid_name(name), description=description, parameters=parameters
    )


def many_tools(descriptions):
    """Tools whose words are drawn from the real ones, so that common words stay common."""
    draw = random.Random(0)
    names, texts = list(descriptions), [text.split() for text in descriptions.values()]
    words = [word for text in texts for word in text]
    return [
        make_tool(
            f"{draw.choice(names)[:50]}_{number}",
            " ".join(draw.choices(words, k=len(draw.choice(texts)))),
        )
        for number in range(MANY)
    ]


async def recall(handler, cases):
    hits = [
        valid_name(case["tool"]) in [tool.name for tool in await handler.search(case["query"])]
        for case in cases
    ]
    return statistics.mean(hits)


async def speed(handler, queries):
    times = []
    for query in queries:
        start = time.perf_counter()
        await handler.search(query)
        times.append((time.perf_counter() - start) * 1000)
    building, *rest = times
    median, slow = statistics.median(rest), statistics.quantiles(rest, n=20)[-1]
    print(
        f"  {MANY:,} tools: median {median:.1f} ms, 95th percentile {slow:.1f} ms; "
        f"the first search, which builds the index, {building / 1000:.1f} s"
    )
    return median


async def main(folder, minilm):
    descriptions = json.loads((folder / "tools.json").read_bytes())
    lines = (folder / "queries.jsonl").read_bytes().splitlines()
    cases = [json.loads(line) for line in lines if line.strip()]
    tools = [make_tool(*item) for item in descriptions.items()]
    print(f"{len(tools)} tools, {len(cases):,} queries")
    setups = [("bm25s", Peer, 0), ("keywords", ToolSearch, KEYWORD_TARGET)]
    if minilm:
        setups.append(("hybrid", partial(ToolSearch, embedder=MiniLM()), HYBRID_TARGET))
    passed, many, medians = True, many_tools(descriptions), []
    for label, make, target in setups:
        found = await recall(make(tools), cases)
        passed &= found >= target
        print(f"{label}: recall@5 {found:.3f}" + (f" (target {target:.2f})" if target else ""))
        medians.append(await speed(make(many), [case["query"] for case in cases[:500]]))
        print(f"  the median is {medians[-1] / medians[0]:.1f} times that of bm25s")
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minilm", action="store_true")
    arguments = parser.parse_args()
    sys.exit(not anyio.run(main, arguments.folder, arguments.minilm))
