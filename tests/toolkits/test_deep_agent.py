import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from adk import Agent, ChatModelAgent, DeepAgent, Handler, Runner
from adk.toolkits import LocalFiles, MemoryFiles, Shell
from graphflow import DefinitionError
from graphflow.testing import ScriptedModel
from tests.agents.support import lookup, only
from tests.toolkits.crashing import build, task, two_levels
from tests.toolkits.support import call, read, results, scripted, write

FILE_TOOLS = {"ls", "read_file", "write_file", "edit_file", "glob", "grep"}
TODO_TOOLS = {"write_todos", "read_todos"}


def offered(request):
    return {offered.name for offered in request.tools}


def assert_all_happened_once(result):
    _, _, answer, log, todos = results(result)
    assert log == "1\tab" and "lead's" in todos and "sub's" not in todos
    assert "stepped | 1\tab |" in answer and "sub's" in answer and "lead's" not in answer


async def test_an_approval_inside_a_sub_agent(tmp_path):
    ran = []
    options = {"approval": True, "midway": lambda: ran.append(1)}
    pause = only(await build(tmp_path, **options)[0].run("go", checkpoint_id="r"))
    assert pause.kind == "approval" and "/general/" in pause.address and ran == []
    runner, model = build(tmp_path, **options)
    assert_all_happened_once(await runner.resume("r", {pause.id: True}))
    assert ran == [1] and len(model.requests) == 6


@pytest.mark.parametrize(("files", "replies_left"), [("memory", 6), ("local", 7)])
async def test_a_crash_inside_a_sub_agent(tmp_path, files, replies_left):
    """On disk, the kill comes when the file has changed and the journal does not know it yet."""
    command = [sys.executable, "-m", "tests.toolkits.crashing", tmp_path, files]
    assert subprocess.call(command, cwd=Path(__file__).parents[2]) == -signal.SIGKILL
    runner, model = build(tmp_path, local=files == "local")
    assert await runner.status("r") == "crashed"
    assert_all_happened_once(await runner.resume("r"))
    assert len(model.requests) == replies_left


async def test_a_cancel_inside_a_sub_agent(tmp_path):
    async def cancel():
        await runner.cancel("r")
        await anyio.sleep_forever()

    runner, _ = build(tmp_path, midway=cancel)
    assert (await runner.run("go", checkpoint_id="r")).status == "cancelled"
    assert await MemoryFiles().contents(runner, "r") == {"log": "ab"}
    runner, model = build(tmp_path)
    assert_all_happened_once(await runner.resume("r"))
    assert len(model.requests) == 6


async def test_a_fork_has_the_files_of_its_moment(tmp_path):
    runner, _ = build(tmp_path)
    await runner.run("go", checkpoint_id="r")
    at = next(
        record.address for record in await runner.history("r") if record.address.endswith("/task")
    )
    await runner.fork("r", "copy", at=at)
    assert await MemoryFiles().contents(runner, "copy") == {"log": "a"}
    assert_all_happened_once(await runner.resume("copy"))


async def test_the_general_agent_inherits_all_but_task_and_the_history(tmp_path):
    class Stamp(Handler):
        async def wrap_tool(self, ctx, request, call):
            return f"[{(await call(request)).text}]"

    model = two_levels([task()], [call("execute", command="echo hi")])
    agent = DeepAgent(
        model=model,
        instruction="Mind the {tea}.",
        tools=[lookup],
        handlers=[Stamp()],
        files=LocalFiles(tmp_path),
        shell=Shell(tmp_path),
    )
    runner = Runner(agent)
    pause = only(await runner.run("go", checkpoint_id="r"))
    assert (await runner.resume("r", {pause.id: True})).output == "[[hi\n(exit code 0)]]"
    lead, sub = model.requests[:2]
    assert (
        offered(sub) == offered(lead) - {"task"} == {*FILE_TOOLS, *TODO_TOOLS, "lookup", "execute"}
    )
    assert [message.text for message in sub.messages] == ["Mind the {tea}.", "help"]


async def test_what_is_switched_off_is_neither_offered_nor_mentioned():
    model = scripted()
    await Runner(DeepAgent(model=model, todos=False, general_agent=False)).run("go")
    (request,) = model.requests
    assert offered(request) == FILE_TOOLS
    assert (
        "write_todos" not in request.messages[0].text and "`task`" not in request.messages[0].text
    )


async def test_sub_agents_of_any_kind_run_side_by_side():
    files, both = MemoryFiles(), anyio.Event()

    class Waiter(Agent):
        description = "Waits."

        async def run(self, ctx, messages) -> dict[str, int]:
            await both.wait()
            return {"cups": 2}

    def finish(request):
        if not results(request):
            return write("notes", "茶")
        both.set()
        return "noted"

    writer = ChatModelAgent(
        name="记录员", description="Writes.", model=ScriptedModel(finish), handlers=[files]
    )
    model = scripted([task("Waiter"), task("记录员"), task("nobody")], read("notes"))
    agent = DeepAgent(model=model, files=files, sub_agents=[Waiter(), writer])
    waited, noted, unknown, notes = results(await Runner(agent).run("go"))
    assert (waited, noted, notes) == ('{"cups":2}', "noted", "1\t茶")
    assert "'Waiter', '记录员' or 'general'" in unknown
    assert "- Waiter: Waits.\n- 记录员: Writes.\n- general: " in model.requests[0].messages[0].text


async def test_a_sub_agents_failure_goes_back_to_the_model():
    model = two_levels([task()], [RuntimeError("out of tea")])
    assert (await Runner(DeepAgent(model=model)).run("go")).output.endswith("out of tea")


@dataclass
class Order:
    cups: int


async def test_typed_output_is_the_leads_alone():
    model = two_levels([task(), call("final_answer", cups=2)], ["two"])
    result = await Runner(DeepAgent(model=model, output_type=Order)).run("go")
    assert result.output == Order(2) and results(result)[0] == "two"


async def test_all_that_it_says_has_a_chinese_form(tmp_path):
    model = scripted()
    agent = DeepAgent(model=model, language="zh", files=MemoryFiles(), shell=Shell(tmp_path))
    await Runner(agent).run("go")
    (request,) = model.requests
    assert not any(line.isascii() for line in request.messages[0].text.splitlines())
    assert not any("description" in str(offered.parameters) for offered in request.tools)


def helper(**options):
    return ChatModelAgent(model=scripted(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shell": True}, "Shell\\(folder\\)"),
        ({"shell": Shell(".")}, "cannot see files in memory"),
        ({"files": "."}, "LocalFiles\\(folder\\)"),
        ({"handlers": [MemoryFiles()]}, "as files= and todos="),
        ({"sub_agents": helper()}, "sub_agents= takes a list"),
        ({"sub_agents": [lookup]}, "takes agents"),
        ({"sub_agents": [helper()]}, "description="),
        ({"sub_agents": [helper(name="general", description="Mine.")]}, "general_agent=False"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(DefinitionError, match=message):
        DeepAgent(model=scripted(), **options)
