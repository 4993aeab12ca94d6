"""The page of one run: requests, trying a step again, times, and what is being written."""

import json
import re
from dataclasses import dataclass, replace
from datetime import timedelta

import anyio
import pytest
from playwright.sync_api import expect

from adk import ChatModelAgent, Handler, MemoryStore, Runner
from adk.server import Server
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, Message, tool
from graphflow.base.clock import system_clock
from graphflow.messages.message import ToolCallFragment
from graphflow.models import ChatModel, ModelOptions, OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import Retry
from tests.console import targets
from tests.console.targets import MARKUP, lookup, pass_the_gate

pytestmark = pytest.mark.services


class Clock:
    """The real time, plus the seconds that have been skipped."""

    skipped = 0

    def __call__(self):
        return system_clock() + timedelta(seconds=self.skipped)


@pytest.fixture
def stored(open_console):
    """Opens the run "r", which `make(runner)` has stored before the server starts."""

    def open(target, make, **options):
        runner = Runner(target, store=MemoryStore(), **options)

        async def serve(**how):
            await make(runner)
            await Server(target, store=runner.store, drain=0).serve(**how)

        console = open_console(serve)
        console.open_run()
        return console

    return open


@pytest.fixture
def started(open_console):
    def start(target, name):
        console = open_console(Server(target, drain=0).serve)
        console.start(name, "Go", wait=0)
        console.open_run()
        return console

    return start


class Sterner(Handler):
    async def wrap_model(self, ctx, request, call):
        if request.messages[-1].role == "tool":
            messages = [Message.system(f"Answer very briefly. {MARKUP}"), *request.messages[1:]]
            request = replace(request, messages=messages, options=ModelOptions(temperature=0))
        return await call(request)


def clerk():
    failures = [OverloadedError("The model is busy.")]

    def reply(request):
        if request.messages[-1].role == "user":
            return tool_call("lookup", {"query": "kettle"})
        if failures:
            raise failures.pop()
        return f"Told: {request.messages[0].text}"

    return ChatModelAgent(
        name="clerk",
        instruction="Answer briefly.",
        model=ScriptedModel(reply),
        tools=[lookup],
        options=ModelOptions(temperature=0.7),
        handlers=[Sterner(), Retry(initial_delay=0)],
    )


def test_a_request_is_shown_with_its_changes_and_tried_again(stored):
    console = stored(clerk(), lambda runner: runner.run("Find my kettle", checkpoint_id="r"))
    step, page = console.panel("Step"), console.page
    console.step("model #2").click()
    expect(step.locator(".changes")).to_contain_text("temperature0.7 → 0")
    expect(step.locator(".changes pre ins")).to_have_text(["very ", f" {MARKUP}"])
    expect(step.locator(".sent header")).to_have_text(["user", "assistantnew", "toollookupnew"])
    expect(step).to_contain_text("OverloadedError: The model is busy.")
    step.get_by_role("group").get_by_text("lookup", exact=True).click()
    expect(step.get_by_text("Find an order.")).to_be_visible()
    console.button("Attempt 1").click()
    expect(console.button("Attempt 1")).to_have_attribute("aria-pressed", "true")
    before = console.api.get("runs/r/steps").json()

    console.button("Try again…").click()
    page.get_by_label("Instruction").fill("Answer in French.")
    page.keyboard.press("Escape")
    console.button("Try again…").click()
    console.button("Send").click()
    expect(console.panel("This time")).to_contain_text("Told: Answer in French.")
    expect(console.panel("In the run")).to_contain_text("The model is busy.")
    expect(page.locator("body").locator("b, script")).to_have_count(0)
    assert console.api.get("runs/r/steps").json() == before


async def instant(text: str) -> str:
    return text


def test_a_node_that_is_slow_after_a_quick_step_of_its_own_is_the_slowest(stored):
    clock = Clock()

    async def ponder(ctx: Context, text: str) -> str:
        await ctx.call(instant, text)
        clock.skipped += 2
        return text

    async def middling(text: str) -> str:
        clock.skipped += 0.3
        return text

    chain = Chain(str, name="c").then(middling).then(ponder).compile()
    console = stored(chain, lambda runner: runner.run("Hi", checkpoint_id="r"), clock=clock)
    first = console.panel("Where the time went").get_by_role("row").nth(1)
    expect(first).to_contain_text(re.compile(r"^ponderslow12\.\d s"))
    console.page.get_by_label("Order").select_option("Slowest first")
    expect(console.step("").first).to_contain_text("ponder")


def test_a_run_that_is_resumed_7_seconds_after_it_failed_has_its_real_time(stored, world):
    clock = Clock()
    inner = Chain(str).then(instant).then(targets.read).compile()
    chain = Chain(str, name="c").then(inner, name="inner").compile()

    async def fail(runner):
        world.broken, clock.skipped = True, -7
        with pytest.raises(ConnectionError):
            await runner.run("Hi", checkpoint_id="r")
        world.broken = False

    console = stored(chain, fail, clock=clock)
    expect(console.step("read")).to_have_attribute("data-status", "failed")
    console.button("Resume").click()
    expect(console.step("read")).to_have_attribute("data-status", "completed")
    expect(console.status).to_have_text("completed")
    expect(console.page.locator(".figures")).to_contain_text(re.compile(r"Working time\d+ ms"))
    expect(console.page.locator("main")).not_to_contain_text(re.compile(r"[Rr]etr|[78]\.\d s"))


def test_a_nodes_input_of_2500_characters_is_shown_whole(stored):
    text = "word " * 499 + "last."
    chain = Chain(str, name="c").then(instant).then(len).compile()
    console = stored(chain, lambda runner: runner.run(text, checkpoint_id="r"))
    console.step("len").click()
    expect(console.panel("Step").locator("pre")).to_have_text([text, "2500"])


class Writer(ChatModel):
    """Streams some chunks, and then waits at the gate."""

    def __init__(self, *replies):
        self.replies = list(replies)

    async def generate(self, request):
        raise AssertionError("A server streams.")

    async def stream(self, request):
        for chunk in self.replies.pop(0):
            yield Message.assistant(chunk) if isinstance(chunk, str) else chunk
            await anyio.sleep(0.003)
        await pass_the_gate()


def test_a_long_reply_shows_its_newest_text_and_only_once_after_a_cancel_and_a_resume(started):
    model = Writer([f"Line {number}\n" for number in range(1, 91)], ["A fresh start"])
    console = started(ChatModelAgent(name="a", model=model), "a")
    box = console.panel("Live").locator("pre")
    expect(box).to_contain_text("Line 90")
    assert box.evaluate("box => box.scrollTop > 0")
    assert box.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight") < 2

    console.button("Cancel run").click()
    console.step("model cut off").click()
    expect(console.panel("Step")).to_contain_text(re.compile("stopped before it ended.*userGo"))
    console.button("Resume").click()
    expect(box).to_have_text(["A fresh start"])
    console.page.reload()
    expect(box).to_have_text(["A fresh start"])


@dataclass
class Verdict:
    reasons: list[str]


def test_a_tool_call_and_a_typed_answer_show_as_they_are_written(started):
    def piece(index, arguments, name=""):
        fragment = ToolCallFragment(index=index, name=name, arguments=arguments)
        return Message.assistant(tool_call_fragments=(fragment,))

    chunks = [piece(0, '{"query": ', "lookup"), piece(0, '"kett')]
    chunks += piece(1, '{"reasons": ["old", "le', "final_answer"), piece(1, "aks")
    agent = ChatModelAgent(name="a", model=Writer(chunks), tools=[lookup], output_type=Verdict)
    partial = json.dumps({"reasons": ["old", "leaks"]}, indent=2)
    boxes = started(agent, "a").panel("Live").locator("pre")
    expect(boxes).to_have_text(['lookup {"query": "kett', partial])


def test_a_crashed_run_says_where_it_stopped(open_console):
    class Idle(Runner):
        def worker(self, **options):
            return Runner(targets.ship, store=self.store).worker(**options)  # It adopts no run.

    model = ScriptedModel([tool_call("lookup", {"query": "A1"}), "Found it."])
    agent = ChatModelAgent(name="shop", model=model, tools=[lookup])

    async def serve(**options):
        store = CrashingStore(before="model#2")
        with pytest.raises(SimulatedCrash):
            await Runner(agent, store=store).run("Hi", checkpoint_id="r")
        await Server(agent, store=store, runner=Idle, drain=0).serve(**options)

    console = open_console(serve)
    console.open_run()
    expect(console.panel("Where it stopped")).to_contain_text(re.compile(r"after tools.*lookup\."))


def test_a_call_with_an_unknown_outcome_has_the_time_for_which_it_ran(open_console):
    @tool(idempotent=False)
    async def wire() -> str:
        """Send money."""
        await anyio.sleep_forever()

    model = ScriptedModel([tool_call("wire", {})])
    console = open_console(Server(ChatModelAgent(name="bank", model=model, tools=[wire])).serve)
    console.start("bank", "Pay", wait=1.5)
    console.api.post("runs/r/cancel?wait=30", json={})
    console.open_run()
    expect(console.step("unknown_outcome")).to_be_visible()
    expect(console.step("wire")).to_contain_text(re.compile(r"\d\.\d s"))
