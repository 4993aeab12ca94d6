"""A stream that its readers stopped early never reaches a new consumer as if it were whole."""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count

import anyio
import pytest

from adk import CheckpointMismatchError, MemoryStore, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import END, START, Chain, Context, Graph, Workflow

WHOLE = "abcdef"


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter
        await anyio.sleep(0.005)


async def at_once(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def relay(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk


async def first(chunks: AsyncIterator[str]) -> str:
    return await anext(chunks)


async def first_as_stream(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    yield await anext(chunks)


async def read_all(chunks: AsyncIterator[str]) -> str:
    return "".join([chunk async for chunk in chunks])


async def take_all(text: str) -> str:
    return text


async def ask(ctx: Context, text: str) -> str:
    await ctx.interrupt("Go on?")
    return text


def graph(line, *added, name="job"):
    """The nodes of `line` one after another, and for each `(source, node)` one more consumer."""
    built = Graph(str, dict[str, str], name=name)
    last = START
    for key, node in line.items():
        if node is None:
            built.add_passthrough(key)
        else:
            built.add_node(key, node)
        built.add_edge(last, key)
        last = key
    for index, (source, node) in enumerate([(last, ask), *added]):
        key = f"new{index}" if index else "ask"
        built.add_node(key, node, output_key=key)
        built.add_edge(source, key)
        built.add_edge(key, END)
    return built.compile()


async def paused(target):
    store = MemoryStore()
    result = await Runner(target, store=store).run(WHOLE, checkpoint_id="r")
    return store, {result.interrupts[0].id: True}


NESTED = Chain(str, name="inner").then(letters).compile()
LINES = [
    ({"source": letters, "first": first}, "source"),
    ({"source": letters, "pass": None, "first": first}, "pass"),
    ({"source": letters, "relay": relay, "first": first}, "source"),
    ({"source": letters, "relay": relay, "first": first}, "relay"),
    ({"source": NESTED, "first": first}, "source"),
]


@pytest.mark.parametrize("consumer", [read_all, take_all])
@pytest.mark.parametrize("line, tapped", LINES)
async def test_a_new_consumer_is_refused_until_the_resume_keeps_the_part(line, tapped, consumer):
    store, answers = await paused(graph(line))
    deployed, journal = Runner(graph(line, (tapped, consumer)), store=store), await store.read("r")
    for attempt in (deployed.check("r"), deployed.resume("r", answers)):
        with pytest.raises(CheckpointMismatchError, match=r"only a part.*'new1'") as refusal:
            await attempt
    assert await store.read("r") == journal
    assert list(refusal.value.choices) == ["keep"]

    await deployed.resume("r", on_changed={refusal.value.address: "keep"})
    further = graph(line, (tapped, consumer), (tapped, consumer))
    with pytest.raises(CheckpointMismatchError, match="'new2'"):
        await Runner(further, store=store).resume("r", answers)
    part = (await deployed.resume("r", answers)).output["new1"]
    assert WHOLE.startswith(part)
    assert part != WHOLE


async def test_only_a_stream_that_was_cut_short_lists_its_consumers():
    store, _ = await paused(graph({"whole": letters, "cut": letters, "first": first}))
    (record,) = [record for record in await store.read("r") if b"consumers" in record]
    assert b'"address":"job/cut"' in record
    assert b'"consumers":["job/first"]' in record


async def test_a_fork_at_the_producer_gives_the_new_consumer_all_of_it():
    line = {"source": letters, "first": first}
    store, _ = await paused(graph(line))
    deployed = Runner(graph(line, ("source", read_all)), store=store)
    await deployed.fork("r", "anew", at="job/source")
    (interrupt,) = (await deployed.resume("anew")).interrupts
    result = await deployed.resume("anew", {interrupt.id: True})
    assert result.output == {"ask": "a", "new1": WHOLE}


@pytest.mark.parametrize(
    "line, tapped, expected",
    [
        ({"source": letters, "all": read_all}, "source", WHOLE),
        ({"source": at_once, "first": first}, "source", WHOLE),
        ({"source": letters, "first": first}, "first", "a"),
        ({"source": letters, "first": first_as_stream, "all": read_all}, "first", "a"),
    ],
)
async def test_what_was_stored_whole_takes_a_new_consumer(line, tapped, expected):
    store, answers = await paused(graph(line))
    result = await Runner(graph(line, (tapped, read_all)), store=store).resume("r", answers)
    assert result.output["new1"] == expected


@pytest.mark.parametrize("resumes_first", [False, True])
@pytest.mark.parametrize("line, tapped", LINES)
async def test_no_crash_lets_the_part_pass_for_the_whole(line, tapped, resumes_first):
    for write in count(1):
        store = CrashingStore(after=write)
        with suppress(SimulatedCrash):
            await Runner(graph(line), store=store).run(WHOLE, checkpoint_id="r")
        if not store.crashed:
            break
        if resumes_first:
            assert (await Runner(graph(line), store=store).resume("r")).status == "interrupted"
        deployed = Runner(graph(line, (tapped, read_all)), store=store)
        with suppress(CheckpointMismatchError):
            (interrupt,) = (await deployed.resume("r")).interrupts
            assert (await deployed.resume("r", {interrupt.id: True})).output["new1"] == WHOLE


async def test_a_new_consumer_within_a_nested_graph_is_refused():
    def outer(*added):
        inner = graph({"pass": None, "first": first}, *added, name="inner")
        return Chain(str, name="job").then(letters).then(inner).compile()

    store, answers = await paused(outer())
    with pytest.raises(CheckpointMismatchError, match="'inner/new1'"):
        await Runner(outer(("pass", read_all)), store=store).resume("r", answers)
    assert (await Runner(outer(), store=store).resume("r", answers)).output == {"ask": "a"}


async def test_a_workflows_output_is_a_consumer_too():
    def workflow(*outputs):
        built = Workflow(str, dict[str, str], name="job")
        for name, node, source in [
            ("source", letters, START),
            ("first", first, "source"),
            ("ask", ask, "first"),
        ]:
            built.add_node(name, node).add_input(source)
        for output in outputs:
            built.end.add_input(output, {output: ""})
        return built.compile()

    store, answers = await paused(workflow("ask"))
    with pytest.raises(CheckpointMismatchError, match="only a part"):
        await Runner(workflow("ask", "source"), store=store).resume("r", answers)
    assert (await Runner(workflow("ask"), store=store).resume("r", answers)).output == {"ask": "a"}
