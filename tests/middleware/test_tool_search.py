import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from adk import ChatModelAgent, Handler, MemoryStore, Runner, SQLiteStore
from graphflow import DefinitionError, Message, Tool, ToolError, tool
from graphflow.testing import ScriptedModel, tool_call
from middleware import ToolSearch
from tests.components.support import TopicEmbedder

ROOT = Path(__file__).parents[2]


def stub(name, description=""):
    return Tool(fn=lambda: f"{name} ran", name=name, description=description)


class Address(BaseModel):
    postcode: str = Field(description="As printed on the envelope.")


def ship(to: Address, speed: Literal["overnight", "slow"]) -> str:
    """Send a parcel."""


@tool(approval=True)
def refund(cents: int) -> str:
    """Give a customer their money back."""
    return f"refunded {cents}"


TOOLS = [
    stub("get_weather", "Tell the forecast for a city."),
    stub("get_weather_history", "Get weather of the past: get_weather for any date."),
    stub("slack_post", "Send a message to a channel."),
    stub("gmail_send", "Send a message to an inbox."),
    stub("createGitHubIssue", "Open a ticket in a repository."),
    stub("diceroller"),
    stub("turn_off_light"),
    stub("turn_on_light"),
    stub("rent", "Book a vehicle."),
    stub("tianqi", "查询城市的天气预报"),
    stub("kuaidi", "查询快递的物流状态"),
    tool(ship),
    refund,
]
HANDLER = ToolSearch(TOOLS)


def names(tools):
    return [offered.name for offered in tools]


def search(query, **more):
    return tool_call("tool_search", {"query": query, **more})


async def play(script, *, handlers=(HANDLER,), **options):
    model = ScriptedModel([*script, "Done."])
    result = await Runner(ChatModelAgent(model=model, handlers=handlers, **options)).run("Go.")
    return model, [message for message in result.messages if message.role == "tool"]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("What are the FORECASTS for Oslo?", "get_weather"),
        ("get_weather", "get_weather"),
        ("github", "createGitHubIssue"),
        ("mail", "gmail_send"),
        ("roll", "diceroller"),
        ("turn on the light", "turn_on_light"),
        ("turn the light off", "turn_off_light"),
        ("postcode", "ship"),
        ("envelope", "ship"),
        ("overnight", "ship"),
        ("北京明天的天气怎么样？", "tianqi"),
        ("帮我查一下快递", "kuaidi"),
        ("用slack发消息", "slack_post"),
        ("send +4915550100 the forecast for a city", "get_weather"),
    ],
)
async def test_ranking(query, best):
    assert names(await HANDLER.search(query))[0] == best


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("select:ship, nothing,RENT,ship", ["ship", "rent"]),
        ("Select：rent，ship、refund", ["rent", "ship", "refund"]),
        ("+slack send a message", ["slack_post"]),
        ("+messages +inboxes", ["gmail_send"]),
        ("+lack", ["slack_post"]),
        ("查询 ＋物流", ["kuaidi"]),
        ("+giraffe send", []),
        ("is there a giraffe", []),
        ("object properties required string", []),
    ],
)
async def test_exactly_these(query, found):
    assert names(await HANDLER.search(query, limit=2)) == found


@pytest.mark.parametrize("query", ["", "  ", "select:", "select: ,", "x" * 2001], ids=len)
async def test_a_bad_query_is_refused(query):
    with pytest.raises(ToolError, match="the query needs"):
        await HANDLER.search(query)


@given(st.text(min_size=1) | st.text("+ ,_-:ship天气(*\\", min_size=1), st.integers(1, 4))
async def test_any_text_is_a_query_and_the_order_of_the_tools_is_of_no_account(query, limit):
    query = f"send {query}"
    found = names(await HANDLER.search(query, limit))
    assert len(set(found)) == len(found) <= limit
    assert found == names(await REVERSED.search(query, limit=5))[:limit]


REVERSED = ToolSearch(TOOLS[::-1])


async def test_an_embedder_finds_synonyms_and_is_paid_once_for_the_tools():
    handler = ToolSearch(TOOLS, embedder := TopicEmbedder())
    assert names(await handler.search("select:rent")) == ["rent"]
    assert embedder.texts == []
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(handler.search, "truck")
    assert len(embedder.texts) == len(TOOLS) + 3
    assert await HANDLER.search("truck") == []
    assert names(await handler.search("truck")) == ["rent"]
    assert names(await handler.search("truck +slack")) == ["slack_post"]


async def test_a_failed_embedding_is_tried_again():
    class Flaky(TopicEmbedder):
        failures = iter([True])

        async def embed(self, texts):
            if next(self.failures, False):
                raise ConnectionError("down")
            return await super().embed(texts)

    handlers = [ToolSearch(TOOLS, embedder=Flaky())]
    _, results = await play([search("truck"), search("truck")], handlers=handlers)
    assert [message.text for message in results] == [
        "Error: ConnectionError: down",
        '{"matches":["rent"]}',
    ]


async def test_tools_are_offered_once_found_and_only_in_that_run():
    script = [[search("select:slack_post"), search("vehicle")], search("roll"), tool_call("rent")]
    for _ in range(2):
        model, results = await play(script, tools=[stub("own")], instruction="Be brief.")
        assert [names(request.tools) for request in model.requests[:3]] == [
            ["own", "tool_search"],
            ["own", "tool_search", "rent", "slack_post"],
            ["own", "tool_search", "rent", "slack_post", "diceroller"],
        ]
        assert results[-1].text == "rent ran"
    instruction = model.requests[-1].messages[0].text
    assert instruction.startswith("Be brief.\n\n13 more tools") and instruction.count("rent") == 1


async def test_a_hidden_tool_cannot_be_called_even_beside_its_search():
    script = [tool_call("rent"), [search("select:rent"), tool_call("rent")], tool_call("rent")]
    _, results = await play(script, parallel_tools=False)
    assert [message.is_error for message in results] == [True, False, True, False]
    assert "select:rent" in results[0].text and results[2].text == results[0].text


async def test_a_tool_that_the_agent_lists_too_is_hidden():
    model, _ = await play([search("select:ship")], tools=[TOOLS[-2]])
    assert [names(sent.tools) for sent in model.requests] == [
        ["tool_search"],
        ["tool_search", "ship"],
    ]


@pytest.mark.parametrize(
    "own", [stub("ship"), tool(ship, approval=True), tool(ship, timeout=1), refund.fn]
)
async def test_a_namesake_with_other_code_or_guards_is_refused(own):
    with pytest.raises(DefinitionError, match="their own tool named"):
        await play([], tools=[own])


async def test_the_model_is_told_how_to_do_better():
    script = [
        search("select:rent,refnud"),
        search("giraffe"),
        search(""),
        search("a", max_results=0),
    ]
    _, results = await play(script)
    assert json.loads(results[0].text) == {
        "matches": ["rent"],
        "note": "No tool is named refnud. Similar names: refund, rent.",
    }
    assert "other or fewer words" in results[1].text
    assert results[2].is_error and results[3].is_error


async def test_it_speaks_the_agents_language():
    class Spy(Handler):
        async def wrap_model(self, ctx, request, call):
            said.append(request.tools[0].description)
            return await call(request)

    said = []
    model, results = await play([search("giraffe")], handlers=[HANDLER, Spy()], language="zh")
    assert all("工具" in t for t in (said[0], model.requests[0].messages[0].text, results[0].text))


async def test_a_long_list_of_names_is_left_out():
    handlers = [ToolSearch(stub(f"{'x' * 50}{number}") for number in range(100))]
    model, _ = await play([], handlers=handlers)
    assert len(model.requests[0].messages[0].text) < 200


class Forget(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        state.messages = state.messages[:1]


class Decorate(Handler):
    async def wrap_tool(self, ctx, request, call):
        return f"<result>{(await call(request)).text}</result>"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [Forget(), Decorate()], ids=["history", "results"])
async def test_found_tools_outlive_what_other_handlers_rewrite(other, order):
    model, _ = await play([search("vehicle"), search("roll")], handlers=[HANDLER, other][::order])
    assert names(model.requests[-1].tools) == ["tool_search", "rent", "diceroller"]


async def test_a_later_handler_can_withhold_a_found_tool():
    class Forbid(Handler):
        async def before_model_rewrite_state(self, ctx, state):
            state.tools = [offered for offered in state.tools if offered.name != "rent"]

    _, results = await play([search("vehicle"), tool_call("rent")], handlers=[HANDLER, Forbid()])
    assert results[1].is_error


async def test_a_conversation_keeps_its_tools():
    model = ScriptedModel([search("vehicle"), "Found it.", "Again.", "Hello."])
    runner = Runner(ChatModelAgent(model=model, handlers=[HANDLER]))
    for conversation in "aab":
        await runner.run("Go.", conversation_id=conversation)
    assert ["rent" in names(sent.tools) for sent in model.requests] == [False, True, True, False]


def refunding(path, *, approval, crash_at=None):
    """Each reply of its model says what it was given, so equal histories show equal requests."""
    script = [
        [search("money back")],
        [search("truck"), tool_call("refund", {"cents": 5}), tool_call("rent")],
        [tool_call("rent"), tool_call("ship"), search("send a message")],
        [],
    ]

    def reply(request):
        turn = sum(message.role == "assistant" for message in request.messages)
        if turn == crash_at:
            os._exit(3)
        given = f"{request.messages[0].text} {names(request.tools)}"
        return Message.assistant(given, tool_calls=script[turn])

    tools = [*TOOLS[:-1], tool(refund.fn, approval=approval)]
    handlers = [ToolSearch(tools, TopicEmbedder())]
    agent = ChatModelAgent(model=ScriptedModel(reply), handlers=handlers)
    return Runner(agent, store=SQLiteStore(path))


def elsewhere(code):
    code = f"from tests.middleware.test_tool_search import *; {code}"
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)


async def test_a_run_is_the_same_after_a_pause_and_a_crash_in_other_processes(tmp_path):
    straight = await refunding(tmp_path / "other.db", approval=False).run("Go.")
    expected = [message.text for message in straight.messages]
    assert "refunded 5" in expected and expected.count("rent ran") == 1
    assert "['tool_search', 'refund', 'rent', " in straight.output

    path = str(tmp_path / "runs.db")
    (pause,) = (await refunding(path, approval=True).run("Go.", checkpoint_id="r")).interrupts
    crashing = f"refunding({path!r}, approval=True, crash_at=3)"
    done = elsewhere(f"{crashing}.resume_sync('r', {{{pause.id!r}: True}})")
    assert done.returncode == 3, done.stderr
    resumed = await refunding(path, approval=True).resume("r")
    assert [message.text for message in resumed.messages] == expected


async def test_a_resume_keeps_the_found_tools_that_a_deploy_has_left():
    def deploy(tools, script):
        agent = ChatModelAgent(model=script, handlers=[Forget(), ToolSearch(tools, embedder)])
        return Runner(agent, store=store)

    store, embedder, model = MemoryStore(), TopicEmbedder(), ScriptedModel(["Done."])
    first = ScriptedModel([[search("truck"), search("+money")], tool_call("refund", {"cents": 5})])
    (pause,) = (await deploy(TOOLS, first).run("Go.", checkpoint_id="r")).interrupts
    embedder.texts.clear()
    await deploy([refund, stub("new")], model).resume("r", {pause.id: True})
    assert names(model.requests[0].tools) == ["tool_search", "refund"]
    assert embedder.texts == []


@pytest.mark.parametrize("tools", [[], [stub("a"), stub("a")], [stub("tool_search")], ["a"], ship])
def test_bad_lists_of_tools(tools):
    with pytest.raises(DefinitionError):
        ToolSearch(tools)
