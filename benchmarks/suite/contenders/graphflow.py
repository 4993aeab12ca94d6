"""Graphflow, through its public API and with its defaults. Agents always run in a Runner."""

import asyncio
from contextlib import asynccontextmanager, closing
from typing import Literal

from adk import ChatModelAgent, Runner, SQLiteStore
from benchmarks.suite.script import ANSWER, API_KEY, CHUNK, NO_LIMIT, PROMPT, Script, Talk, check
from graphflow import END, START, Chain, Context, Graph, Message, ToolCall, Usage, for_each
from graphflow.models import ChatModel


class Scripted(ChatModel):
    """ScriptedModel would keep every request."""

    def __init__(self, script):
        self.script = script

    async def generate(self, request):
        turn = len(request.messages) // 2
        usage = Usage(input_tokens=1, output_tokens=1)
        if await self.script.wants_tool(turn):
            call = ToolCall("bump", {"x": turn}, id=f"c{turn}")
            return Message.assistant(tool_calls=[call], usage=usage)
        return Message.assistant(ANSWER, usage=usage)

    async def stream(self, request):
        for _ in range(self.script.chunks):
            yield Message("assistant", CHUNK)


def incrementer():
    async def increment(x: int) -> int:
        return x + 1

    return increment


def invoking(builder, expected, **options):
    graph = builder.compile(**options)

    async def run():
        check(await graph.invoke(0), expected)

    return run


def runner_for(script, *, url=None, handlers=(), store=None):
    model = Scripted(script)
    if url:
        from graphflow.providers import OpenAIChatModel

        model = OpenAIChatModel(script.model_name, base_url=url, api_key=API_KEY)
    tools = [script.tool()]
    agent = ChatModelAgent(model=model, tools=tools, handlers=handlers, max_iterations=NO_LIMIT)
    return Runner(agent, store=store)


def verify(script, result):
    script.verify(
        result.output, [message.text for message in result.messages if message.role == "tool"]
    )


def conversing(script, runner, **options):
    async def run():
        verify(script, await runner.run(PROMPT, **options))

    return run


def streaming(script, runner, **options):
    async def run():
        async with runner.stream(PROMPT, **options) as events:
            script.verify_chunks(
                [event.text async for event in events if event.kind == "text_delta"]
            )
            check((await events.result()).output, CHUNK * script.chunks)

    return run


def traced(consuming, script):
    from benchmarks.suite.tracing import Tracing
    from callbacks import OpenTelemetryHandler

    tracing = Tracing()
    handler = OpenTelemetryHandler(tracer_provider=tracing.provider)
    return tracing.checked(consuming(script, runner_for(script), callbacks=[handler]), script)


@asynccontextmanager
async def on_sqlite(script, path, *, handlers=(), **options):
    with closing(SQLiteStore(path, **options)) as store:
        runner = runner_for(script, store=store, handlers=handlers)
        await runner.list_runs()  # makes the file and its tables
        yield runner


async def add_one(total: int) -> int:
    return total + 1


async def count_up(ctx: Context, steps: int) -> int:
    total = 0
    for _ in range(steps):
        total = await ctx.step("add", add_one, total)
    return total


def open_store(url):
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"))
    from adk.stores import PostgresStore

    return PostgresStore(url)


@asynccontextmanager
async def counting(runner, steps):
    """Give a function that does one run of `count_up`. The first run is not timed."""

    async def run():
        check((await runner.run(steps)).output, steps)

    first = await runner.run(steps)
    yield run
    stored = await runner.history(first.checkpoint_id)
    check([step.value for step in stored if "/add" in step.address], [*range(1, steps + 1)])


class Graphflow:
    def chain(self, size):
        graph, last = Graph(int, int), START
        for index in range(size):
            node = graph.add_node(f"n{index}", incrementer())
            graph.add_edge(last, node)
            last = node
        graph.add_edge(last, END)
        return invoking(graph, size)

    def cycle(self, size):
        async def route(x: int) -> Literal["loop", "END"]:
            return "loop" if x < size else END

        graph = Graph(int, int)
        graph.add_edge(START, graph.add_node("loop", incrementer()))
        graph.add_branch("loop", route, ["loop", END])
        return invoking(graph, size, max_steps=NO_LIMIT)

    def fanout(self, size):
        async def split(_: int) -> list[int]:
            return list(range(size))

        async def work(item: int) -> int:
            await asyncio.sleep(0)
            return item

        async def join(items: list[int]) -> int:
            return sum(items)

        each = for_each(work, concurrency=None)  # The peers set no limit either.
        return invoking(Chain(int).then(split).then(each).then(join), sum(range(size)))

    def agent(self, script):
        return conversing(script, runner_for(script))

    def stream(self, script):
        return streaming(script, runner_for(script))

    def http(self, script, url):
        return conversing(script, runner_for(script, url=url))

    def http_stream(self, script, url):
        return streaming(script, runner_for(script, url=url))

    def traced(self, script):
        return traced(conversing, script)

    def traced_stream(self, script):
        return traced(streaming, script)

    def handlers(self, script):
        """No limit is reached, so each handler has the whole history before it at every turn."""
        from middleware import (
            Budget,
            Failover,
            LoopGuard,
            Retry,
            Summarization,
            ToolResultReduction,
        )

        spare = Scripted(Script())
        handlers = [
            Retry(),
            Failover.to(spare),
            ToolResultReduction(),
            Summarization(spare),
            LoopGuard(),
            Budget(max_tokens=NO_LIMIT, max_tool_calls=NO_LIMIT),
        ]
        return conversing(script, runner_for(script, handlers=handlers))

    @asynccontextmanager
    async def sqlite(self, script, path):
        async with on_sqlite(script, path) as runner:
            yield conversing(script, runner, checkpoint_id="t")
            verify(script, await runner.read("t"))

    async def earlier_turns(self, path, turns):
        async with on_sqlite(Talk(0), path, fsync=False) as runner:
            for turn in range(turns):
                await runner.run(Talk.prompt_of(turn), conversation_id="t")

    @asynccontextmanager
    async def conversation(self, talk, path):
        async def turn():
            talk.verify_turn((await runner.run(talk.prompt, conversation_id="t")).output)

        async with on_sqlite(talk, path) as runner:
            yield turn
            talk.verify_stored([message.text for message in await runner.messages("t")])

    @asynccontextmanager
    async def function(self, steps, url):
        with closing(open_store(url)) as store:
            async with counting(Runner(count_up, store=store), steps) as run:
                yield run

    @asynccontextmanager
    async def soak(self, script, path, runs):
        async with on_sqlite(script, path) as runner:
            yield conversing(script, runner)
            stored, cursor = 0, None
            while page := await runner.list_runs(status="completed", cursor=cursor):
                stored, cursor = stored + len(page), page[-1].cursor
            check(stored, runs)
