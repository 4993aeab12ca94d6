"""Programs that run on both the released code and today's, so they use only documented names.

Their deps are a list, to which each step adds its address and idempotency key.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

import anyio
from pydantic import BaseModel

from adk import Agent, ChatModelAgent
from adk.teams import (
    GroupChat,
    HandoffTeam,
    LoopAgent,
    MessageHub,
    ParallelAgent,
    PlanExecuteAgent,
    SequentialAgent,
    Supervisor,
    Toolbox,
    ask_human,
)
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
    for_each,
    tool,
)
from graphflow.models import OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import (
    Budget,
    ErrorEscalation,
    Failover,
    Guardrail,
    HistoryTrimming,
    LoopGuard,
    Prefetch,
    Retry,
    Summarization,
    ToolResultCache,
    ToolResultReduction,
    ToolSearch,
)


def act(ctx):
    ctx.deps.append([ctx.address, ctx.idempotency_key])


@dataclass
class Notes:
    seen: list[int] = field(default_factory=list)


class Receipt(BaseModel):
    name: str
    amount: Decimal
    at: datetime
    note: str | None = None


async def increment(ctx: Context, n: int) -> int:
    """Add one."""
    act(ctx)
    await anyio.lowlevel.checkpoint()
    return n + 1


async def broken(ctx: Context, n: int) -> int:
    """Fail."""
    act(ctx)
    raise KeyError(n)


async def confirm(ctx: Context, n: int) -> int:
    n = await ctx.step("before", increment, n)
    return n * 10 if await ctx.interrupt({"confirm": n}, bool) else 0


async def note(ctx: Context, n: int) -> int:
    await ctx.update_state(lambda notes: notes.seen.append(n))
    return n


async def book(ctx: Context, name: str) -> Receipt:
    act(ctx)
    # Parsed by pydantic, since the release gave every zone back as pydantic's, which prints so.
    return Receipt(name=name, amount=Decimal("1.50"), at="2030-01-01T00:00:00Z")


# Functions.


async def payroll(ctx: Context, names: list[str]) -> list[Receipt]:
    receipts = []
    for name in names:
        receipt = await ctx.step("book", book, name)
        if await ctx.interrupt(f"Pay {receipt.name}?", bool):
            receipts.append(receipt)
    return receipts


async def fan_out(ctx: Context[None, Notes], n: int) -> tuple[list[int], list[int], list[int]]:
    items = await ctx.map("each", increment, [n, n, 7], concurrency=2)
    arms = await ctx.gather(lambda ctx: note(ctx, n), lambda ctx: ctx.call(confirm, n))
    return items, list(arms), ctx.state.seen


async def recovering(ctx: Context, n: int) -> list[str]:
    seen = [str(ctx.patched("new"))]
    try:
        await ctx.call(broken, n, retry=RetryPolicy(max_retries=1, initial_delay=0))
    except StepError as error:
        seen.append(f"{error.type_name} {error.message}")
    await ctx.update_session(lambda session: session.update(n=session.get("n", 0) + 1))
    seen.append(str(await ctx.call(broken, n, fallback=confirm)))
    return [*seen, str(ctx.session["n"])]


async def waiting(ctx: Context, n: int) -> int:
    for _ in range(2):
        n += await ctx.wait_for_event("go", int)
    await ctx.sleep(30)
    try:
        return await ctx.wait_for_event("never", int, timeout=30)
    except TimeoutError:
        return await ctx.step("late", increment, n)


# Graphs.


def loop_with_state():
    async def total(ctx: Context, n: int) -> list[int]:
        return ctx.state.seen

    def double(n, notes):
        notes.seen.append(-n)
        return n * 2

    graph = Graph(int, list[int], state=Notes, name="loop")
    graph.add_node("increment", increment, post=double)
    graph.add_node("note", note)
    graph.add_node("total", total)
    graph.add_edge(START, "increment")
    graph.add_edge("increment", "note")
    graph.add_branch("note", lambda n: "increment" if n < 5 else "total", ["increment", "total"])
    graph.add_edge("total", END)
    return graph.compile(interrupt_before=["note"], interrupt_after=["total"])


def parallel_nodes():
    async def both(n: int) -> list[int]:
        return [n, n + 1]

    each = Chain(int).then(both).then(for_each(increment)).compile()
    spare = Chain(int).then(broken, fallback=increment).compile()
    return (
        Chain(int, name="fork").parallel({"each": each, "ask": confirm, "spare": spare}).compile()
    )


async def count(ctx: Context, n: int) -> AsyncIterator[str]:
    act(ctx)
    for digit in range(n):
        await anyio.lowlevel.checkpoint()
        yield str(digit)


async def dotted(ctx: Context, chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    # The release replays a stream as one chunk, so its programs cannot depend on the boundaries.
    act(ctx)
    async for chunk in chunks:
        yield "".join(f"{letter}." for letter in chunk)


def streams():
    async def measure(ctx: Context, chunks: AsyncIterator[str]) -> int:
        return await ctx.call(confirm, len("".join([chunk async for chunk in chunks])))

    readers = {"dotted": dotted, "length": measure}
    return Chain(int, name="streams").then(count).then(dotted).parallel(readers).compile()


def gated_stream():
    return Chain(int, name="gated").then(count).then(dotted).compile(interrupt_before=["dotted"])


# Agents.


@tool(approval=True)
async def pay(ctx: Context, cents: int, currency: str = "EUR") -> str:
    """Pay, once a person agrees."""
    act(ctx)
    await anyio.lowlevel.checkpoint()
    return "paid"


@tool(idempotent=False)
async def wire(ctx: Context) -> str:
    """Pay, at most once."""
    act(ctx)
    return "paid"


def model(*turns):
    """It makes each turn's calls, and then answers with their results."""

    def script(request):
        messages = list(request.messages)
        asked = max(at for at, message in enumerate(messages) if message.role == "user")
        turn = sum(message.role == "assistant" for message in messages[asked:])
        if turn < len(turns):
            return Message.assistant(tool_calls=turns[turn], usage=Usage(3, 1))
        results = [message.text for message in messages[asked:] if message.role == "tool"]
        return Message.assistant(" ".join([*results, f"after {asked}"]), usage=Usage(5, 2))

    return ScriptedModel(script)


def agent(name, *turns, **options):
    return ChatModelAgent(name=name, model=model(*turns), description=f"The {name}.", **options)


PAY, ADD = tool_call("pay", {"cents": 5}), tool_call("increment", {"n": 1})


def payer(name="payer"):
    return agent(name, [PAY], tools=[pay])


def clerk():
    question = tool_call("ask_human", {"question": "Sure?", "kind": "yes_no"})
    turns = [PAY, ADD, tool_call("broken", {"n": 1})], [tool_call("wire"), question]
    return agent("clerk", *turns, tools=[pay, increment, broken, wire, ask_human])


def guarded():
    def overloaded(request):
        raise OverloadedError("busy")

    async def customer(ctx: Context) -> str:
        act(ctx)
        return "Li"

    handlers = [
        Retry(max_retries=1, initial_delay=0),
        Failover.to(model([ADD], [ADD], [PAY])),
        Prefetch(customer),
        Guardrail(check_input=str.strip, check_output=str.upper),
        ToolResultCache([increment]),
        ToolResultReduction(),
        HistoryTrimming(max_messages=50),
        Budget(max_tool_calls=3),
        LoopGuard(),
    ]
    first = ScriptedModel(overloaded)
    return ChatModelAgent(name="guarded", model=first, tools=[pay, increment], handlers=handlers)


def summarizing():
    """Its model goes by the last message alone, since the earlier ones get replaced."""

    def script(request):
        last = request.messages[-1]
        if last.role == "user":
            return tool_call("increment", {"n": 0}) if last.text == "go" else "Gave up."
        if last.text == "3":
            return tool_call("broken", {"n": 3})
        return tool_call("increment", {"n": int(last.text)}) if last.text.isdigit() else "Gave up."

    writer = ScriptedModel(lambda request: Message.assistant("Counted.", usage=Usage(7, 1)))
    handlers = [Summarization(writer, max_messages=5), ErrorEscalation(max_failures=1)]
    return ChatModelAgent(
        name="counter", model=ScriptedModel(script), tools=[increment, broken], handlers=handlers
    )


def searching():
    def script(request):
        last = request.messages[-1]
        if last.role == "user":
            return tool_call("tool_search", {"query": "pay"})
        return (
            f"{last.text} {sorted(t.name for t in request.tools)}" if last.text == "paid" else PAY
        )

    handlers = [ToolSearch([pay, increment])]
    return ChatModelAgent(name="searcher", model=ScriptedModel(script), handlers=handlers)


# Teams.


class Editor(Agent):
    async def run(self, ctx, messages) -> str:
        return str(await ctx.call(confirm, len(messages)))


def workflows():
    together = ParallelAgent([payer(), agent("reader")], name="together")
    rounds = LoopAgent([agent("writer"), Editor()], max_rounds=2, name="rounds")
    return SequentialAgent([together, rounds], name="team")


def group_chat():
    members = [agent("planner"), payer()]
    return GroupChat(members, until=lambda said: "paid" in said[-1].text, name="chat")


def handoff():
    desk = agent("desk", [tool_call("transfer_to_payer", {"note": "Order A1."})])
    return HandoffTeam([desk, payer()], name="handoff")


def supervisor():
    calls = [tool_call("payer", {"request": "a"}), tool_call("reader", {"request": "b"})]
    return Supervisor([payer(), agent("reader")], model=model(calls), name="boss")


def plan_execute():
    def script(request):
        is_paid = any("paid" in message.text for message in request.messages)
        return tool_call("final_answer", {"answer": "Settled."} if is_paid else {"steps": ["Pay"]})

    return PlanExecuteAgent(payer(), model=ScriptedModel(script), name="planner")


def meeting():
    experts = [payer(), agent("reader")]
    toolbox = Toolbox([increment], model=ScriptedModel(lambda request: ADD))

    async def meeting(ctx: Context, proposal: str) -> list[str]:
        hub = MessageHub(ctx, experts)
        hub.broadcast(proposal)
        votes = await hub.gather("Vote.")
        hub.broadcast(*votes)
        last = await hub.send("reader", "Sum up.")
        _, output = await toolbox.pick_and_run(ctx, "Add.")
        return [*(f"{vote.sender}: {vote.text}" for vote in [*votes, last]), str(output)]

    return meeting


SECOND_TURN = "second turn"
"""This program's runs come after a finished turn of their conversation."""

PROGRAMS = {
    "loop": (payroll, ["ann", "bob"]),
    "map and arms": (fan_out, 1),
    "caught failures": (recovering, 4),
    "events and timers": (waiting, 0),
    "graph loop": (loop_with_state(), 0),
    "parallel nodes": (parallel_nodes(), 1),
    "streams": (streams(), 2),
    "gated stream": (gated_stream(), 3),
    "approvals": (clerk(), "go"),
    "stock handlers": (guarded(), "go"),
    "summaries": (summarizing(), "go"),
    "tool search": (searching(), "go"),
    "workflows": (workflows(), "go"),
    "group chat": (group_chat(), "go"),
    "handoff": (handoff(), "go"),
    "supervisor": (supervisor(), "go"),
    "plan and execute": (plan_execute(), "go"),
    "hub": (meeting(), "go"),
    SECOND_TURN: (payer(), "go"),
}
