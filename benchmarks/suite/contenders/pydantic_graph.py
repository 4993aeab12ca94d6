"""Pydantic Graph."""

import asyncio
from dataclasses import dataclass
from itertools import pairwise

from pydantic_graph import BaseNode, End, GraphBuilder, reduce_sum

from benchmarks.suite.script import check


def new_builder(input_type=int):
    return GraphBuilder(input_type=input_type, output_type=int, auto_instrument=False)


def incrementer():
    async def increment(ctx):
        return ctx.inputs + 1

    return increment


def invoking(builder, expected, inputs=0):
    graph = builder.build()

    async def run():
        check(await graph.run(inputs=inputs, infer_name=False), expected)

    return run


class PydanticGraph:
    def chain(self, size):
        builder = new_builder()
        steps = [builder.step(incrementer(), node_id=f"n{index}") for index in range(size)]
        for source, target in pairwise([builder.start_node, *steps, builder.end_node]):
            builder.add_edge(source, target)
        return invoking(builder, size)

    def cycle(self, size):
        """A node that returns its successor, which is faster than a step and a decision."""

        @dataclass
        class Loop(BaseNode[None, None, int]):
            x: int

            async def run(self, ctx) -> "Loop | End[int]":
                x = self.x + 1
                return Loop(x) if x < size else End(x)

        builder = new_builder(Loop)
        builder.add(builder.node(Loop), builder.edge_from(builder.start_node).to(Loop))
        return invoking(builder, size, Loop(0))

    def fanout(self, size):
        builder = new_builder()

        @builder.step
        async def split(ctx):
            return range(size)

        @builder.step
        async def work(ctx):
            await asyncio.sleep(0)
            return ctx.inputs

        join = builder.join(reduce_sum, initial=0)
        builder.add_edge(builder.start_node, split)
        builder.add_mapping_edge(split, work)
        builder.add_edge(work, join)
        builder.add_edge(join, builder.end_node)
        return invoking(builder, sum(range(size)))
