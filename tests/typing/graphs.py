"""Read by mypy and pyright. A line with an ignore has to be refused, and no other."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, assert_type

from graphflow import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Message,
    Node,
    RetryPolicy,
    Runnable,
    Workflow,
    for_each,
)
from graphflow.testing import ScriptedModel


@dataclass
class Notes:
    seen: list[str] = field(default_factory=list)


def words(text: str) -> list[str]:
    return text.split()


async def count(items: list[str]) -> int:
    return len(items)


def half(number: float) -> float:
    return number / 2


def size(text: str, *, extra: int = 0) -> int:
    return len(text) + extra


def sync_with_context(ctx: Context[None, None], text: str) -> int:
    return len(text)


async def with_deps_and_state(ctx: Context[int, Notes], text: str) -> int:
    assert_type(ctx.state, Notes)
    return ctx.deps


async def only_context(ctx: Context[int, None]) -> int:
    return ctx.deps


async def loose(ctx: Context, text: str) -> int:
    return len(text)


def nothing() -> int:
    return 0


def sync_stream(text: str) -> Iterator[int]:
    yield len(text)


async def stream(text: str) -> AsyncIterator[int]:
    yield len(text)


async def collects(chunks: AsyncIterator[str]) -> int:
    return len(await anext(chunks))


async def transforms(ctx: Context[None, None], chunks: AsyncIterator[str]) -> AsyncIterator[int]:
    yield len(await anext(chunks))


class Measure:
    async def __call__(self, text: str) -> int:
        return len(text)


def route(text: str) -> Literal["words", "END"]:
    return END


def note(text: str, notes: Notes) -> str:
    return text


def total(values: dict[str, int]) -> int:
    return sum(values.values())


text = Chain(str)
counter = text.then(words).then(count).compile()
Measures = Runnable[str, int]


def chains() -> None:
    assert_type(counter, Measures)
    assert_type(text.then(size, retry=RetryPolicy(), timeout=3, name="n").compile(), Measures)
    assert_type(text.then(partial(size, extra=1)).compile(), Measures)
    assert_type(text.then(sync_with_context).compile(), Measures)
    assert_type(text.then(with_deps_and_state).compile(), Measures)
    assert_type(text.then(only_context).compile(), Measures)
    assert_type(text.then(loose).compile(), Measures)
    assert_type(text.then(nothing).compile(), Measures)
    assert_type(text.then(sync_stream, concat=sum).compile(), Measures)
    assert_type(text.then(stream).compile(), Measures)
    assert_type(text.then(collects).compile(), Measures)
    assert_type(text.then(transforms).compile(), Measures)
    assert_type(text.then(Measure()).compile(), Measures)
    assert_type(text.then(counter).compile(), Measures)
    assert_type(text.then(size).then(half).compile(), Runnable[str, float])
    assert_type(text.then(ScriptedModel([])).compile(), Runnable[str, Message])
    assert_type(text.then(words).then(for_each(size)).compile(), Runnable[str, list[int]])
    assert_type(text.then(words).then(for_each(counter)).compile(), Runnable[str, list[int]])
    assert_type(text.parallel({"a": size, "b": words}).compile(), Runnable[str, dict[str, Any]])
    assert_type(text.parallel({"seen": words}, into=Notes).compile(), Runnable[str, Notes])
    assert_type(text.then(size, output_key="size").compile(), Runnable[str, Any])
    assert_type(Chain(int | None).compile(), Runnable[int | None, int | None])
    Chain(dict[str, str]).then(size, input_key="text")

    text.then(count)  # type: ignore
    text.then(size).then(words)  # type: ignore
    text.then(size).then(counter)  # type: ignore
    text.then(stream).then(collects)  # type: ignore
    text.then(size).then(with_deps_and_state)  # type: ignore
    text.then(words).then(for_each(half))  # type: ignore
    text.then(count, output_key="count")  # type: ignore
    text.then(size, timout=3)  # type: ignore
    text.then(size, retry=3)  # type: ignore
    text.parallel({"a": count})  # type: ignore
    text.branch(count, {1: size})  # type: ignore
    Chain(str | None).then(words)  # type: ignore


def inferred_by_pyright_alone() -> list[Measures]:
    """Where Any occurs in an argument's type, mypy takes the output for Any."""
    text.then(size).then(loose)  # type: ignore
    return [
        text.then(lambda value: len(value)).compile(),
        text.then(lambda value: value.count("a")).compile(),
        text.branch(route, {"words": Measure(), "END": counter}).compile(),
        text.branch(lambda value: value.isupper(), {True: size, False: loose}).compile(),
        text.then(lambda value: len(value), output_key="size").compile(),
        text.then(lambda ctx, value: len(value) + ctx.deps).compile(),
        text.branch(lambda value: len(value), {0: lambda value: len(value)}).compile(),
        text.then(words).then(for_each(lambda value: value.upper())).then(len).compile(),
        text.parallel({"a": lambda value: value.upper(), "b": lambda value: len(value)})
        .then(len)
        .compile(),
    ]


def graphs() -> None:
    graph = Graph(str, int, state=Notes, merge=total)
    split, counted = graph.add_node("words", words), graph.add_node("count", count, timeout=3)
    assert_type(split, Node[str, list[str]])
    assert_type(counted, Node[list[str], int])
    assert_type(graph.add_node("a", with_deps_and_state), Node[str, int])
    assert_type(graph.add_node("b", sync_with_context), Node[str, int])
    assert_type(graph.add_node("c", sync_stream), Node[str, int])
    assert_type(graph.add_node("d", collects), Node[str, int])
    assert_type(graph.add_node("e", transforms), Node[str, int])
    assert_type(graph.add_node("f", counter), Node[str, int])
    assert_type(graph.add_node("g", size, pre=note), Node[Any, Any])
    graph.add_node("h", nothing)
    graph.add_node("j", lambda value: value.upper())
    graph.add_node("l", lambda value: [value + 1], output_key="k")
    graph.add_node("m", lambda ctx, value: ctx.deps + value)
    graph.add_branch("words", lambda items: END if len(items) else "words", [split, END])
    graph.add_branch(split, lambda items: END if len(items) else "words", [split, END])
    graph.add_branch("words", lambda ctx, items: END, [split, END])
    graph.add_node("i", only_context)
    graph.add_edge(START, split)
    graph.add_edge(split, counted)
    graph.add_edge(counted, graph.add_node("half", half))
    graph.add_edge("count", END)
    graph.add_branch(START, route, [split, END])
    assert_type(graph.compile(interrupt_before=[split]), Measures)
    assert_type(Graph(str | None, list[int]).compile(), Runnable[str | None, list[int]])

    graph.add_edge(counted, split)  # type: ignore
    graph.add_edge(split, split)  # type: ignore
    graph.add_branch(counted, route, [split, END])  # type: ignore


def workflows() -> None:
    flow = Workflow(str, Notes)
    split = flow.add_node("words", words, timeout=3).add_input(START).after("other")
    flow.add_node("length", lambda value: len(value)).add_input(split, lambda items: items[0])
    flow.add_branch(split, lambda items: END if len(items) else "length", ["length", END])
    flow.end.add_input(split, {"seen": ""})
    assert_type(flow.compile(), Runnable[str, Notes])

    flow.add_node("size", size, output_key="size")  # type: ignore


async def calls(chunks: AsyncIterator[str]) -> None:
    assert_type(await counter.invoke("a"), int)
    assert_type(counter.invoke_sync("a"), int)
    assert_type(await counter.collect(chunks), int)
    assert_type(await counter.batch(["a"]), list[int])
    assert_type(await counter.batch(["a"], return_exceptions=True), list[int | Exception])
    async with counter.stream("a") as numbers:
        assert_type(await anext(numbers), int)

    await counter.invoke(1)  # type: ignore
    await counter.batch([1])  # type: ignore
    counter.transform("a")  # type: ignore
