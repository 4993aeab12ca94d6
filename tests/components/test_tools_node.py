import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from adk import Completed, Reject, Runner, SQLiteStore
from graphflow import (
    Chain,
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    ToolCall,
    ToolError,
    tool,
)
from graphflow.components import ToolsNode
from tests.components.support import Trace


def reply(*calls):
    made = (ToolCall(call) if isinstance(call, str) else call for call in calls)
    return Message.assistant(tool_calls=made)


def texts(messages):
    return [message.text for message in messages]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def chain(ran):
    async def look() -> dict[str, int]:
        await anyio.sleep(0.01)
        ran.append("look")
        return {"n": 1}

    @tool(approval=True)
    async def pay() -> str:
        ran.append("pay")
        return "paid"

    async def flaky() -> str:
        ran.append("flaky")
        if ran.count("flaky") == 1:
            raise OSError("down")
        return "up"

    async def refuse(reason: str) -> str:
        raise ToolError(reason)

    tools = [look, pay, flaky, refuse]
    return lambda **options: Chain(Message).then(ToolsNode(tools, **options)).compile()


async def test_calls_run_side_by_side_and_are_answered_in_order():
    second_ran = anyio.Event()

    async def first(ctx: Context) -> str:
        await second_ran.wait()
        return ctx.address

    async def second(n: int):
        second_ran.set()
        yield "a"
        yield str(n)

    given = reply("first", ToolCall("second", {"n": "2"}), "first")
    results = await Chain(Message).then(ToolsNode([first, second])).compile().invoke(given)
    assert texts(results) == ["chain/tools/first", "a2", "chain/tools/first#2"]
    assert [(r.tool_call_id, r.name) for r in results] == [(c.id, c.name) for c in given.tool_calls]


async def test_what_goes_wrong_goes_back_to_the_model_and_to_observers(chain):
    given = reply("flaky", "a/b", "refuse", ToolCall("look", unparsed="{x"), "look")
    results = await chain().invoke(given, callbacks=[trace := Trace()])
    reasons = ["OSError: down", "no tool named", "reason: Field required", "not a JSON", '{"n":1}']
    assert all(reason in text for reason, text in zip(reasons, texts(results), strict=True))
    assert [result.is_error for result in results] == [True] * 4 + [False]
    assert sorted(trace.failed) == ["tools/a%2Fb", "tools/flaky", "tools/look", "tools/refuse"]


async def test_a_resume_runs_only_the_calls_that_waited(chain, ran):
    runner = Runner(chain())
    paused = await runner.run(reply("pay", "flaky", "look", "pay"), checkpoint_id="r")
    first, second = paused.interrupts
    assert ran == ["flaky", "look"]
    assert (await runner.resume("r", {second.id: Reject("twice")})).interrupts[0].id == first.id
    results = (await runner.resume("r", {first.id: True})).output
    assert ran == ["flaky", "look", "pay"]
    assert texts(results)[:2] == ["paid", "Error: OSError: down"] and "twice" in results[3].text


async def test_in_sequence_a_pause_holds_up_the_rest_and_a_failure_skips_them(chain, ran):
    runner = Runner(chain(parallel_tools=False))
    paused = await runner.run(reply("look", "pay", "flaky", "look", "pay"), checkpoint_id="r")
    assert ran == ["look"]
    results = (await runner.resume("r", {paused.interrupts[0].id: True})).output
    assert ran == ["look", "pay", "flaky"]
    assert ["did not run" in text for text in texts(results)] == [False] * 3 + [True] * 2


async def test_a_raised_error_keeps_the_other_results(chain, ran):
    runner = Runner(chain(raise_errors=True))
    given = reply("flaky", "look", ToolCall("refuse", {"reason": "no"}), "pay")
    with pytest.raises(OSError, match="down"):
        await runner.run(given, checkpoint_id="r")
    assert ran == ["flaky", "look"]
    (pause,) = (await runner.resume("r")).interrupts
    results = (await runner.resume("r", {pause.id: True})).output
    assert texts(results) == ["up", '{"n":1}', "Error: no", "paid"]
    assert ran.count("look") == 1


def crashing(path):
    @tool(idempotent=False)
    def send() -> str:
        os._exit(9)

    def note() -> str:
        with Path(f"{path}.log").open("a") as log:
            return str(log.write("x"))

    return Runner(ToolsNode([note, send], parallel_tools=False), store=SQLiteStore(path))


async def test_after_a_crash_nothing_is_repeated(tmp_path):
    code = (
        "import sys; from tests.components.test_tools_node import crashing, reply;"
        "crashing(sys.argv[1]).run_sync(reply('note', 'send'), checkpoint_id='r')"
    )
    command = [sys.executable, "-c", code, tmp_path / "runs.db"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 9
    runner = crashing(tmp_path / "runs.db")
    (pause,) = (await runner.resume("r")).interrupts
    assert pause.kind == "unknown_outcome"
    assert texts((await runner.resume("r", {pause.id: Completed("sent")})).output) == ["1", "sent"]
    assert (tmp_path / "runs.db.log").read_text() == "x"


async def test_other_input(chain):
    assert await chain().invoke(Message.assistant("No calls.")) == []
    with pytest.raises(InvalidValueError, match="not a user message"):
        await chain().invoke(Message.user("Hi"))
    with pytest.raises(DefinitionError, match="at least one"):
        ToolsNode([])
