"""A turn's work and its records do not grow with the history. Work is counted in calls."""

import os
import sys

import pytest

from adk import ChatModelAgent, Handler, MemoryStore, Runner
from graphflow import Message, ToolCall, tool
from graphflow.models import ChatModel
from graphflow.testing import ScriptedModel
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
)
from tests.middleware.support import page, pages, runner_for


class Reader(ChatModel):
    """Fetches so many pages, one a turn, and then answers."""

    def __init__(self, turns):
        self.left = turns

    async def generate(self, request):
        self.left -= 1
        calls = [ToolCall("fetch", {"page": self.left})] if self.left >= 0 else []
        return Message.assistant("" if calls else "done", tool_calls=calls)


@tool(inline=True)
def fetch(page: int) -> str:
    return os.urandom(500).hex()


async def allow(text: str) -> bool:
    return True


async def today() -> str:
    return "Monday"


def all_handlers(*, limit):
    """With a `limit` that is never reached, the history keeps growing."""
    writer = ScriptedModel(lambda request: "The pages so far hold only noise.")
    return [
        Guardrail(check_input=allow, check_output=allow),
        Prefetch(today),
        Retry(),
        Failover.to(writer),
        ToolResultCache(fetch),
        ToolResultReduction(clear_above_tokens=limit // 2),
        Summarization(writer, max_tokens=limit),
        HistoryTrimming(max_tokens=2 * limit),
        LoopGuard(),
        ErrorEscalation(),
        Budget(max_tokens=10**9, max_tool_calls=10**6),
    ]


async def one_run(handlers, turns):
    """Return the journal's bytes."""
    agent = ChatModelAgent(
        model=Reader(turns), tools=[fetch], handlers=handlers, max_iterations=turns + 1
    )
    runner = Runner(agent)
    await runner.run("Read on.", checkpoint_id="run")
    return sum(map(len, await runner.store.read("run")))


class Remind(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        state.messages += [Message.user("Keep going.")]


async def per_turn(handlers, turns):
    calls = 0

    def count(frame, event, value):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        size = await one_run(handlers, turns)
    finally:
        sys.setprofile(None)
    return calls / turns, size / turns


@pytest.mark.parametrize(
    "handlers",
    [all_handlers(limit=10**9), all_handlers(limit=3000), [Remind()]],
    ids=["a growing history", "a rewritten history", "a hook that appends"],
)
async def test_a_turn_costs_the_same_in_a_long_run(handlers):
    await one_run(handlers, 1)  # Types are analysed on first use.
    (short, small), (long, large) = [await per_turn(handlers, turns) for turns in (20, 150)]
    assert long < 1.2 * short
    assert large < 1.2 * small


async def test_the_handlers_store_no_second_copy_of_a_result():
    store = MemoryStore()
    handlers = [ToolResultCache(page), *all_handlers(limit=700)]
    _, runner = runner_for(handlers, [*pages(9), "done"], store=store)
    await runner.run("go", checkpoint_id="r")
    stored = b"".join(await store.read("r"))
    assert [stored.count(b"page %d ." % n) for n in range(9)] == [1] * 9


@pytest.mark.parametrize(
    "handler",
    [
        HistoryTrimming(max_messages=6),
        Summarization(ScriptedModel(lambda request: "gist"), max_messages=6, keep=1),
    ],
)
async def test_a_rewrite_does_not_store_the_kept_messages_again(handler):
    store = MemoryStore()
    _, runner = runner_for([handler], lambda request: "ok", store=store)
    for turn in range(9):
        # The summary's prompt copies a text that is no longer than a reference to it would be.
        text = f"said {turn}.".ljust(40)
        await runner.run(text, checkpoint_id=str(turn), conversation_id="c")
    stored = b"".join([*await store.read("8"), *await store.conversation("c")])
    assert [stored.count(b"said %d." % turn) for turn in range(8)] == [1] * 8
