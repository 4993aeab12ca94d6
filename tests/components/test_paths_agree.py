"""Every way to read a typed reply agrees, and so does every way to show a model a value."""

from collections import UserDict, UserList
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest
from pydantic import RootModel

from adk import Agent, ChatModelAgent, InvalidOutputError, Runner
from adk.teams import MessageHub, TeamMessage
from graphflow import Chain, Context, InvalidValueError, Message
from graphflow.components import ChatPrompt, MessageParser, ParseError
from graphflow.testing import ScriptedModel, tool_call


@dataclass
class Rating:
    stars: int


async def by_parser(output_type, reply):
    return MessageParser(output_type).parse(reply)


async def by_agent(output_type, reply):
    model = ScriptedModel([reply])
    agent = ChatModelAgent(model=model, output_type=output_type, max_output_retries=0)
    return (await Runner(agent).run("Go.")).output


async def by_hub(output_type, reply):
    member = ChatModelAgent(name="member", model=ScriptedModel([reply]))
    payloads = []

    async def ask(ctx: Context) -> None:
        hub = MessageHub(ctx, [member], max_output_retries=0)
        payloads.append((await hub.send("member", "Go.", output_type=output_type)).payload)

    await Runner(ask).run()
    return payloads[0]


every_reader = pytest.mark.parametrize("read", [by_parser, by_agent, by_hub])


@every_reader
@pytest.mark.parametrize(
    ("output_type", "text", "value"),
    [
        (Rating, '<think>\nMaybe {"stars": 1}.\n</think>\n\n{"stars": 4}', Rating(4)),
        (Rating, 'Here:\n```json\n{"stars": 4}\n```', Rating(4)),
        (Rating, 'I say {"stars": "4"}.', Rating(4)),
        (int, "```json 42```", 42),
        (Literal["yes", "no"], "yes", "yes"),
    ],
)
async def test_the_same_replies_are_read(read, output_type, text, value):
    assert await read(output_type, Message.assistant(text)) == value


@every_reader
@pytest.mark.parametrize(
    ("output_type", "reply", "reason"),
    [
        (int, Message.assistant("12", finish_reason="length"), "output limit cut it off"),
        (int, Message.assistant("12", finish_reason="content_filter"), "filter cut it off"),
        (Rating, Message.assistant('{"stars": 1} or {"stars": 2}'), "several"),
        (Rating | str, Message.assistant("<think>Hm.</think>"), "empty"),
    ],
)
async def test_the_same_replies_are_refused(read, output_type, reply, reason):
    with pytest.raises((ParseError, InvalidOutputError), match=reason):
        await read(output_type, reply)


async def test_an_agent_asks_again_for_an_answer_that_was_cut_off():
    model = ScriptedModel([Message.assistant("12", finish_reason="length"), "1250"])
    assert (await Runner(ChatModelAgent(model=model, output_type=int)).run("Go.")).output == 1250


async def test_an_answer_that_was_refused_before_a_deploy_stays_refused():
    async def confirm(ctx: Context) -> str:
        return await ctx.interrupt("Sure?")

    def agent(output_type, script):
        return ChatModelAgent(model=ScriptedModel(script), tools=[confirm], output_type=output_type)

    before = Runner(agent(Literal[1, 2], ["7", tool_call("confirm")]))
    paused = await before.run("Go.")
    after = Runner(agent(int, ["2"]), store=before.store)
    result = await after.resume(paused.checkpoint_id, {paused.interrupts[0].id: "Yes."})
    assert result.output == 2


@pytest.mark.parametrize(
    ("stored_by_format_1", "stars"), [(True, [2, 3]), (False, [1, 2])], ids=["format 1", "now"]
)
async def test_a_hub_replays_the_replies_that_it_accepted(stored_by_format_1, stars):
    replies = ['Here: {"stars": 1}', '{"stars": 2}', '{"stars": 3}']
    member = ChatModelAgent(name="member", model=ScriptedModel(replies))

    async def rate(ctx: Context[bool]) -> list[int]:
        given = []
        if ctx.deps:  # The steps of a format 1 hub, which refused the prose and asked again.
            for _ in replies:
                await ctx.__guard__().start("member", member.__work__(), "Go.")  # With no digest.
        else:
            hub = MessageHub(ctx, [member])
            given = [await hub.send("member", text, output_type=Rating) for text in "AB"]
        await ctx.interrupt("Sure?")
        return [reply.payload.stars for reply in given]

    runner = Runner(rate)
    paused = await runner.run(deps=stored_by_format_1)
    answers = {paused.interrupts[0].id: "Yes."}
    assert (await runner.resume(paused.checkpoint_id, answers, deps=False)).output == stars


@pytest.mark.parametrize(
    ("input_type", "of_agent", "of_graph"),
    [
        (Rating, ["stars"], ["stars"]),
        (int, ["value"], ["input"]),
        (RootModel[dict[str, int]], ["value"], []),
    ],
)
def test_the_argument_names_that_stored_runs_hold(input_type, of_agent, of_graph):
    agent = ChatModelAgent(model=ScriptedModel([])).as_tool(input_type=input_type)
    graph = Chain(input_type).then(lambda _: "").compile().as_tool(name="graph", description="")
    assert list(agent.parameters["properties"]) == of_agent
    assert list(graph.parameters.get("properties", ())) == of_graph


async def in_a_prompt(value):
    return ChatPrompt("{value}").format({"value": value})[0].text


async def as_a_tool_result(value):
    def fetch():
        return value

    model = ScriptedModel([tool_call("fetch"), "Done."])
    await Runner(ChatModelAgent(model=model, tools=[fetch])).run("Go.")
    return model.requests[1].messages[-1].text


async def as_a_payload(value):
    model = ScriptedModel(["Done."])

    async def tell(ctx: Context) -> None:
        hub = MessageHub(ctx, [ChatModelAgent(name="member", model=model)])
        await hub.send("member", TeamMessage(payload=value))

    await Runner(tell).run()
    return model.requests[0].messages[-1].text


@pytest.mark.parametrize("show", [in_a_prompt, as_a_tool_result, as_a_payload])
@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('Zoë said "hi"', 'Zoë said "hi"'),
        (Message.user("Hello."), "Hello."),
        (Rating(4), '{"stars":4}'),
        ({"due": date(2030, 1, 2)}, '{"due":"2030-01-02"}'),
        (UserDict(rows=UserList([UserDict(id=1)])), '{"rows":[{"id":1}]}'),
    ],
)
async def test_a_model_reads_the_same_text(show, value, text):
    assert await show(value) == text


async def test_a_value_with_no_json_form_is_refused():
    assert "cannot be shown as JSON" in await as_a_tool_result({"lock": object()})
    with pytest.raises(InvalidValueError, match="this dict has no such form"):
        await as_a_payload({"lock": object()})


async def test_a_custom_agent_may_return_binary_data():
    class Painter(Agent[bytes]):
        async def run(self, ctx: Context, messages) -> bytes:
            return b"\x89PNG"

    assert (await Runner(Painter()).run("A cat.")).output == b"\x89PNG"
