"""A reader gets the same chunks on every pass, and records are never fused."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Any, TypedDict

import pytest

from adk import CheckpointMismatchError, MemoryStore, Runner, SQLiteStore
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, InvalidValueError, Message, concat_dicts, for_each
from graphflow.models import ChatModel, ToolCallFragment
from graphflow.testing import BrokenStream, ScriptedModel, tool_call
from tests.graphs.support import (
    AT_ONCE,
    count_to,
    feed,
    letters,
    only_problem,
    read,
    shout,
    turns,
    upper,
    wire,
)


class Row(TypedDict):
    name: str
    age: int


ROWS = [{"name": "Ann", "age": 30}, {"name": "Bob", "age": 41}]


async def rows(query: str) -> AsyncIterator[Row]:
    for row in ROWS:
        yield Row(**row)


def source_of(chunks, chunk_type=Any):
    async def source(_: str) -> AsyncIterator[chunk_type]:
        for chunk in chunks:
            yield chunk

    return source


async def gather(chunks: AsyncIterator[Any]) -> list[Any]:
    return [chunk async for chunk in chunks]


async def forward(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    async for chunk in chunks:
        yield chunk


async def finish(runner, value):
    """Run to the end, and answer every interrupt with True."""
    result = await runner.run(value, checkpoint_id="run")
    assert result.interrupts
    while result.interrupts:
        result = await runner.resume("run", {asked.id: True for asked in result.interrupts})
    return result.output


async def passes_of(chain, value="ab", store=None):
    """The chunks that a reader behind the chain gets: live, and again after a pause."""
    passes = []

    async def review(ctx: Context, chunks: AsyncIterator[Any]) -> None:
        passes.append([chunk async for chunk in chunks])
        await ctx.interrupt("right?", bool)

    await finish(Runner(chain.then(review).compile(), store=store or MemoryStore()), value)
    return passes


@pytest.mark.parametrize(
    ("chunk_type", "chunks"),
    [
        (str, []),
        (str, ["one"]),
        (str, ["", "é😀", "", "b"]),
        (str, [str(number) for number in range(500)]),
        (bytes, [b"\xff", b"", b"ab"]),
        (list[int], [[1], [], [2, 3]]),
        (Row, []),
        (Row, ROWS[:1]),
        (Row, ROWS),
        (dict[str, Any], [{"a": 1}, {"b": 2}]),
        (Any, ROWS),
        (Any, ["a", 1, None]),
        (Message, [Message("assistant", "a", reasoning="hm"), *[Message("assistant", "bc")] * 3]),
    ],
)
@pytest.mark.parametrize("way", ["plain", "nested", "retry", "fallback"])
async def test_a_reader_gets_the_same_chunks_after_a_pause(chunk_type, chunks, way, tmp_path):
    source = source_of(chunks, chunk_type)

    async def breaks(text: str) -> AsyncIterator[chunk_type]:
        for chunk in chunks[:1]:
            yield chunk
        raise ConnectionError

    chain = {
        "plain": Chain(str).then(source),
        "nested": Chain(str).then(Chain(str).then(source).compile()),
        "retry": Chain(str).then(source, retry=AT_ONCE),
        "fallback": Chain(str).then(breaks, fallback=source),
    }[way]
    assert await chain.then(gather).compile().invoke("") == chunks
    assert await passes_of(chain, store=SQLiteStore(tmp_path / "runs.db")) == [chunks, chunks]


@pytest.mark.parametrize("join", [max, lambda chunks: "".join(reversed(chunks))])
async def test_chunks_replay_whatever_their_concat_made_of_them(join):
    assert await passes_of(Chain(str).then(letters, concat=join)) == [["a", "b"]] * 2


async def test_a_models_chunks_replay_and_those_of_a_failed_attempt_never_show():
    reply = Message.assistant("One moment, please.", tool_calls=[tool_call("look", {"id": 1})])
    model = ScriptedModel([BrokenStream("Lost words"), reply])
    live, replayed = await passes_of(Chain(str).then(model, retry=AT_ONCE))
    assert [chunk.text for chunk in live] == ["One ", "moment, ", "please.", ""]
    assert repr(replayed) == repr(live)


@pytest.mark.parametrize(("part", "factor"), [("text", 1.3), ("reasoning", 3), ("arguments", 3)])
async def test_a_reply_read_token_by_token_takes_little_more_room_than_a_whole_one(part, factor):
    random = Random(0)
    words = ["".join(random.choices("etaoinshrd", k=random.randint(2, 6))) for _ in range(800)]
    tokens = random.choices(words, k=3000)

    class Model(ChatModel):
        async def generate(self, request):
            return Message("assistant", "".join(tokens))

        async def stream(self, request):
            for token in tokens:
                if part == "arguments":
                    fragments = (ToolCallFragment(index=0, arguments=token),)
                    yield Message("assistant", tool_call_fragments=fragments)
                else:
                    yield Message("assistant", **{part: token})

    async def count_chunks(chunks: AsyncIterator[Message]) -> int:
        return len([chunk async for chunk in chunks])

    async def stored_bytes(reader):
        runner = Runner(Chain(str).then(Model()).then(reader).compile())
        await runner.run("?", checkpoint_id="run")
        return sum(map(len, await runner.store.read("run")))

    assert await stored_bytes(count_chunks) < factor * await stored_bytes(lambda reply: 1)


@pytest.mark.parametrize("side", ["interrupt_before", "interrupt_after"])
async def test_chunks_pass_a_static_interrupt(side):
    node = "gather" if side == "interrupt_before" else "letters"
    chain = Chain(str).then(letters).then(gather).compile(**{side: [node]})
    assert await finish(Runner(chain), "ab") == ["a", "b"]


async def test_the_caller_gets_the_chunks_of_a_node_with_retries():
    assert await read(Chain(str).then(letters, retry=AT_ONCE).compile().stream("ab")) == ["a", "b"]


@dataclass
class Log:
    lines: list[str] = field(default_factory=list)


async def test_a_reader_that_writes_each_chunk_to_the_state_and_asks_can_be_resumed():
    async def keep(ctx: Context[None, Log], chunks: AsyncIterator[str]) -> list[str]:
        async for chunk in chunks:
            await ctx.update_state(lambda log, chunk=chunk: log.lines.append(chunk))
            await ctx.interrupt(chunk, bool)
        return ctx.state.lines

    runner = Runner(Chain(str, state=Log).then(letters).then(keep).compile())
    assert await finish(runner, "oar") == ["o", "a", "r"]


async def test_a_reader_that_failed_halfway_loses_nothing_on_resume():
    tries = []

    def translate(text: str) -> str:
        tries.append(text)
        if len(tries) == 2:
            raise ConnectionError
        return text.upper()

    async def translated(ctx: Context, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        async for chunk in chunks:
            yield await ctx.step("translate", translate, chunk)

    runner = Runner(Chain(str).then(letters).then(translated).compile())
    with pytest.raises(ConnectionError):
        await runner.run("oar", checkpoint_id="run")
    assert (await runner.resume("run")).output == "OAR"
    assert tries == ["o", "a", "a", "r"]


async def test_a_retried_graph_builds_nothing_on_a_stream_that_broke_off():
    attempts, seen = count(), []

    async def changes(text: str) -> AsyncIterator[str]:
        attempt = next(attempts)
        yield f"take {attempt}"
        await turns(20)
        if not attempt:
            raise ConnectionError

    async def notes(ctx: Context, chunks: AsyncIterator[str]) -> None:
        async for chunk in chunks:
            await ctx.step("note", lambda text: seen.append(text), chunk)

    inner = Chain(str).then(changes).then(notes).compile()
    await Chain(str).then(inner, retry=AT_ONCE).compile().invoke("")
    assert seen == ["take 1"]


def uneven_arms():
    """Two streams, whose order of arrival a replay would not come to by itself."""

    async def slow(text: str) -> AsyncIterator[str]:
        await turns(30)
        yield "s"

    async def halting(text: str) -> AsyncIterator[str]:
        yield "1"
        yield "2"
        await turns(90)
        yield "3"

    return Chain(str).parallel({"slow": slow, "halting": halting})


ARRIVALS = [{"halting": "1"}, {"halting": "2"}, {"slow": "s"}, {"halting": "3"}]


@pytest.mark.parametrize("nested", [False, True])
async def test_interleaved_streams_replay_in_their_order_of_arrival(nested):
    chain = Chain(str).then(uneven_arms().compile()) if nested else uneven_arms()
    assert await passes_of(chain) == [ARRIVALS, ARRIVALS]


@pytest.mark.parametrize("retried", ["reader", "graph"])
async def test_interleaved_streams_come_in_the_same_order_in_each_attempt(retried):
    attempts = []

    async def flaky(chunks: AsyncIterator[Any]) -> None:
        attempts.append([chunk async for chunk in chunks])
        if len(attempts) == 1:
            raise ConnectionError

    if retried == "reader":
        chain = uneven_arms().then(flaky, retry=AT_ONCE)
    else:
        chain = Chain(str).then(uneven_arms().then(flaky).compile(), retry=AT_ONCE)
    await chain.compile().invoke("")
    assert attempts == [ARRIVALS, ARRIVALS]


async def first_two(chunks: AsyncIterator[str]) -> str:
    return await anext(chunks) + await anext(chunks)


def fails_once():
    attempts = count()

    async def flaky(chunks: AsyncIterator[str]) -> str:
        head = await first_two(chunks)
        if not next(attempts):
            raise ConnectionError
        return head

    return flaky


async def always_fails(chunks: AsyncIterator[str]) -> str:
    await anext(chunks)
    raise ConnectionError


@pytest.mark.parametrize(
    "take",
    [
        lambda ctx, chunks: ctx.call(first_two, chunks),
        lambda ctx, chunks: ctx.call(Chain(str).then(first_two).compile(), chunks),
        lambda ctx, chunks: ctx.call(fails_once(), chunks, retry=AT_ONCE),
        lambda ctx, chunks: ctx.call(always_fails, chunks, fallback=first_two),
        lambda ctx, chunks: ctx.step("head", first_two, chunks),
        lambda ctx, chunks: ctx.step("head", lambda: first_two(chunks)),
    ],
    ids=["function", "graph", "retry", "fallback", "step", "closure"],
)
async def test_a_reader_goes_on_after_the_chunks_that_its_child_took(take):
    async def parses(ctx: Context, chunks: AsyncIterator[str]) -> list[str]:
        parts = [await anext(chunks), await take(ctx, chunks)]
        if ctx.checkpoint_id:
            await ctx.interrupt("go on?", bool)
        return [*parts, await anext(chunks), await ctx.call(whole, chunks)]

    whole = Chain(str).then(upper).compile()
    chain = Chain(str).then(letters).then(parses).compile()
    text, expected = "abcd" + "e" * 300, ["a", "bc", "d", "E" * 300]
    assert await chain.invoke(text) == await finish(Runner(chain), text) == expected


async def test_a_child_whose_failure_was_caught_has_taken_its_chunks_on_replay_too():
    async def parses(ctx: Context, chunks: AsyncIterator[str]) -> list[str]:
        with suppress(Exception):
            await ctx.call(always_fails, chunks)
        second = await anext(chunks)
        await ctx.interrupt("go on?", bool)
        return [second, *[chunk async for chunk in chunks]]

    assert await finish(Runner(Chain(str).then(letters).then(parses).compile()), "abc") == [
        "b",
        "c",
    ]


async def test_a_new_reader_of_a_stream_that_was_stored_joined_is_refused_until_that_is_chosen():
    async def asks(ctx: Context, chunks: AsyncIterator[str]) -> list[str]:
        await ctx.interrupt("go on?", bool)
        return [chunk async for chunk in chunks]

    def runner(reader):
        chain = Chain(str).then(letters).then(reader, name="last")
        return Runner(chain.compile(interrupt_before=["last"]), store=store)

    store = MemoryStore()
    (before,) = (await runner(upper).run("ab", checkpoint_id="run")).interrupts
    with pytest.raises(CheckpointMismatchError, match=r"chain/letters.*chunk by chunk.*'keep'"):
        await runner(asks).resume("run", {before.id: True})
    choice = {"chain/letters": "keep"}
    (asked,) = (await runner(asks).resume("run", {before.id: True}, on_changed=choice)).interrupts
    assert (await runner(asks).resume("run", {asked.id: True})).output == ["ab"]


async def test_the_stored_value_of_a_stream_is_still_the_joined_one():
    runner = Runner(Chain(str).then(letters).then(shout).compile())
    await runner.run("abc", checkpoint_id="run")
    record = json.loads((await runner.store.read("run"))[1][8:])
    assert (record["value"], record["chunks"]) == ("abc", [1, 1, 1])


@pytest.mark.parametrize("crash", ["before", "after"])
async def test_a_reader_that_stops_early_survives_any_crash(crash):
    async def endless(text: str) -> AsyncIterator[str]:
        for number in count():
            yield str(number)

    chain = Chain(str).then(Chain(str).parallel({"a": endless}).compile()).then(forward)

    async def third(chunks: AsyncIterator[Any]) -> Any:
        return [await anext(chunks) for _ in range(3)][-1]

    for write in count(2):
        store = CrashingStore(**{crash: write})
        runner = Runner(chain.then(third).compile(), store=store)
        with suppress(SimulatedCrash):
            await runner.run("", checkpoint_id="run")
        assert (await runner.resume("run")).output == {"a": "2"}
        if not store.crashed:
            break


# Records.


def takes_one(row: Row) -> str:
    return row["name"]


@pytest.mark.parametrize(
    "chain",
    [
        Chain(str).then(rows).then(takes_one),
        Chain(str).then(rows, retry=AT_ONCE).then(takes_one),
        Chain(str).then(Chain(str).then(rows).compile()).then(takes_one),
        Chain(str).then(rows, output_key="row").then(takes_one, input_key="row"),
        Chain(list[str]).then(for_each(rows)),
    ],
)
def test_typed_records_that_are_needed_whole_do_not_compile(chain):
    assert "would invent one" in only_problem(chain, "missing-concat").hint


@pytest.mark.parametrize(
    "chunks", [ROWS, [{"name": "Ann"}, {"name": "Bob"}], [{"id": 1}, {"id": 2}], [ROWS[0]] * 2]
)
async def test_untyped_rows_stream_but_are_refused_as_one_value(chunks):
    plain = Chain(str).then(source_of(chunks))
    assert await read(plain.compile().stream("")) == chunks

    async def calls(ctx: Context, text: str) -> Any:
        return await ctx.call(source_of(chunks), text)

    for chain in (
        plain,
        plain.then(forward),
        plain.then(lambda row: row),
        Chain(str).parallel({"name": source_of(chunks)}),
        Chain(str).parallel({"arm": source_of(chunks)}).then(forward),
        Chain(str).then(calls),
    ):
        for call in (chain.compile().invoke, Runner(chain.compile()).run):
            with pytest.raises(InvalidValueError, match=r"may be records.*concat=concat_dicts"):
                await call("")
    with pytest.raises(InvalidValueError, match="may be records"):
        await Chain(Any).then(lambda row: row).compile().collect(feed(*chunks))


async def test_records_may_be_a_graphs_output_or_be_joined_by_concat():
    assert await read(Chain(str).then(rows).compile(strict=True).stream("")) == ROWS
    for action in (rows, Chain(str).then(rows).compile()):
        chain = Chain(str).then(action, concat=lambda found: found[-1]).then(takes_one)
        assert await chain.compile().invoke("") == "Bob"


async def test_dicts_with_different_keys_are_parts_of_one():
    chain = Chain(str).then(source_of([{"name": "Ann"}, {"age": 30}])).then(takes_one)
    assert await chain.compile().invoke("") == "Ann"


async def test_pieces_of_one_dict_join_by_concat_dicts():
    chain = Chain(str).then(source_of([{"text": "a"}, {"text": "b"}]), concat=concat_dicts)
    assert await chain.compile().invoke("") == {"text": "ab"}


@pytest.mark.parametrize("nested", [False, True])
async def test_keyed_chunks_still_join_behind_nodes_that_pass_them_on(nested):
    inner = Chain(str).then(letters, output_key="in").compile()
    arms = Chain(str).parallel({"a": letters, "b": inner, "c": upper})
    passes_on = Chain(Any).then(forward).compile() if nested else forward
    chain = (Chain(str).then(arms.compile()) if nested else arms).then(passes_on).then(forward)
    expected = {"a": "xy", "b": {"in": "xy"}, "c": "XY"}
    assert await chain.compile().invoke("xy") == expected
    assert await finish(Runner(chain.compile(interrupt_before=["forward"])), "xy") == expected


async def test_keyed_numbers_join_by_their_own_concat():
    graph = wire("START>sum>END", {"sum": (count_to, {"concat": sum, "output_key": "n"})}, int, Any)
    assert await graph.compile().invoke(3) == {"n": 6}
