"""Random graphs of streams give the same chunks however they are run."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, TypedDict

from hypothesis import given, settings
from hypothesis import strategies as st

from adk import Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, Message
from graphflow.testing import ScriptedModel
from tests.graphs.support import AT_ONCE, read, turns


class Row(TypedDict):
    name: str


@dataclass
class World:
    """The `deps` of one pass. With `asks`, nodes pause wherever they can."""

    timing: Random
    asks: bool = False
    tries: Counter = field(default_factory=Counter)

    async def dawdle(self):
        await turns(self.timing.choice([0, 0, 2, 9]))


async def text(ctx: Context, given: str) -> AsyncIterator[str]:
    for word in given.split():
        await ctx.deps.dawdle()
        yield word


async def records(ctx: Context, given: str) -> AsyncIterator[Row]:
    async for word in text(ctx, given):
        yield Row(name=word)


def describe(chunk):
    """The keys that a chunk lies under, and what it is."""
    if isinstance(chunk, dict) and "name" not in chunk:
        ((key, inner),) = chunk.items()
        return f"{key}.{describe(inner)}"
    return f":{(chunk.text, chunk.finish_reason) if isinstance(chunk, Message) else chunk!r}"


async def identity(chunk: Any) -> Any:
    return chunk


async def forwards(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for chunk in chunks:
        await ctx.deps.dawdle()
        yield chunk


async def steps(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for chunk in chunks:
        yield await ctx.step("copy", identity, chunk)


async def asks(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for chunk in chunks:
        if ctx.deps.asks:
            await ctx.interrupt(describe(chunk))
        yield chunk


async def flaky(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    ctx.deps.tries[ctx.address] += 1
    async for chunk in steps(ctx, chunks):
        yield chunk
        if ctx.deps.tries[ctx.address] == 1:
            raise ConnectionError


async def broken(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield await anext(chunks)
    raise ConnectionError


async def head(chunks: AsyncIterator[Any]) -> Any:
    return await anext(chunks)


async def delegates(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield await ctx.call(head, chunks)
    async for chunk in steps(ctx, chunks):
        yield chunk


async def by_first_chunk(chunks: AsyncIterator[Any]) -> bool:
    return "one" in describe(await anext(chunks))


async def report(ctx: Context, chunks: AsyncIterator[Any]) -> AsyncIterator[list[str]]:
    async for chunk in asks(ctx, chunks):
        yield [await ctx.step("describe", identity, describe(chunk))]


def random_chain(random, chain, depth, names):
    """Add stages that pass every chunk on, and put their names in `names`."""

    def name():
        names.append(f"n{len(names)}")
        return names[-1]

    def nested():
        return random_chain(random, Chain(Any), depth - 1, []).compile()

    for _ in range(random.randint(1, 2)):
        match random.randrange(9 if depth else 5):
            case 0 | 1:
                chain = chain.then(random.choice([forwards, steps, asks, delegates]), name=name())
            case 2:
                chain = chain.then(flaky, name=name(), retry=AT_ONCE)
            case 3:
                chain = chain.then(broken, name=name(), fallback=steps)
            case 4:
                chain = chain.then(forwards, name=name(), output_key="key")
            case 5:
                chain = chain.then(nested(), name=name(), retry=random.choice([None, AT_ONCE]))
            case 6 | 7:
                chain = chain.parallel({"left": nested(), "right": forwards})
            case 8:
                chain = chain.branch(by_first_chunk, {True: steps, False: forwards})
    return chain


def random_graph(seed, *, stops=False):
    random, names = Random(seed), ["report"]
    sources = [text, records, ScriptedModel(lambda request: "one three")]
    if random.random() < 0.4:
        chain = Chain(str).parallel({"a": random.choice(sources), "b": random.choice(sources)})
    else:
        chain = Chain(str).then(random.choice(sources), retry=random.choice([None, AT_ONCE]))
    chain = random_chain(random, chain, 1, names).then(report)
    return chain.compile(interrupt_before=names * stops, interrupt_after=names * stops)


def by_stream(lines):
    """Streams may interleave in any way, but each keeps its order.

    If the order differed between two passes of one run, the steps of `report` would show it.
    """
    return sorted(lines, key=lambda line: line.partition(":")[0])


async def expected_of(seed):
    return by_stream(await random_graph(seed).invoke("one three", deps=World(Random(0))))


SEEDS = st.integers(0, 2**32)


@settings(max_examples=20)
@given(seed=SEEDS)
async def test_streaming_and_pausing_everywhere_give_the_chunks_of_an_invoke(seed):
    expected, timing = await expected_of(seed), Random(seed)
    chunks = await read(random_graph(seed).stream("one three", deps=World(timing)))
    assert by_stream(line for (line,) in chunks) == expected

    runner, world = Runner(random_graph(seed, stops=True)), World(timing, asks=True)
    stream, asked = runner.stream("one three", checkpoint_id="run", deps=world), []
    while True:
        async with stream as run:
            chunks = [event.chunk async for event in run if event.kind == "output"]
            result = await run.result()
        if not result.interrupts:
            break
        asked += [ask.info for ask in result.interrupts if "/report/" in ask.address]
        stream = runner.stream_resume(
            "run", {ask.id: True for ask in result.interrupts}, deps=world
        )
    assert by_stream(result.output) == expected
    assert [line for (line,) in chunks] == asked == result.output


@settings(max_examples=8)
@given(seed=SEEDS)
async def test_a_crash_at_any_write_gives_the_chunks_of_an_invoke(seed):
    graph, expected, timing = random_graph(seed), await expected_of(seed), Random(seed)
    for write in count(1):
        store = CrashingStore(after=write)
        runner = Runner(graph, store=store)
        with suppress(SimulatedCrash):
            await runner.run("one three", checkpoint_id="run", deps=World(timing))
        done = [step for step in await runner.history("run") if step.status == "completed"]
        stored = [step.value for step in done if "/describe" in step.address]
        output = (await runner.resume("run", deps=World(timing))).output
        assert (by_stream(output), output[: len(stored)]) == (expected, stored)
        if not store.crashed:
            break
