"""Runs whose values or interrupts pile up."""

from contextlib import closing
from dataclasses import dataclass, field

from pydantic import BaseModel

from adk import Runner, SQLiteStore
from benchmarks.suite.script import NO_LIMIT, check, noise
from graphflow import END, START, Context, Graph

WINDOW, ITEM_BYTES = 50, 500


class Page(BaseModel):
    number: int
    text: str


@dataclass
class Texts:
    pages: list[str] = field(default_factory=list)

    @staticmethod
    def page(number):
        return noise(number, 1024)


@dataclass
class Models:
    pages: list[Page] = field(default_factory=list)

    @staticmethod
    def page(number):
        return Page(number=number, text=noise(number, 1024))


async def _loop(sampler, graph, first, is_done, expected):
    """Repeat the graph's node "add" on SQLite, and then go to "done"."""
    graph.add_edge(START, "add")
    graph.add_branch(
        "add", lambda value: "done" if is_done(value) else "add", ["add", "done"], inline=True
    )
    graph.add_edge("done", END)
    with sampler.new_file() as path, closing(SQLiteStore(path)) as store:
        runner = Runner(graph.compile(max_steps=NO_LIMIT), store=store)
        await runner.list_runs()  # makes the file and its tables
        sample = await sampler.timed(lambda: runner.run(first, checkpoint_id="t"))
        check((await runner.read("t")).output, expected)
    return sample


async def _in_state(sampler, rounds, kind):
    async def add(ctx: Context[None, kind], number: int) -> int:
        await ctx.update_state(lambda state: state.pages.append(kind.page(number)))
        return number + 1

    async def done(ctx: Context[None, kind], _: int) -> int:
        return sum(page == kind.page(number) for number, page in enumerate(ctx.state.pages))

    graph = Graph(int, int, state=kind)
    graph.add_node("add", add)
    graph.add_node("done", done)
    return await _loop(sampler, graph, 0, lambda number: number == rounds, rounds)


async def _on_edge(sampler, rounds, kind):
    async def add(value: kind) -> kind:
        return kind([*value.pages, kind.page(len(value.pages))])

    async def done(value: kind) -> int:
        return sum(page == kind.page(number) for number, page in enumerate(value.pages))

    graph = Graph(kind, int)
    graph.add_node("add", add)
    graph.add_node("done", done)
    return await _loop(sampler, graph, kind(), lambda value: len(value.pages) == rounds, rounds)


async def state(sampler, rounds):
    return await _in_state(sampler, rounds, Texts)


async def state_models(sampler, rounds):
    return await _in_state(sampler, rounds, Models)


async def edge(sampler, rounds):
    return await _on_edge(sampler, rounds, Texts)


async def edge_models(sampler, rounds):
    return await _on_edge(sampler, rounds, Models)


async def _journal_size(runner):
    return sum(map(len, await runner.store.read("t")))


async def window(sampler, rounds):
    items = [noise(number, ITEM_BYTES) for number in range(rounds)]

    async def remember(ctx: Context) -> bool:
        for item in items:
            await ctx.update_session(
                lambda session, item=item: {"recent": [*session.get("recent", []), item][-WINDOW:]}
            )
        await ctx.interrupt("Go on?", bool)  # So that the check is of what was stored.
        return ctx.session["recent"] == items[-WINDOW:]

    runner = Runner(remember)
    sample = await sampler.timed(lambda: runner.run(checkpoint_id="t"))
    (interrupt,) = (await runner.read("t")).interrupts
    check((await runner.resume("t", {interrupt.id: True})).output, True)
    return sample | {"disk": await _journal_size(runner), "added": rounds * ITEM_BYTES}


async def answers(sampler, count):
    async def ask(ctx: Context, number: int) -> int:
        return await ctx.interrupt(number, int)

    async def review(ctx: Context) -> list[int]:
        return await ctx.map("item", ask, range(count))

    async def run():
        result = await runner.run(checkpoint_id="t")
        while result.interrupts:
            interrupt = result.interrupts[0]
            result = await runner.resume("t", {interrupt.id: -interrupt.info})
        check(result.output, [-number for number in range(count)])

    runner = Runner(review)
    return await sampler.timed(run) | {"disk": await _journal_size(runner)}
