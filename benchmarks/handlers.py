"""What the stock handlers cost for each turn, in a short run and in a long one.

Run from the repository's root: python -m benchmarks.handlers
"""

import os
import time

import anyio

from adk import ChatModelAgent, MemoryStore, Runner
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

SHORT, LONG, REPEATS = 20, 2000, 5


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


SETUPS = {
    "none": list,
    "Retry, Failover": lambda: [Retry(), Failover.to(Reader(0))],
    "ToolResultReduction": lambda: [ToolResultReduction()],
    "all, limits never reached": lambda: all_handlers(limit=10**9),
    "all, limit of 100,000 tokens": lambda: all_handlers(limit=100_000),
}


async def one_run(handlers, turns):
    """Return the CPU seconds and the journal's bytes."""
    agent = ChatModelAgent(
        model=Reader(turns), tools=[fetch], handlers=handlers, max_iterations=turns + 1
    )
    runner = Runner(agent, store=MemoryStore())
    began = time.process_time()
    await runner.run("Read on.", checkpoint_id="run")
    seconds = time.process_time() - began
    return seconds, sum(map(len, await runner.store.read("run")))


async def per_turn(handlers, turns):
    runs = [await one_run(handlers, turns) for _ in range(LONG // turns)]
    return [sum(column) / LONG for column in zip(*runs, strict=True)]


async def main():
    print(f"| handlers | µs at {SHORT} | µs at {LONG} | ratio | bytes at {SHORT} | at {LONG} |")
    for name, make in SETUPS.items():
        rounds = [[await per_turn(make(), n) for n in (SHORT, LONG)] for _ in range(REPEATS)]
        (short, small), (long, large) = map(min, zip(*rounds, strict=True))
        times = f"{short * 1e6:.0f} | {long * 1e6:.0f} | {long / short:.2f}"
        print(f"| {name} | {times} | {small:.0f} | {large:.0f} |")


if __name__ == "__main__":
    anyio.run(main)
