"""A run for each stock handler, which logs all that its models and tools are given.

`python -m tests.middleware.scenarios FOLDER` takes each of them, paused in each of the places, to
its end, with a new process for each pause. It prints how many processes that took.
"""

import json
import multiprocessing
import sys
from dataclasses import astuple
from pathlib import Path

import anyio

from adk import ChatModelAgent, CheckpointNotFoundError, Handler, Runner, SQLiteStore
from graphflow import ToolError, Usage, tool
from graphflow.models import OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import (
    AgentsMd,
    Budget,
    ErrorEscalation,
    Failover,
    Guardrail,
    HistoryTrimming,
    LoopGuard,
    Prefetch,
    Retry,
    Skills,
    Summarization,
    ToolResultCache,
    ToolResultReduction,
    ToolSearch,
)
from tests.middleware.support import say

PLACES = ("before_model", "wrap_model", "after_model", "wrap_tool")
PAUSE = "pause"
LOADS = {"?": ("tool_search", {"query": "select:read"}), "$": ("skill", {"name": "tea"})}


class Pause(Handler):
    """Pauses at each turn, in one place."""

    def __init__(self, place):
        self.place = place

    async def at(self, place, ctx):
        if place == self.place:
            await ctx.interrupt(PAUSE)

    async def before_model_rewrite_state(self, ctx, state):
        await self.at("before_model", ctx)

    async def wrap_model(self, ctx, request, call):
        reply = await call(request)
        await self.at("wrap_model", ctx)
        return reply

    async def after_model_rewrite_state(self, ctx, state):
        await self.at("after_model", ctx)

    async def wrap_tool(self, ctx, request, call):
        result = await call(request)
        await self.at("wrap_tool", ctx)
        return result


class World:
    """Models and tools whose only memory is the log, which outlives the process."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.path = folder, folder / "log"
        self.path.touch()

    def note(self, who, *what):
        """Return how many notes `who` had made before."""
        earlier = [json.loads(line)[0] for line in self.path.read_text().splitlines()]
        with self.path.open("a") as log:
            print(json.dumps([who, *what]), file=log)
        return earlier.count(who)

    def model(self, name, script):
        """In the script, ! is a failure, . an answer, and a letter a key to read. See LOADS."""

        def reply(request):
            seen = [(message.role, message.text) for message in request.messages]
            step = script[self.note(name, seen, [offered.name for offered in request.tools])]
            if step == "!":
                return OverloadedError("busy")
            call = tool_call(*LOADS.get(step, ("read", {"key": step})))
            usage = Usage(100 * len(seen), 10)
            return say(f"{name} says", *[call] * (step != "."), usage=usage)

        return ScriptedModel(reply, name=name)

    def read(self, key: str) -> str:
        self.note("read", key)
        if key == "x":
            raise ToolError("no x")
        return key * 400

    def shout(self, text: str) -> str:
        self.note("shout", text)
        return text.upper()


def reduction(world):
    return ToolResultReduction(max_chars=300, clear_above_tokens=450, offload=world.folder)


def instructions(world):
    """Once the run has begun, the files say something else."""
    version = "later" if world.path.read_text() else "first"
    (skills := world.folder / "tea").mkdir(exist_ok=True)
    (skills / "SKILL.md").write_text(f"---\ndescription: The {version} tea.\n---\nWarm the pot.")
    (world.folder / "AGENTS.md").write_text(f"The {version} rules.")
    return [Skills(skills), AgentsMd(world.folder)]


def everything(world):
    return [
        Guardrail(check_input=world.shout, check_output=world.shout),
        Prefetch(world.shout),
        Retry(max_retries=1, initial_delay=0),
        Failover.to(world.model("spare", "x!xa.")),
        ToolResultCache("read"),
        reduction(world),
        Summarization(world.model("writer", "." * 9), max_messages=8),
        LoopGuard(),
        ErrorEscalation(max_failures=2),
        Budget(max_tool_calls=9, max_time=3600),
    ]


SCENARIOS = {
    # name: (the model's script, the handlers, a sign in the log or result that they have acted)
    "retry": ("!a!!b.", lambda w: [Retry(initial_delay=0)], '"completed"'),
    "failover": ("a!", lambda w: [Failover.to(w.model("spare", "bc."))], "spare says"),
    "summarization": (
        "abc.",
        lambda w: [Summarization(w.model("writer", "..."), max_tokens=450)],
        "writer says",
    ),
    "trimming": ("abc.", lambda w: [HistoryTrimming(max_tokens=350)], '"go", "model says", "ccc'),
    "reduction": ("abc.", lambda w: [reduction(w)], "was cleared"),
    "loop guard": ("aaaa", lambda w: [LoopGuard(max_repeats=1, answer="Stuck.")], '"loop"'),
    "token budget": ("abcd.", lambda w: [Budget(max_tokens=900, answer="")], '"budget"'),
    "call budget": ("abcd.", lambda w: [Budget(max_tool_calls=2, answer="")], '"budget"'),
    "escalation": ("xxx.", lambda w: [ErrorEscalation(max_failures=2)], "says: advice"),
    "prefetch": ("ab.", lambda w: [Prefetch(w.shout)], "GO"),
    "guardrail": (
        "ab.",
        lambda w: [Guardrail(check_input=w.shout, check_output=w.shout)],
        "MODEL SAYS",
    ),
    "cache": ("aba.", lambda w: [ToolResultCache("read")], '"reads": 2'),
    "tool search": ("?ab.", lambda w: [ToolSearch([w.read])], '"reads": 2'),
    "instructions": ("$.", instructions, "Warm the pot."),
    "everything": ("a!!", everything, "writer says"),
}


async def advance(folder, store, name, place):
    """Go on to the next pause of `Pause`. Write the whole story down, if the run has ended."""
    world, (script, handlers, _) = World(folder / name / str(place)), SCENARIOS[name]
    if (ended := world.folder / "story").exists():
        return
    agent = ChatModelAgent(
        model=world.model("model", script),
        tools=[] if name == "tool search" else [tool(world.read, inline=True)],
        handlers=[*handlers(world), Pause(place)],
    )
    runner, id = Runner(agent, store=store), f"{name} {place}"
    try:
        result = await runner.resume(id, {p.id: None for p in (await runner.read(id)).interrupts})
    except CheckpointNotFoundError:
        result = await runner.run("go", checkpoint_id=id)
    while result.interrupts and result.interrupts[0].info != PAUSE:
        world.note("person", result.interrupts[0].info)
        result = await runner.resume(id, {result.interrupts[0].id: "advice"})
    if result.interrupts:
        return
    await runner.check(id, rerun=True)
    log = [json.loads(line) for line in world.path.read_text().splitlines()]
    story = {
        "log": log,
        "reads": sum(entry[0] == "read" for entry in log),
        "ending": [result.output, result.stop_reason, *astuple(result.usage)],
        "messages": [message.text for message in result.messages],
    }
    ended.write_text(json.dumps(story))


def stories_in(folder):
    return {
        (entry.parts[-3], entry.parts[-2]): json.loads(entry.read_text())
        for entry in folder.glob("*/*/story")
    }


async def advance_all(folder):
    store = SQLiteStore(folder / "runs.db")
    for name in SCENARIOS:
        for place in PLACES:
            await advance(folder, store, name, place)


def main(folder):
    processes = 0
    while len(stories_in(folder)) < len(SCENARIOS) * len(PLACES) and processes < 20:
        # This process takes no step itself, so a fork has the imports and nothing of any run.
        child = multiprocessing.get_context("fork").Process(
            target=anyio.run, args=(advance_all, folder)
        )
        child.start()
        child.join()
        assert child.exitcode == 0
        processes += 1
    print(processes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
