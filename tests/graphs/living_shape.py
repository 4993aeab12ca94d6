"""A shape as a real Graph, whose nodes are of every style and take as long as a seed says."""

import json
import zlib
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any

import networkx

from graphflow import Chain, Context, Graph, RetryPolicy, concat_dicts
from graphflow.shape import analyse
from tests.graphs.shape_notation import parse
from tests.graphs.support import turns

Value = dict[str, Any]


@dataclass
class World:
    """The `deps` of a run. `trouble` is awaited, with the Context, at each node's every turn."""

    timing: Random
    trouble: Any = None
    finished: list = field(default_factory=list)
    tries: Counter = field(default_factory=Counter)
    open: int = 0

    async def dawdle(self, ctx):
        await turns(self.timing.choice([0, 0, 1, 3, 9]))
        if self.trouble:
            await self.trouble(ctx)

    @contextmanager
    def inside(self):
        self.open += 1
        try:
            yield
        finally:
            self.open -= 1


def digest(value):
    return f"{zlib.crc32(json.dumps(value, sort_keys=True).encode()):x}"


def tally(value: Value, state: dict[str, int]) -> Value:
    state["calls"] = state.get("calls", 0) + 1
    return value


def node_styles(name, *, merges):
    """Each gives `{name: ...}`, which depends on all of its input."""

    async def plain(ctx: Context, value: Value) -> Value:
        with ctx.deps.inside():
            await ctx.deps.dawdle(ctx)
        ctx.deps.finished.append((ctx.address, digest(value)))
        return {name: digest(value)}

    async def producer(ctx: Context, value: Value) -> AsyncIterator[Value]:
        with ctx.deps.inside():
            for _ in range(40):  # More than a producer may be ahead by.
                yield {name: "."}
            yield await plain(ctx, value)

    async def collector(ctx: Context, chunks: AsyncIterator[Value]) -> Value:
        return await plain(ctx, concat_dicts([chunk async for chunk in chunks]))

    async def transformer(ctx: Context, chunks: AsyncIterator[Value]) -> AsyncIterator[Value]:
        with ctx.deps.inside():
            yield {name: "~"}
            yield await collector(ctx, chunks)

    async def flaky(ctx: Context, chunks: AsyncIterator[Value]) -> AsyncIterator[Value]:
        ctx.deps.tries[ctx.address] += 1
        if ctx.deps.tries[ctx.address] == 1:
            yield {name: f"discarded after {await anext(chunks)}"}
            raise ConnectionError
        yield await collector(ctx, chunks)

    retry = RetryPolicy(initial_delay=0, retry_on=ConnectionError)
    pieces = {"concat": concat_dicts}
    nested = Chain(Value).then(transformer, **pieces).compile()
    arms = {f"{name}1": nested, f"{name}2": plain}
    return [
        (plain, {}),
        (producer, pieces),
        (collector, {}),
        (transformer, pieces),
        (nested, {}),
        (flaky, {"retry": retry}),
        (None, {"output_key": name}),
        (transformer, {"merge": dict, **pieces})
        if merges
        else (producer, {"pre": tally, "post": tally, **pieces}),
        (Chain(Value).parallel(arms).compile(), {}),
    ]


def route_for(wiring, shape, node, way, seed, *, early):
    """Picks by the seed and the round, and after three rounds makes for END."""
    targets = {
        at: [to for way in ways for to in way.targets] for at, ways in enumerate(wiring.exits)
    }
    distance = networkx.shortest_path_length(networkx.DiGraph(targets), target=1)

    def pick(ctx):
        visit = int(ctx.address.partition("#")[2] or 1)
        random = Random(f"{seed} {ctx.address}")
        picks = random.sample(way.targets, random.randint(1, len(way.targets)))
        picks = [min(way.targets, key=distance.get)] if visit > 3 else picks
        names = wiring.named(to for to in picks if not shape.splits_a_loop(node, [picks[0], to]))
        return set(names) if way.pick == "some" else names[0]

    async def on_value(ctx: Context, value: Value):
        return pick(ctx)

    async def on_first_chunk(ctx: Context, chunks: AsyncIterator[Value]):
        await anext(chunks)
        return pick(ctx)

    route = on_first_chunk if early else on_value
    route.__annotations__["return"] = set[str] if way.pick == "some" else str
    return route


def connect(graph, wiring, route_of):
    for node, ways in enumerate(wiring.exits):
        for way in ways:
            source, targets = wiring.names[node], wiring.named(way.targets)
            if way.pick == "all":
                graph.add_edge(source, *targets)
            else:
                graph.add_branch(source, route_of(node, way), targets)
    return graph


def living(text, seed, *, stops=False):
    wiring, random = parse(text), Random(seed)
    shape = analyse(wiring.exits)
    graph = Graph(Value, Value, state=dict[str, int])
    for node, name in enumerate(wiring.names[2:], 2):
        action, options = random.choice(node_styles(name, merges=node in shape.merges))
        if action is None:
            graph.add_passthrough(name, **options)
        else:
            graph.add_node(name, action, **options)

    def route_of(node, way):
        return route_for(wiring, shape, node, way, seed, early=random.random() < 0.5)

    connect(graph, wiring, route_of)
    before, after = ([n for n in wiring.names[2:] if stops and random.random() < 0.1] for _ in "ba")
    return graph.compile(interrupt_before=before, interrupt_after=after)
