import contextvars
import itertools
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, Literal, TypedDict

import anyio
import pytest

from adk import Runner
from graphflow import (
    END,
    Chain,
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    UsageError,
    concat_dicts,
)
from graphflow.testing import ScriptedModel, tool_call
from tests.graphs.support import (
    add_one,
    count_to,
    feed,
    length,
    letters,
    read,
    same,
    shout,
    turns,
    upper,
    wire,
)


class Tap:
    """An endless source."""

    made, closed = 0, False

    async def __call__(self, text: str) -> AsyncIterator[str]:
        try:
            for self.made in itertools.count(1):
                yield text
        finally:
            await turns(1)
            self.closed = True


async def gather(chunks: AsyncIterator[str]) -> str:
    return "".join([chunk.upper() async for chunk in chunks])


async def head(chunks: AsyncIterator[str]) -> str:
    return await anext(chunks)


async def shouted_letters(text: str) -> AsyncIterator[str]:
    for letter in text.upper():
        yield letter


@pytest.mark.parametrize(
    ("node", "streamed", "transformed"),
    [
        (upper, ["ABC"], ["ABC"]),
        (shouted_letters, ["A", "B", "C"], ["A", "B", "C"]),
        (gather, ["ABC"], ["ABC"]),
        (shout, ["ABC"], ["AB", "C"]),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
async def test_every_kind_of_node_under_every_kind_of_call(node, streamed, transformed, nested):
    chain = Chain(str).then(node).compile()
    chain = Chain(str).then(chain).compile() if nested else chain
    assert await chain.invoke("abc") == await chain.collect(feed("ab", "c")) == "ABC"
    assert await read(chain.stream("abc")) == streamed
    assert await read(chain.transform(feed("ab", "c"))) == transformed


@pytest.mark.parametrize(
    ("chunk_type", "chunks", "whole"),
    [
        (str, [], ""),
        (bytes, [b"a", b"b"], b"ab"),
        (list[int], [[1], [2, 3]], [1, 2, 3]),
        (dict[str, Any], [{"a": "x"}, {"n": 2}], {"a": "x", "n": 2}),
        (Any, [7], 7),
    ],
)
async def test_chunks_join_by_their_type(chunk_type, chunks, whole):
    async def source(_: None) -> AsyncIterator[chunk_type]:
        for chunk in chunks:
            yield chunk

    chain = Chain(None).then(source).compile()
    assert await read(chain.stream(None)) == chunks
    assert await chain.invoke(None) == whole


@pytest.mark.parametrize(
    ("chunks", "whole"),
    [
        ([{"a": "x", "n": 1}, {"a": "y", "n": 2}], {"a": "xy", "n": 2}),
        ([{"a": {"b": [1]}}, {"a": None}, {"a": {"b": [2]}}], {"a": {"b": [1, 2]}}),
    ],
)
async def test_concat_dicts_joins_by_key(chunks, whole):
    async def source(_: None) -> AsyncIterator[dict[str, Any]]:
        for chunk in chunks:
            yield chunk

    chain = Chain(None).then(source, concat=concat_dicts).compile(strict=True)
    assert await read(chain.stream(None)) == chunks
    assert await chain.invoke(None) == whole


async def test_other_types_join_by_concat():
    chain = Chain(int).then(count_to, concat=sum)
    assert await read(chain.compile().stream(3)) == [1, 2, 3]
    assert await chain.compile().invoke(3) == 6
    assert await chain.then(add_one).compile().invoke(3) == 7
    assert await Chain(int).then(chain.compile()).then(add_one).compile().invoke(3) == 7


async def test_a_concat_that_fails_is_not_hidden():
    with pytest.raises(ZeroDivisionError):
        await Chain(int).then(count_to, concat=lambda chunks: 1 // 0).compile().invoke(3)


async def test_untyped_chunks_that_do_not_join_still_stream():
    async def numbers(_):
        yield 1
        yield 2

    chain = Chain(None).then(numbers).compile()
    assert await read(chain.stream(None)) == [1, 2]
    with pytest.raises(InvalidValueError, match="concat="):
        await chain.invoke(None)


async def test_each_chunk_on_a_doubtful_edge_is_checked():
    async def mixed(_: None) -> AsyncIterator[str | int]:
        yield "a"
        yield 1

    with pytest.raises(InvalidValueError, match="'gather' cannot take what 'mixed' gave"):
        await Chain(None).then(mixed).then(gather).compile().invoke(None)


async def test_a_typed_dict_is_checked_whole_and_not_by_chunk():
    class Both(TypedDict):
        a: str
        b: str

    async def keys(text):
        for key in text:
            yield {key: "x"}

    graph = wire("START>keys>END", {"keys": (keys, {"concat": concat_dicts})}, str, Both).compile()
    assert await read(graph.stream("ab")) == [{"a": "x"}, {"b": "x"}]
    for call in (graph.invoke("aa"), read(graph.stream("aa"))):
        with pytest.raises(InvalidValueError, match="'b'"):
            await call


async def test_a_models_chunks_join_into_its_message():
    reply = Message.assistant("One moment.", tool_calls=[tool_call("look", {"id": 1})])
    chain = Chain(str).then(ScriptedModel([reply])).compile()
    assert [chunk.text for chunk in await read(chain.stream("?"))] == ["One ", "moment.", ""]

    async def calls(chunks: AsyncIterator[Message]) -> AsyncIterator[Message]:
        async for chunk in chunks:
            yield chunk

    whole = await Chain(str).then(ScriptedModel([reply])).then(calls).compile().invoke("?")
    assert (whole.text, whole.tool_calls) == (reply.text, reply.tool_calls)


async def test_a_slow_reader_holds_the_producer_back_and_leaving_closes_it():
    tap = Tap()
    async with Chain(str).then(tap).then(shout).compile().stream("a") as chunks:
        assert await anext(chunks) == "A"
        await turns(300)
        assert tap.made <= 3 * 128
    assert tap.closed
    with pytest.raises(UsageError, match="async with"):
        [chunk async for chunk in chunks]


async def test_a_node_that_has_read_enough_stops_its_producer():
    tap = Tap()
    assert await Chain(str).then(tap).then(shout).then(head).compile().invoke("a") == "A"
    assert tap.closed


async def test_a_stream_is_copied_to_arms_and_theirs_are_interleaved():
    chain = Chain(str).then(letters).parallel({"loud": shout, "size": length, "head": head})
    chunks = await read(chain.compile().stream("ab" * 50))
    assert [chunk["loud"] for chunk in chunks if "loud" in chunk] == ["A", "B"] * 50
    assert {"size": 100} in chunks and {"head": "a"} in chunks and len(chunks) == 102


async def test_an_empty_stream_still_gives_its_key():
    chain = Chain(str).then(letters, output_key="k").compile()
    assert await read(chain.stream("")) == [await chain.invoke("")] == [{"k": ""}]


async def test_a_route_decides_from_the_first_chunk_and_its_target_gets_them_all():
    async def route(chunks: AsyncIterator[str]) -> Literal["loud", "END"]:
        return "loud" if await anext(chunks) == "a" else END

    graph = wire("START>tap loud>END", {"tap": Tap(), "loud": shout})
    graph.add_branch("tap", route, ["loud", END])
    for text, expected in ("aA", "bb"):
        async with graph.compile().stream(text) as chunks:
            assert [await anext(chunks) for _ in range(100)] == [expected] * 100


@pytest.mark.parametrize("after", [[], [shout]])
async def test_a_failure_comes_after_the_chunks_before_it(after):
    async def breaks(text: str) -> AsyncIterator[str]:
        yield "A"
        await turns(5)
        raise OSError("cut")

    chain, got = Chain(str).then(breaks), []
    for node in after:
        chain = chain.then(node)
    with pytest.raises(OSError, match="cut"):
        async with chain.compile().stream("") as chunks:
            async for chunk in chunks:
                got.append(chunk)
    assert got == ["A"]


async def test_the_callers_own_errors_pass_unchanged():
    async def breaks():
        yield "a"
        raise OSError("input")

    with pytest.raises(OSError, match="input"):
        await Chain(str).then(gather).compile().collect(breaks())
    with pytest.raises(KeyError):
        async with Chain(str).then(Tap()).compile().stream("a"):
            raise KeyError
    with pytest.raises(DefinitionError, match="async iterator"):
        await Chain(str).then(same).compile().collect(["a"])


async def test_a_sync_generator_keeps_its_context_variables_and_closes_off_the_loop():
    variable, closed_in = contextvars.ContextVar("variable"), []

    def source(limit: int) -> Iterator[str]:
        token = variable.set(variable.get() + " inner")
        try:
            for _ in range(limit):
                yield variable.get()
        finally:
            variable.reset(token)
            closed_in.append(threading.get_ident())

    variable.set("outer")
    chain = Chain(int).then(source).compile()
    assert await read(chain.stream(3)) == ["outer inner"] * 3
    async with chain.stream(10**9) as chunks:
        await anext(chunks)
    assert len(closed_in) == 2 and threading.get_ident() not in closed_in
    assert variable.get() == "outer"


async def test_a_sync_generator_that_timed_out_is_closed_when_its_thread_is_free():
    release, closed = threading.Event(), threading.Event()

    def stuck():
        try:
            anyio.from_thread.run_sync(timeout.cancel)
            release.wait()
            yield "late"
        finally:
            closed.set()

    kept = stuck()  # So that it is not the garbage collector that closes it.

    def source(text: str) -> Iterator[str]:
        return kept

    with anyio.move_on_after(600) as timeout:
        await Chain(str).then(source).compile().invoke("")
    release.set()
    assert await anyio.to_thread.run_sync(closed.wait, 60)


async def test_reading_past_the_end_does_not_pass_for_a_good_end():
    async def first(chunks: AsyncIterator[str]) -> str:
        return await anext(chunks)

    runnable = Chain(str).then(letters).then(first).compile()
    for stream in (runnable.stream(""), Runner(runnable).stream("")):
        with pytest.raises(UsageError, match="past the end"):
            await read(stream)


async def test_a_stream_that_is_not_declared_is_refused():
    async def hands_back(chunks: AsyncIterator[str]):
        return chunks

    for node in (hands_back, lambda text: letters(text)):
        with pytest.raises(UsageError, match="returned a stream, but is not declared to"):
            await Chain(str).then(letters).then(node).compile().invoke("ab")


@pytest.mark.parametrize("child", [shout, Chain(str).then(shout).compile()])
async def test_a_node_can_only_read_its_stream_or_hand_it_to_a_child(child):
    async def delegates(ctx: Context, chunks: AsyncIterator[str]) -> str:
        assert [name for name in dir(chunks) if not name.startswith("_")] == ["aclose"]
        return await ctx.call(child, chunks)

    assert await Chain(str).then(letters).then(delegates).compile().invoke("ab") == "AB"


async def test_a_stream_outside_a_block_says_what_to_write():
    stream = Chain(str).then(letters).compile().stream("ab")
    with pytest.raises(UsageError, match="async with"):
        aiter(stream)
    with pytest.raises(UsageError, match="async with"):
        await stream


async def test_a_cancelled_reader_is_cancelled_even_if_the_run_notices_first():
    async def hangs(text: str) -> str:
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with Runner(Chain(str).then(hangs).compile()).stream("a") as run:
            await anyio.wait_all_tasks_blocked()
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await turns(50)
            async for _ in run:
                pass
    assert scope.cancelled_caught
