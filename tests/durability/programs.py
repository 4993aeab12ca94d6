"""Programs that between them use every way to write to a journal. Their deps are a World."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio

from adk import ChatModelAgent, Handler
from graphflow import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Message,
    RetryPolicy,
    StepError,
    Usage,
    tool,
)
from graphflow.testing import ScriptedModel, tool_call


@dataclass
class Notes:
    seen: list[int] = field(default_factory=list)


async def increment(ctx: Context, n: int) -> int:
    ctx.deps.act(ctx)
    await anyio.lowlevel.checkpoint()
    return n + 1


async def broken(ctx: Context, n: int) -> int:
    ctx.deps.act(ctx)
    raise KeyError(n)


async def confirm(ctx: Context, n: int) -> int:
    n = await ctx.step("before", increment, n)
    return n * 10 if await ctx.interrupt(n, bool) else 0


async def note(ctx: Context, n: int) -> int:
    await ctx.update_state(lambda notes: notes.seen.append(n))
    return n


def loop_with_state():
    async def total(ctx: Context, n: int) -> list[int]:
        return ctx.state.seen

    def double(n, notes):
        notes.seen.append(-n)
        return n * 2

    graph = Graph(int, list[int], state=Notes)
    graph.add_node("increment", increment, post=double)
    graph.add_node("note", note)
    graph.add_node("total", total)
    graph.add_edge(START, "increment")
    graph.add_edge("increment", "note")
    graph.add_branch(
        "note", lambda n: "increment" if n < 9 else "total", ["increment", "total"], inline=True
    )
    graph.add_edge("total", END)
    return graph.compile()


def uneven_fork():
    long = Chain(int).then(increment).then(confirm).then(increment).compile()
    spare = Chain(int).then(broken, fallback=increment).compile()
    return Chain(int).parallel({"long": long, "short": confirm, "spare": spare}).compile()


def streams():
    async def count(ctx: Context, n: int) -> AsyncIterator[str]:
        ctx.deps.act(ctx)
        for digit in range(n):
            await anyio.lowlevel.checkpoint()
            yield str(digit)

    async def dotted(ctx: Context, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        ctx.deps.act(ctx)
        async for chunk in chunks:
            yield "".join(f"{letter}." for letter in chunk)

    async def measure(ctx: Context, chunks: AsyncIterator[str]) -> int:
        return await ctx.call(confirm, len("".join([chunk async for chunk in chunks])))

    async def by_first(chunks: AsyncIterator[str]) -> str:
        return (await anext(chunks))[0]

    both = Chain(str).parallel({"dotted": dotted, "length": measure}).compile()
    return Chain(int).then(count).branch(by_first, {"0": dotted}).then(both).compile()


async def function(ctx: Context[None, Notes], n: int) -> list[object]:
    seen = [await ctx.map("each", increment, range(3), concurrency=2), ctx.patched("new")]
    try:
        await ctx.call(broken, n, retry=RetryPolicy(max_retries=1, initial_delay=0))
    except StepError as error:
        seen.append(f"{error.type_name}: {error.message}")
    seen += await ctx.gather(lambda ctx: note(ctx, n), lambda ctx: ctx.wait_for_event("go", int))
    await ctx.update_session(lambda session: session | {"n": session.get("n", 0) + 1})
    await ctx.sleep(30)
    return [*seen, ctx.state.seen, ctx.session["n"], await ctx.call(confirm, n)]


@tool(approval=True)
async def pay(ctx: Context) -> str:
    ctx.deps.pay(ctx)
    await anyio.lowlevel.checkpoint()
    return "paid"


def agent(name, *turns, **options):
    """It makes each turn's calls, and then answers with all their results."""

    def script(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn < len(turns):
            return Message.assistant(tool_calls=turns[turn], usage=Usage(3, 1))
        results = [message.text for message in request.messages if message.role == "tool"]
        return Message.assistant(" ".join(results), usage=Usage(5, 2))

    return ChatModelAgent(name=name, model=ScriptedModel(script), **options)


class Counting(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        ctx.deps.act(ctx)
        state.data["turns"] = state.data.get("turns", 0) + 1

    async def wrap_tool(self, ctx, request, call):
        result = await call(request)
        request.data["calls"] = request.data.get("calls", 0) + 1
        return f"[{result.text}]"

    async def after_agent(self, ctx, state):
        state.output += f" {state.data['turns']} {state.data['calls']}"


def clerk(**options):
    calls = [tool_call("pay"), tool_call("increment", {"n": 1}), tool_call("broken", {"n": 1})]
    return agent("clerk", calls, [tool_call("pay")], tools=[pay, increment, broken], **options)


def nested_agents():
    payer = agent("clerk", [tool_call("pay")], tools=[pay])
    inner = Chain(str).then(payer).compile().as_tool(name="desk", description="Ask the desk.")
    calls = [tool_call("clerk", {"request": "a"}), tool_call("desk", {"input": "b"})]
    return agent("boss", calls, tools=[payer.as_tool(), inner])


CLERK = "paid 2 Error: KeyError: 1 paid"
PROGRAMS = {
    "loop with state": (loop_with_state(), 0, [-1, 2, -3, 6, -7, 14]),
    "uneven fork": (uneven_fork(), 1, {"long": 31, "short": 20, "spare": 2}),
    "streams": (streams(), 2, {"dotted": "0...1...", "length": 50}),
    "function": (function, 4, [[1, 2, 3], True, "KeyError: 4", 4, 1, [4], 1, 50]),
    "approvals": (clerk(), "go", CLERK),
    "handlers": (clerk(handlers=[Counting()]), "go", "[paid] [2] Error: KeyError: 1 [paid] 3 3"),
    "nested agents": (nested_agents(), "go", "paid paid"),
}
