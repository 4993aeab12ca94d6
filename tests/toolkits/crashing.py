"""A DeepAgent whose sub-agent's process can be killed at a chosen point."""

import os
import signal
import sys
from pathlib import Path

from adk import DeepAgent, Runner, SQLiteStore
from adk.toolkits import LocalFiles, MemoryFiles
from graphflow import tool
from graphflow.testing import ScriptedModel
from tests.agents.support import in_order
from tests.toolkits.support import call, edit, read, results, write


def two_levels(lead, sub):
    """A model for a DeepAgent that is asked "go", and for its general sub-agent."""

    def script(request):
        asked = next(message.text for message in request.messages if message.role == "user")
        report = " | ".join(results(request))
        return in_order(*(lead if asked == "go" else sub), report)(request)

    return ScriptedModel(script)


def task(agent="general", request="help"):
    return call("task", agent=agent, request=request)


def plan(content):
    return call("write_todos", todos=[{"id": "1", "content": content}])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def build(folder, *, local=False, midway=lambda: None, approval=False):
    """Both levels keep a list and change one file. The sub-agent calls `midway` in between."""

    @tool(approval=approval)
    async def step() -> str:
        if waiting := midway():
            await waiting
        return "stepped"

    model = two_levels(
        [plan("lead's"), write("log", "a"), task(), read("log"), call("read_todos")],
        [plan("sub's"), edit("log", "a", "ab"), call("step"), read("log"), call("read_todos")],
    )
    files = LocalFiles(folder) if local else MemoryFiles()
    agent = DeepAgent(model=model, tools=[step], files=files)
    return Runner(agent, store=SQLiteStore(folder / "runs.db")), model


def die_after_the_edit():
    replace = Path.replace

    def replace_and_die(draft, place):
        replace(draft, place)
        if place.read_text() == "ab":
            die()

    Path.replace = replace_and_die


if __name__ == "__main__":
    folder, local = Path(sys.argv[1]), sys.argv[2] == "local"
    if local:
        die_after_the_edit()
    build(folder, local=local, midway=die)[0].run_sync("go", checkpoint_id="r")
