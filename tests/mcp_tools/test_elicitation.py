import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from adk import ChatModelAgent, InvalidAnswerError, Rerun, Runner, SQLiteStore
from adk.cli.terminal import prompts
from adk.mcp import MCPClient, MCPProgress
from adk.server import Staff
from graphflow import RetryPolicy, ToolError
from graphflow.testing import ScriptedModel, tool_call
from tests.mcp_tools import travel
from tests.mcp_tools.support import call, holds, tools_of, until
from tests.server.ag_ui_client import Chat
from tests.server.support import answer, emitted, events_of, post, serving

YES = {"sure": True}


def only(*names):
    return pytest.mark.parametrize("agency", names, indirect=True)


async def agent_for(client, *calls, **options):
    calls = [tool_call(f"travel_{name}", arguments) for name, arguments in calls]
    model = ScriptedModel([calls, "Done."])
    return ChatModelAgent(name="clerk", model=model, tools=await client.tools(**options))


async def start(client, *calls, store=None, **options):
    runner = Runner(await agent_for(client, *calls, **options), store=store)
    return runner, await runner.run("Go", checkpoint_id="r")


async def reply(runner, paused, value):
    [interrupt] = paused.interrupts
    return await runner.resume(paused.checkpoint_id, {interrupt.id: value})


def results_in(result):
    return [message.text for message in result.messages if message.role == "tool"]


def asked_in(result):
    return [i.info["message"] if i.kind == "input" else i.kind for i in result.interrupts]


async def lose_the_call(client, monkeypatch):
    """Reconnect as a new process would, so late that the server's state has expired."""
    await client.aclose()
    await client.__aenter__()
    later = type("Clock", (), {"time": staticmethod(lambda: time.time() + 3600)})
    monkeypatch.setattr("mcp.server.request_state.time", later)


async def test_calls_side_by_side_get_their_own_answers(agency, tmp_path):
    await agency.aclose()  # In a session that has been asked before, calls would take turns.
    await agency.__aenter__()
    rows = {"Row for Ann?": 1, "Row for Bob?": 2}
    calls = [
        ("seat_for", {"name": name, "pair": str(tmp_path / "pair")}) for name in ("Ann", "Bob")
    ]
    runner, paused = await start(agency, ("linger", {}), *calls)
    answers = {i.id: {"row": rows[i.info["message"]]} for i in paused.interrupts}
    assert results_in(await runner.resume("r", answers)) == ["done", "Ann in 1", "Bob in 2"]


async def test_forms_in_a_row_are_interrupts_with_the_servers_schema(agency, tmp_path):
    trip = tmp_path / "trip"
    options = {"idempotent": False, "retry": RetryPolicy(max_retries=1)}
    runner, paused = await start(agency, ("book", {"trip": str(trip)}), **options)
    [first] = paused.interrupts
    assert first.info == {"server": "travel", "message": "Which seat for 90?"}
    assert first.for_user
    assert first.answer_schema["anyOf"][0]["properties"]["row"]["minimum"] == 1
    for wrong, reason in [({"row": 0}, "minimum"), ({"row": 1, "mael": "x"}, "mael"), ({}, "row")]:
        with pytest.raises(InvalidAnswerError, match=reason):
            await reply(runner, paused, wrong)
    await runner.check("r", rerun=True)
    paused = await reply(runner, paused, {"row": 4})
    assert asked_in(paused) == ["Are you sure?"]
    assert results_in(await reply(runner, paused, YES)) == ["row 4, meal none"]
    assert trip.read_text() == "booked\n"


@pytest.mark.parametrize("word", ["decline", "cancel"])
async def test_a_form_can_be_declined_or_cancelled(agency, word, tmp_path):
    runner, paused = await start(agency, ("book", {"trip": str(tmp_path / "trip")}))
    assert results_in(await reply(runner, paused, word)) == [word]


async def test_a_page_to_visit_is_shown_without_credentials(agency, tmp_path):
    runner, paused = await start(agency, ("visit", {}), store=SQLiteStore(tmp_path / "runs.db"))
    [interrupt] = paused.interrupts
    assert interrupt.info == {"server": "travel", "message": "Sign in, ***.", "url": travel.PAGE}
    assert results_in(await reply(runner, paused, "accept")) == ["accept"]
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("runs.db*") if file.is_file())
    assert b"Sign in" in stored
    assert travel.TOKEN.encode() not in stored

    _, result = await start(agency, ("visit", {"url": "javascript:alert(1)"}))
    assert "not that of a web page" in results_in(result)[0]


@only("old http")
async def test_a_call_that_is_refused_until_a_page_is_visited_is_sent_again(agency, tmp_path):
    balance = ("balance", {"login": str(tmp_path / "login")})
    runner, paused = await start(agency, balance, idempotent=False)
    assert "chose not to" in results_in(await reply(runner, paused, "decline"))[0]

    runner, paused = await start(agency, balance, idempotent=False)
    paused = await reply(runner, paused, "accept")
    assert asked_in(paused) == ["Sign in."]
    (tmp_path / "login").touch()
    assert results_in(await reply(runner, paused, "accept")) == ["7"]


@only("http", "old http")
async def test_a_lost_call_starts_over_with_the_answers_that_still_apply(
    agency, tmp_path, monkeypatch
):
    same, dearer = tmp_path / "same", tmp_path / "dearer"
    runs = [await start(agency, ("book", {"trip": str(trip)})) for trip in (same, dearer)]
    runs = [(runner, await reply(runner, paused, {"row": 4})) for runner, paused in runs]
    await lose_the_call(agency, monkeypatch)
    assert results_in(await reply(*runs[0], YES)) == ["row 4, meal none"]

    dearer.with_suffix(".price").write_text("900")
    runner, paused = runs[1]
    paused = await reply(runner, paused, YES)
    assert asked_in(paused) == ["Which seat for 900?"]
    assert asked_in(await reply(runner, paused, {"row": 4})) == ["Are you sure?"]
    assert not dearer.exists()


async def test_a_call_that_has_acted_goes_on_where_it_asked(agency, tmp_path):
    log = tmp_path / "log"
    runner, paused = await start(agency, ("pay", {"log": str(log)}), approval=["pay"])
    paused = await reply(runner, paused, True)
    assert results_in(await reply(runner, paused, YES)) == ["accept"]
    assert log.read_text() == "charged\n"


@only("http", "old http")
async def test_a_tool_that_must_not_repeat_starts_over_only_on_request(
    agency, tmp_path, monkeypatch
):
    log = tmp_path / "log"
    options = {"idempotent": False, "retry": RetryPolicy(max_retries=2)}
    runner, paused = await start(agency, ("pay", {"log": str(log)}), **options)
    await lose_the_call(agency, monkeypatch)
    paused = await reply(runner, paused, YES)
    assert asked_in(paused) == asked_in(await runner.resume("r")) == ["unknown_outcome"]
    assert log.read_text() == "charged\n"
    assert results_in(await reply(runner, paused, Rerun())) == ["accept"]
    assert log.read_text() == "charged\n" * 2


@only("old http")
@pytest.mark.parametrize(("patience", "hold"), [(0.05, 60), (60, 0.05)])
async def test_a_call_that_either_side_has_given_up_has_an_unknown_outcome(
    agency, patience, hold, tmp_path, monkeypatch
):
    monkeypatch.setattr("adk.mcp.calls.HOLD_SECONDS", hold)
    log = tmp_path / "log"
    pay = ("pay", {"log": str(log), "patience": patience})
    runner, paused = await start(agency, pay, idempotent=False)
    await until(holds(tmp_path / "log.end", "ended\n"))
    await agency.prompts()  # By its reply, all that the server sent before has come.
    if asked_in(paused) == ["Receipt?"]:  # Under load, the server may give up before it is shown.
        paused = await reply(runner, paused, YES)
    assert asked_in(paused) == ["unknown_outcome"]
    assert log.read_text() == "charged\n"


@only("http")
async def test_a_later_turn_does_not_repeat_a_call_that_was_left_midway(agency, tmp_path):
    log = tmp_path / "log"
    pay = [tool_call("travel_pay", {"log": str(log)}) for _ in range(3)]
    model = ScriptedModel([pay[0], pay[1], "I cannot.", pay[2]])
    runner = Runner(ChatModelAgent(model=model, tools=await agency.tools(idempotent=False)))
    await runner.run("Pay", checkpoint_id="r", conversation_id="c")
    await runner.cancel("r")
    assert "was not made" in results_in(await runner.run("Again", conversation_id="c"))[-1]
    assert log.read_text() == "charged\n"

    await reply(runner, await runner.read("r"), Rerun())
    assert asked_in(await runner.run("Now", conversation_id="c")) == ["Receipt?"]


@only("old http")
async def test_a_fork_leaves_the_held_call_to_its_original(agency, tmp_path):
    log = tmp_path / "log"
    runner, paused = await start(agency, ("pay", {"log": str(log)}), idempotent=False)
    await runner.fork("r", "copy")
    fork = await runner.resume("copy")
    assert asked_in(await reply(runner, fork, "decline")) == ["unknown_outcome"]
    assert results_in(await reply(runner, paused, YES)) == ["accept"]
    assert log.read_text() == "charged\n"


@only("old http")
async def test_a_user_answers_through_the_server(agency, tmp_path):
    agent = await agent_for(agency, ("book", {"trip": str(tmp_path / "trip")}))
    async with serving(agent, auth=lambda request: "ann") as client:
        run = await post(client, "/runs", {"target": "clerk", "input": "Go"})
        assert run["interrupts"][0]["info"]["message"] == "Which seat for 90?"
        run = await answer(client, await answer(client, run, {"row": 2}), YES)
    assert run["status"] == "completed"
    assert (tmp_path / "trip").read_text() == "booked\n"


@only("http")
async def test_a_chat_says_which_server_asks_and_where_to_go(agency, tmp_path):
    agent = await agent_for(agency, ("book", {"trip": str(tmp_path / "trip")}), ("visit", {}))
    async with serving(agent, auth=lambda request: "ann") as client:
        chat = Chat(client, "clerk")
        asked = (await chat.say("Go")).outcome.interrupts
    assert sorted(interrupt.message for interrupt in asked) == [
        f"travel: Sign in, ***. {travel.PAGE}",
        "travel: Which seat for 90?",
    ]


@only("http")
@pytest.mark.parametrize(("caller", "message"), [("ann", ""), (Staff("sam"), "a ***")])
async def test_a_user_gets_the_numbers_of_progress_without_its_text(agency, caller, message):
    agent = await agent_for(agency, ("export", {"name": "a"}))
    async with serving(agent, auth=lambda request: caller) as client:
        await post(client, "/runs", {"input": "Go", "checkpoint_id": "r"})
        assert emitted(await events_of(client, "r")) == [
            {"server": "travel", "progress": done, "total": 2, "message": message}
            for done in (1, 2)
        ]


@pytest.mark.parametrize(
    ("has_asked", "idempotent", "expected"),
    [
        (False, True, "Sure of ask?"),
        (False, False, "unknown_outcome"),
        (True, False, "Sure of ask?"),
    ],
)
async def test_a_cancelled_calls_late_elicitation_goes_to_no_other(has_asked, idempotent, expected):
    command = [sys.executable, "-S", Path(__file__).with_name("deaf.py")]
    async with MCPClient.stdio("travel", command) as client:
        if has_asked:
            await reply(*await start(client, ("ask", {})), YES)
        await start(client, ("slow", {}), timeout=0.1)
        runner, paused = await start(client, ("ask", {}), idempotent=idempotent)
        assert asked_in(paused) == [expected]
        if expected == "unknown_outcome":
            paused = await reply(runner, paused, Rerun())
            assert asked_in(paused) == ["Sure of ask?"]
        assert results_in(await reply(runner, paused, YES)) == ["accept"]


APP = """
import asyncio, sys
from adk import ChatModelAgent
from adk.cli.terminal import prompts
from adk.mcp import MCPClient
from graphflow.testing import ScriptedModel, tool_call

client = MCPClient.stdio("travel", [sys.executable, {server!r}, "new"])
tools = asyncio.run(client.tools(return_directly=True))
model = ScriptedModel([tool_call("travel_book", {{"trip": "trip"}})])
clerk = ChatModelAgent(name="clerk", model=model, tools=tools)
"""


@pytest.mark.services
def test_each_answer_may_come_from_a_new_process_of_the_command(tmp_path):
    (tmp_path / "app.py").write_text(APP.format(server=travel.__file__))

    def command(*words):
        line = [sys.executable, "-m", "adk.cli", *words]
        done = subprocess.run(line, cwd=tmp_path, input="", text=True, capture_output=True)
        return done.stdout + done.stderr

    resume = ("resume", "app:clerk", "r", "--answer")
    assert "Which seat for 90?" in command("run", "app:clerk", "Go", "--id", "r")
    assert "Are you sure?" in command(*resume, '{"row": 3}')
    assert "row 3, meal none" in command(*resume, '{"sure": true}')
    assert (tmp_path / "trip").read_text() == "booked\n"


@only("http")
async def test_the_command_asks_for_the_fields_or_a_word(agency, tmp_path):
    _, paused = await start(agency, ("book", {"trip": str(tmp_path / "trip")}))
    screen = Mock(**{"ask.side_effect": ['{"row": 0}', " Decline"]})
    assert prompts.ask(screen, paused.interrupts[0]) == "decline"
    screen.ask.assert_called_with("JSON with row, meal, or decline, or cancel: ")


async def test_elicitation_can_be_turned_off(agencies, travel_origin):
    assert (await call((await tools_of(agencies["http"]))["can_ask"])).text == "true"
    async with MCPClient.http("travel", f"{travel_origin}/mcp", elicitation=False) as client:
        tools = await tools_of(client)
        assert (await call(tools["can_ask"])).text == "false"
        with pytest.raises(ToolError, match="elicitation=False"):
            await call(tools["balance"], login="nowhere")
    async with client:  # This session has not seen which arguments go in headers.
        assert (await call(tools["region"], name="north")).text == "north"


async def test_progress_becomes_events_of_its_own_call(agency):
    agent = await agent_for(agency, ("export", {"name": "a"}), ("export", {"name": "b"}))
    async with Runner(agent).stream("Go") as stream:
        events = [event async for event in stream]
    for called in (event for event in events if event.kind == "tool_call"):
        own = [
            e.value for e in events if e.kind == "custom" and e.address == f"{called.address}/run"
        ]
        message = f"{called.call.arguments['name']} ***"
        assert own == [MCPProgress("travel", done, 2, message) for done in (1, 2)]
    assert sum(event.kind == "custom" for event in events) == 4
