"""Read by mypy and pyright. A line with an ignore has to be refused, and no other."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, assert_type

from graphflow import Chain, Context, Message, Runnable
from graphflow.components import (
    ChatPrompt,
    Document,
    DocumentIndex,
    FileLoader,
    Indexer,
    MessageParser,
    MultiQueryRetriever,
    ParentIndexer,
    ParentRetriever,
    Retriever,
    RouterRetriever,
    TextSplitter,
    ToolsNode,
)
from graphflow.testing import ScriptedModel

index, model = DocumentIndex(), ScriptedModel([])
retriever: Retriever = index.search
indexer: Indexer = index.add


async def scoped(ctx: Context[int], query: str) -> list[Document]:
    return await index.search(query, where={"tenant": ctx.deps})


def route(query: str) -> set[Literal["a", "b"]]:
    return {"a"}


def count(number: int) -> int:
    return number


start = Chain(str)
replies = start.then(ChatPrompt("{q}")).then(model)
assert_type(replies.then(MessageParser(list[int])).compile(), Runnable[str, list[int]])
assert_type(replies.then(MessageParser(int | None)).compile(), Runnable[str, int | None])
assert_type(replies.then(ToolsNode([count])).compile(), Runnable[str, list[Message]])

loaded = start.then(FileLoader())
assert_type(loaded.then(TextSplitter()).then(index.add).compile(), Runnable[str, list[str]])
both = ParentIndexer(TextSplitter(), chunks=indexer, parents=index.replace_all)
assert_type(loaded.then(both).compile(), Runnable[str, list[str]])

parents = ParentRetriever(partial(index.search, top_k=9), parents=index.get)
reworded = MultiQueryRetriever(parents, rewrite=model)
router = RouterRetriever({"a": reworded, "b": scoped, "c": retriever}, route=route)
assert_type(start.then(router).compile(), Runnable[str, list[Document]])
assert_type(start.then(index.search).compile(), Runnable[str, list[Document]])


def declared(own: Retriever) -> None:
    assert_type(start.then(own).compile(), Runnable[str, Sequence[Document]])


async def called(ctx: Context) -> None:
    assert_type(await ctx.call(router, "q"), list[Document])
    assert_type(await ctx.call(MessageParser(int), "1"), int)
    assert_type(await ctx.call(FileLoader(), "docs"), list[Document])


def miswired() -> None:
    start.then(TextSplitter())  # type: ignore
    start.then(ToolsNode([count]))  # type: ignore
    loaded.then(router)  # type: ignore
    ParentRetriever(count, parents=index.get)  # type: ignore
