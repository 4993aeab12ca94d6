"""The runs in tests/data/format-2.db: those of format 1, and others with all that format 2 adds.

The sample stores the names of this module and of its classes, functions and steps, so change none
of them. Each program notes in `ledger` what it runs, so that a test can tell that from a replay.
"""

import asyncio
import io
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import anyio
import httpx2
import numpy
from pydantic import BaseModel, SecretStr, ValidationError

from adk import ChatModelAgent, DeepAgent, Edit, Handler, Runner, SQLiteStore
from adk.agents.frontend import FrontendTool, FrontendTools
from adk.mcp import MCPClient
from adk.runner.answers import answer_message
from adk.runner.client import post_message
from adk.runner.opener import RunOpener
from adk.teams import SequentialAgent, Supervisor
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import (
    END,
    START,
    Attachment,
    Chain,
    Citation,
    Context,
    Graph,
    HostedResult,
    Message,
    Source,
    ToolCall,
    Usage,
    tool,
)
from graphflow.models import ModelOptions, OverloadedError
from graphflow.testing import FakeClock, ScriptedModel, tool_call
from graphflow.values.sent import Sent
from middleware import Failover, Guardrail
from tests.agents.support import only
from tests.durability import sample

REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)
LONG_TEXT = "0123456789abcdef" * 1024
QUESTION = "What does the kettle cost, and when can it be delivered?"
REPLY = "It costs nine euros, and it can be delivered tomorrow."


class Change(BaseModel):
    title: str | None = None
    start: datetime | None = None
    end: time | None = None


class Size(Enum):
    LARGE = "L"


@dataclass
class Item:
    """Has the name of `sample.Item`, so that only its module tells the two apart."""

    name: str
    count: int = 1


@dataclass
class Tone:
    """A call option whose class is not registered."""

    word: str


class Account:
    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return self.number == other.number

    def __hash__(self):
        return self.number


class Declined(Exception):
    stored_attributes = ("hint",)

    def __init__(self, *details):
        super().__init__(*details)
        self.hint, self.card = ("call", date(2030, 1, 2)), "not in the message"


INPUTS = {
    "scalars": ["é", -12, 1.5, True, None],
    "long text": "x" * 101,
    "long list": list(range(101)),
    "dict": {"b": 1, 2: (3,)},
    "set": {"b", "a"},
    "bytes": b"\xff",
    "range": range(1, 9, 2),
    "enum": Size.LARGE,
    "class": Item,
    "dataclass": Item("cup"),
    "model": Change(title=None),
    "message": Message.user("hi"),
    "time": REPEATED_HOUR,
    "pydantic": [Decimal("1.50"), UUID(int=1), Path("a/b"), timedelta(hours=1)],
    "array": numpy.array([[1, 2]], dtype="<i8"),
    "object": Account(7),
    "no part": [SecretStr("key"), object()],
    "function": partial(int, "7", base=8),
}
"""A value for each form that a digest is made from."""
DETAILS = (
    *(51, b"\xff", Decimal("1.50"), UUID(int=1), Path("a/b"), date(2030, 1, 2)),
    *(datetime(2030, 1, 2, 3), [1], {2}, frozenset({3}), {"k": 4}, Size.LARGE),
)
"""A value for each kind of an exception's attribute, except another exception."""
CHANGE = Change(start=REPEATED_HOUR, end=time(9, tzinfo=timezone(timedelta(hours=1), "WAT")))


def inputs(ledger):
    async def inputs(ctx: Context) -> list[str]:
        for name, value in INPUTS.items():
            await ctx.step(name, lambda value: ledger.append("step"), value)
        await ctx.step("deps", lambda client: ledger.append("step"), ctx.deps["client"])
        word = "captured"
        seen = [await ctx.step("closure", lambda: ledger.append("step") or word)]
        seen += await ctx.map("item", str.upper, ["a", "b"])
        with suppress(ValueError):
            await ctx.map("number", int, ["one"])
        with suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await ctx.step("slow", never)
        return [*seen, await ctx.interrupt({"question": "Go on?"}, str)]

    async def never():
        ledger.append("slow")
        await anyio.sleep_forever()

    return inputs


def values(ledger):
    def make() -> tuple[Change, Item | sample.Item, Change | dict[str, str], datetime, str]:
        ledger.append("make")
        return CHANGE, sample.Item("cup"), {"$:set": "text"}, NOON, LONG_TEXT

    async def values(ctx: Context, text: str) -> tuple[str, list[list[str]]]:
        made = await ctx.step("make", make)
        sent = await ctx.interrupt("Change?", Change), await ctx.wait_for_event("change", Change)
        options = ctx.option(ModelOptions).temperature, ctx.option(Tone)
        seen = [text == LONG_TEXT, *made[:-1], made[-1] == LONG_TEXT, *sent, *options]
        return repr(seen), [sorted(change.model_fields_set) for change in (made[0], *sent)]

    return values


def failures(ledger):
    def fail(error):
        def step():
            ledger.append("step")
            raise error

        return step

    def ask_server():
        ledger.append("step")
        httpx2.Response(404, request=httpx2.Request("GET", "http://127.0.0.1/")).raise_for_status()

    steps = {
        "declined": fail(Declined(*DETAILS, KeyError("k"))),
        "long": fail(ValueError("long " * 1000)),
        "group": fail(ExceptionGroup("both", [KeyError("k"), OSError(2, "gone")])),
        "invalid": lambda: Change(start="soon"),
        "http": ask_server,
    }

    async def failures(ctx: Context) -> str:
        caught = []
        for name, step in steps.items():
            try:
                await ctx.step(name, step)
            except Declined as error:
                caught += [error.args[:-1] == DETAILS, error.args[-1].args, error.hint]
            except ValidationError as error:
                caught.append(error.errors()[0]["loc"])
            except ValueError as error:
                caught.append(len(str(error)))
            except ExceptionGroup as error:
                caught.append(error.exceptions[1].errno)
            except httpx2.HTTPStatusError as error:
                caught.append(error.response.status_code)
        await ctx.interrupt("Go on?")
        return repr(caught)

    return failures


def streams(ledger, *, tapped=False):
    """Each reader pauses before it has finished, and so needs its chunks again."""

    def producer(kind, chunks):
        async def produce(text: str) -> AsyncIterator[kind]:
            ledger.append("produce")
            for chunk in chunks:
                yield chunk
                await anyio.sleep(0)

        return produce

    async def endless(text: str) -> AsyncIterator[str]:
        ledger.append("produce")
        yield "first"
        await anyio.sleep_forever()

    async def first(chunks: AsyncIterator[str]) -> str:
        return await anext(chunks)

    def reader(kind, show=lambda chunk: chunk):
        async def read(ctx: Context, chunks: AsyncIterator[kind]) -> str:
            head = [await ctx.call(first, chunks)] if kind is str else []
            rest = [show(chunk) async for chunk in chunks]
            await ctx.interrupt("Go on?")
            return repr([*head, *rest])

        return read

    sources = {
        "text": (producer(str, ["a", "bc", "def"]), reader(str)),
        "many": (producer(bytes, [b"x", b"yy"] * 70), reader(bytes, len)),
        "rows": (producer(dict[str, int], [{"n": 1}, {"n": 2}]), reader(dict[str, int])),
        "reply": (ScriptedModel(["one word each"]), reader(Message, lambda chunk: chunk.text)),
        "endless": (endless, first),
    }
    graph = Graph(str, dict[str, str], name="streams")
    for name, (produce, read) in sources.items():
        graph.add_node(name, produce)
        graph.add_node(f"read {name}", read, output_key=name)
        graph.add_edge(START, name)
        graph.add_edge(name, f"read {name}")
        graph.add_edge(f"read {name}", END)
    graph.add_node("read merged", reader(dict[str, str]), output_key="merged")
    graph.add_edge("read merged", END)
    for name in ("left", "right"):
        graph.add_node(name, producer(str, "12"), output_key=name)
        graph.add_edge(START, name)
        graph.add_edge(name, "read merged")
    if tapped:
        graph.add_node("tap", first, output_key="tap")
        graph.add_edge("endless", "tap")
        graph.add_edge("tap", END)
    return graph.compile()


def payroll(target_name, ledger, staff, amount):
    def pay(name: str) -> str:
        ledger.append(name)
        return f"paid {name}"

    async def work(ctx: Context) -> list[str]:
        receipts = [await ctx.step("budget", str, amount)]
        receipts += [await ctx.step("pay", pay, name) for name in staff]
        await ctx.interrupt("Booked?")
        return receipts

    return Chain(None, name=target_name).then(work).compile()


class Employee:
    def __init__(self, name):
        self.name = name


def salaries(ledger, names):
    def pay(employee: Employee) -> str:
        ledger.append(employee.name)
        return f"paid {employee.name}"

    async def salaries(ctx: Context) -> list[str]:
        receipts = [await ctx.step("pay", pay, Employee(name)) for name in names]
        await ctx.interrupt("Booked?")
        return receipts

    return salaries


class Quoting(Handler):
    async def wrap_model(self, ctx, request, call):
        note = Message.user(f"Remember the question:\n{QUESTION}")
        return await call(replace(request, messages=[*request.messages, note]))


def support(ledger):
    @tool(idempotent=False)
    def price(item: str) -> int:
        """Look up a price."""
        ledger.append(item)
        return 9

    def script(request):
        return REPLY if request.messages[-1].role == "tool" else tool_call("price", {"item": "pot"})

    return ChatModelAgent(
        name="support",
        model=ScriptedModel(lambda request: OverloadedError("busy"), name="first"),
        instruction="Help.",
        tools=[price],
        handlers=[Failover.to(ScriptedModel(script, name="spare"))],
    )


def team():
    def member(name, *handlers):
        model = ScriptedModel(lambda request: f"{name}: {REPLY}")
        return ChatModelAgent(name=name, model=model, handlers=handlers)

    return SequentialAgent(name="team", agents=[member("writer"), member("editor", Quoting())])


def supervisor():
    def lead(request):
        return (
            REPLY if request.messages[-1].role == "tool" else tool_call("team", {"request": "Go"})
        )

    return Supervisor([team()], model=ScriptedModel(lead))


def guarded(ledger):
    """Masks its input, and pauses twice: for an approval that is edited, and once more."""

    @tool(approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        ledger.append(amount)
        return f"paid {amount}"

    def paying(request):
        paid = [message.text for message in request.messages if message.role == "tool"]
        return "Paid." if len(paid) == 2 else tool_call("pay", {"amount": 100})

    guard = Guardrail(check_input=lambda text: text.replace("4000", "****"))
    echo = ScriptedModel(lambda request: request.messages[0].text)
    desk = ChatModelAgent(name="desk", model=ScriptedModel(paying), tools=[pay], handlers=[guard])
    return SequentialAgent([desk, ChatModelAgent(name="echo", model=echo)], name="guarded")


class Forgetting(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        state.condense(state.messages[-1:])


def chat():
    guard = Guardrail(check_input=lambda text: text.replace("4000", "****"))
    model = ScriptedModel(lambda request: "Noted.")
    return ChatModelAgent(name="chat", model=model, handlers=[guard, Forgetting()])


SEARCHED = Message.assistant(
    "Tea is a leaf.",
    hosted_calls=(ToolCall("web_search", {"query": "tea"}, id="search"),),
    hosted_results=(
        HostedResult(
            call_id="search",
            name="web_search",
            text="One page was left out.",
            sources=(Source(url="https://tea.example", title="Tea", file_id="f", quote="A leaf."),),
            attachments=(Attachment.from_bytes(b"leaf", media_type="text/plain"),),
            is_error=True,
        ),
    ),
    citations=(Citation(url="https://tea.example", title="Tea", quote="A leaf.", start=9, end=13),),
    usage=Usage(90, 80, 7, 6, 50, 4, 3, 2, 10),
    provider_data={"server": {"layout": [{"block": {"type": "server_tool_use"}}, {"text": 14}]}},
)


def researcher():
    """Its first reply has all hosted parts, and so has that of the agent beneath its tool."""

    @tool(approval=True)
    def order() -> str:
        """Order."""
        return "ordered"

    def script(request):
        if request.messages[-1].role == "tool":
            return "Ordered."
        calls = ToolCall("finder", {"request": "Tea?"}, id="find"), ToolCall("order", {}, id="buy")
        return replace(SEARCHED, tool_calls=calls)

    finder = ChatModelAgent(name="finder", description="Finds.", model=ScriptedModel([SEARCHED]))
    return ChatModelAgent(name="lead", model=ScriptedModel(script), tools=[finder.as_tool(), order])


def author(*calls):
    return DeepAgent(name="author", model=ScriptedModel([*calls, "Done."]))


@dataclass
class Account:
    name: str
    token: str = field(repr=False)


async def hidden(account: Account) -> list[Account]:
    return [account]


async def header(ctx: Context) -> str:
    return await ctx.step("header", io.StringIO("name\nann").readline)


async def inbox(ctx: Context) -> Change:
    await ctx.wait_for_event("ready")
    await ctx.wait_for_event("count", int)
    return await ctx.interrupt("Change?", Change)


def reviews():
    def same(text: str) -> str:
        return text

    def verdict() -> dict[str, str]:
        return {"verdict": "open"}

    chain = Chain(str, name="reviews", state=verdict).parallel({"a": same, "b": same})
    return chain.compile(interrupt_before=["a", "b"])


async def watch(ctx: Context, total: int) -> list[int]:
    if not total:
        await ctx.call(ScriptedModel([Message.assistant(REPLY, usage=Usage(3, 2))]), QUESTION)
        await ctx.continue_as_new(await ctx.interrupt("How many?", int))
    await ctx.interrupt("Go on?")
    return [total, await ctx.wait_for_event("count", int)]


@asynccontextmanager
async def asking():
    """An agent whose MCP server asks for input in the middle of a call."""
    server = Path(__file__).parents[1] / "mcp_tools/deaf.py"
    async with MCPClient.stdio("desk", [sys.executable, "-S", server]) as client:
        tools = await client.tools(return_directly=True)
        yield ChatModelAgent(
            name="asking", model=ScriptedModel([tool_call("desk_ask")]), tools=tools
        )


async def store_runs(path):
    await sample.store_runs(path)
    store = SQLiteStore(path)
    runner_of = partial(Runner, store=store, clock=FakeClock())

    await runner_of(inputs([])).run(checkpoint_id="inputs", deps={"client": Item("first")})
    await runner_of(failures([])).run(checkpoint_id="failures")

    runner = runner_of(values([]))
    options = [ModelOptions(temperature=0.1), Tone("dry")]
    await runner.run(LONG_TEXT, checkpoint_id="values", options=options)
    paused = await runner.resume("values", options=[ModelOptions(temperature=0.5), Tone("dry")])
    await runner.send_event("values", "change", Change(title="event"))
    # As a TemporalRunner leaves a run and its answers to a worker.
    answers, choices = {only(paused).id: CHANGE}, {"on_changed": "new", "options": [Tone("dry")]}
    await (await RunOpener(runner.target, runner).reopen("values", answers, choices)).enqueue()

    await runner_of(streams([])).run("go", checkpoint_id="streams")
    await runner_of(streams([], tapped=True)).resume("streams", on_changed="keep")

    await runner_of(payroll("wages", [], ["ann"], 1)).run(checkpoint_id="changed")
    choices = {"wages": "keep", "wages/work/budget": "keep", "wages/work/pay": "new"}
    deployed = payroll("payroll", [], ["bob", "ann"], 2)
    await runner_of(deployed).resume("changed", on_changed=choices)

    await runner_of(salaries([], ["ann", "bob"])).run(checkpoint_id="objects")
    await runner_of(header).run(checkpoint_id="header")
    picking = Chain(dict[str, str]).then(str.upper, input_key="text").compile()
    await runner_of(picking).run({"text": "tea"}, checkpoint_id="picked")
    await runner_of(hidden).run(Account("ann", "made up"), checkpoint_id="hidden")

    with suppress(SimulatedCrash):
        crashing = runner_of(support([]), store=CrashingStore(store, before="price"))
        await crashing.run(QUESTION, checkpoint_id="support", options=[ModelOptions(seed=7)])
    await runner_of(support([])).resume("support")
    for turn in ("team 1", "team 2"):
        await runner_of(team()).run(QUESTION, checkpoint_id=turn, conversation_id="team")
        await runner_of(supervisor()).run(
            QUESTION, checkpoint_id=f"led {turn}", conversation_id="led"
        )

    runner = runner_of(guarded([]))
    paused = await runner.run("Card 4000.", checkpoint_id="guarded")
    await runner.resume("guarded", {only(paused).id: Edit({"amount": 5})})

    write = tool_call("write_file", {"path": "a.md", "content": "green tea"})
    plan = tool_call("write_todos", {"todos": [{"id": "1", "content": "Brew"}]})
    edit = tool_call("edit_file", {"path": "a.md", "old_text": "green", "new_text": "white"})
    for calls in ([write, plan], [edit]):
        await runner_of(author(*calls)).run("Go on.", conversation_id="files")

    # A turn that crashes, is cancelled, completes with a summary after all, and is rewound.
    for _ in range(16):  # After so many turns, a condensed history is stored whole.
        await runner_of(chat()).run("Hello.", conversation_id="chat")
    with suppress(SimulatedCrash):
        crashing = runner_of(chat(), store=CrashingStore(store, before="model"))
        await crashing.run("Card 4000.", checkpoint_id="stopped", conversation_id="chat")
    runner = runner_of(chat())
    await runner.cancel("stopped")
    await runner.resume("stopped")
    await runner.rewind("chat", to=(await runner.messages("chat"))[-1].id)

    runner = runner_of(inbox)
    await runner.run(checkpoint_id="inbox")
    for name, value in [("count", "many"), ("count", 1), ("ready", None)]:
        await runner.send_event("inbox", name, value)
    id = only(await runner.resume("inbox")).id
    # As resumes leave their answers to a run that is going on.
    for change in ({"start": "soon"}, CHANGE):
        await post_message(store, "inbox", answer_message({id: Sent.of(change, "it")}, "ann"))
    await runner.resume("inbox")

    front_end = FrontendTools([FrontendTool("locate", "Where the user is.")])
    await runner_of(author(tool_call("locate"))).run(
        "Where am I?", checkpoint_id="front end", options=[front_end]
    )

    await runner_of(researcher()).run("Tea?", checkpoint_id="hosted")

    async with asking() as agent:
        await runner_of(agent).run("Ask.", checkpoint_id="elicitation")

    # Two edits of one field, of which the later is refused.
    runner = runner_of(reviews())
    first, second = (await runner.run("draft", checkpoint_id="edits")).interrupts
    edits = {first.id: {"state": {"verdict": "yes"}}, second.id: {"state": {"verdict": "no"}}}
    await runner.resume("edits", edits)

    runner = runner_of(watch)
    id = only(await runner.run(0, checkpoint_id="continued")).id
    await runner.send_event("continued", "count", 3)
    for count in ("many", 2):
        await post_message(store, "continued", answer_message({id: Sent.of(count, "it")}, "ann"))
    await runner.resume("continued")

    await store.set_labels("support", {"tenant": "acme"})
    await runner.memory("u1").put("likes", "Tea.")
    await runner.give_feedback("hosted", 0.25, "Slow.")
    store.close()
