"""What the compiler and the scheduler cost, in CPU time, with nodes that do nothing.

Run: python benchmarks/graphs.py
"""

import gc
import time
from collections.abc import AsyncIterator
from typing import Literal

import anyio

from graphflow import END, START, Chain, Graph, Workflow


def new_node():
    async def add_one(number: int) -> int:
        return number + 1

    return add_one


async def yielding(number: int) -> int:
    await anyio.lowlevel.checkpoint()
    return number + 1


def total(values: dict[str, int]) -> int:
    return sum(values.values())


def chain(size):
    """Each node is a function of its own, so that no signature is read from a cache."""
    graph, last = Graph(int, int), START
    for index in range(size):
        node = graph.add_node(f"n{index}", new_node())
        graph.add_edge(last, node)
        last = node
    graph.add_edge(last, END)
    return graph.compile()


def fan_out(size, action=None):
    graph = Graph(int, int, merge=total)
    for index in range(size):
        node = graph.add_node(f"n{index}", action or new_node())
        graph.add_edge(START, node)
        graph.add_edge(node, END)
    return graph.compile()


def workflow(size):
    flow, last = Workflow(int, int), START
    for index in range(size):
        last = flow.add_node(f"n{index}", new_node()).add_input(last)
    flow.end.add_input(last)
    return flow.compile()


def cycle(rounds):
    async def again(number: int) -> Literal["add", "END"]:
        return "add" if number < rounds else END

    graph = Graph(int, int)
    graph.add_node("add", new_node())
    graph.add_edge(START, "add")
    graph.add_branch("add", again, ["add", END])
    return graph.compile()


async def letters(count: int) -> AsyncIterator[str]:
    for _ in range(count):
        yield "a"


async def upper(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk.upper()


async def best(action, repeats=7):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        if hasattr(result := action(), "__await__"):
            await result
        times.append(time.process_time() - began)
    return min(times)


async def build_times(build):
    return await best(lambda: build(1000)), await best(lambda: build(10_000), 2)


async def main():
    for title, runnable, count in [
        ("a step of a chain of 100", chain(100), 100),
        ("a step of a chain of 10,000", chain(10_000), 10_000),
        ("a step of a Workflow of 100", workflow(100), 100),
        ("a round (node and route) of a cycle of 1,000", cycle(1000), 1000),
        ("a node of a fan-out of 1,000", fan_out(1000), 1000),
        ("a node of a fan-out of 10,000", fan_out(10_000), 10_000),
        ("a node that suspends, of a fan-out of 1,000", fan_out(1000, yielding), 1000),
        ("an invoke of one node", chain(1), 1),
    ]:
        seconds = await best(lambda runnable=runnable: runnable.invoke(0), 7 + 5000 // count)
        print(f"{title:50}{seconds / count * 1e6:8.1f} µs")

    piped = Chain(int).then(letters).then(upper).compile()

    async def read():
        async with piped.stream(20_000) as chunks:
            async for _ in chunks:
                pass

    print(f"{'a chunk through two nodes to the caller':50}{await best(read) / 0.02:8.1f} µs")
    print(
        f"\n{'building and compiling':24}{'1,000':>10}{'10,000':>11}{'growth':>9}{'with no GC':>12}"
    )
    for build in (chain, fan_out, workflow):
        small, large = await build_times(build)
        gc.disable()  # Its passes over all live objects are not the compiler's own work.
        bare_small, bare_large = await build_times(build)
        gc.enable()
        print(
            f"a {build.__name__:22}{small * 1e3:7.0f} ms{large * 1e3:8.0f} ms"
            f"{large / small:8.1f}x{bare_large / bare_small:11.1f}x"
        )


if __name__ == "__main__":
    anyio.run(main)
