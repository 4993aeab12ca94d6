from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import pairwise

import anyio
import pytest

from callbacks import CallbackHandler
from graphflow import END, START, CompileError, Graph, RetryPolicy

AT_ONCE = RetryPolicy(max_retries=2, initial_delay=0)


@dataclass
class Item:
    sku: str
    count: int = 1

    @property
    def label(self) -> str:
        return f"{self.count} {self.sku}"


def wire(edges, nodes, input_type=str, output_type=str, **options):
    """A Graph with edges such as "START>a>END START>b". A node is `action` or `(action, {...})`."""
    graph = Graph(input_type, output_type, **options)
    for name, node in nodes.items():
        action, node_options = node if isinstance(node, tuple) else (node, {})
        if action is None:
            graph.add_passthrough(name, **node_options)
        else:
            graph.add_node(name, action, **node_options)
    for path in edges.split():
        names = path.split(">")
        for source, target in pairwise(names):
            graph.add_edge(source, target)
    return graph


def loop(action, route, value_type=int, **options):
    graph = wire(f"{START}>again", {"again": action}, value_type, value_type, **options)
    graph.add_branch("again", route, ["again", END])
    return graph


def problems_of(builder, **options):
    with pytest.raises(CompileError) as caught:
        builder.compile(**options)
    return caught.value.problems


def only_problem(builder, code, **options):
    problems = problems_of(builder, **options)
    assert [problem.code for problem in problems] == [code], problems
    return problems[0]


async def read(stream):
    async with stream as chunks:
        return [chunk async for chunk in chunks]


async def feed(*chunks):
    for chunk in chunks:
        yield chunk


async def turns(count):
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


async def same(text: str) -> str:
    return text


async def upper(text: str) -> str:
    return text.upper()


async def length(text: str) -> int:
    return len(text)


async def add_one(number: int) -> int:
    return number + 1


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def shout(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk.upper()


async def count_to(limit: int) -> AsyncIterator[int]:
    for number in range(1, limit + 1):
        yield number


def joined(values: dict[str, str]) -> str:
    return "+".join(values.values())


def total(values: dict[str, int]) -> int:
    return sum(values.values())


class Recorder(CallbackHandler):
    def __init__(self):
        self.log = []
        self.infos = []

    def on_start(self, info, input):
        self.infos.append(info)
        self.log.append(("start", info.address, input))

    def on_chunk(self, info, chunk, token):
        self.log.append(("chunk", info.address, chunk))

    def on_end(self, info, output, token):
        self.log.append(("end", info.address, output))

    def on_error(self, info, error, token):
        self.log.append(("error", info.address, str(error)))

    def on_interrupt(self, info, interrupts, token):
        self.log.append(("pause", info.address, None))

    @property
    def started(self):
        return [info.address for info in self.infos]
