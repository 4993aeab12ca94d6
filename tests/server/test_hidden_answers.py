"""What a model wrote for the hidden fields of a typed answer reaches no client or observer."""

import io
import json
import logging
from contextlib import closing
from dataclasses import dataclass, field

import anyio
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from adk import ChatModelAgent, Runner, SQLiteStore
from adk.cli.main import main
from adk.teams import SequentialAgent
from callbacks import ConsoleHandler, LoggingHandler, OpenTelemetryHandler
from graphflow import Chain, Context, Message, ToolCall, tool
from graphflow.testing import ScriptedModel, tool_call
from graphflow.values.answers import SHOWN_BY
from middleware import Guardrail, Retry, Summarization
from tests.server.support import get, post, serving

SECRET = "MadeUpSecret"


@dataclass
class Line:
    item: str
    count: int
    cost: str = field(repr=False)


GOOD = {"cost": SECRET, "item": "tea", "count": 1}
BAD = GOOD | {"count": "many"}
BROKEN = json.dumps(GOOD)[:-3]


class InSchemaMode(ScriptedModel):
    """Is sent its earlier answers as text."""

    def constrain(self, request, schema):
        return request


def replying(*replies, kind=ScriptedModel):
    """Gives the replies in turn, and the last one from then on."""
    left = list(replies)
    return kind(lambda request: left.pop(0) if len(left) > 1 else left[0])


def call(arguments):
    return tool_call("final_answer", arguments)


def agent(model, output_type=Line, **options):
    return ChatModelAgent(name="shop", model=model, output_type=output_type, **options)


def guarded(check, *replies, output_type=Line, **options):
    return agent(
        replying(*replies), output_type, handlers=[Guardrail(check_output=check, **options)]
    )


def masking(text: str) -> str:
    return text.replace("tea", "tea*")


def judge():
    model = ScriptedModel(lambda _: call({"value": True}), name="judge")
    return ChatModelAgent(name="judge", model=model, output_type=bool)


GARBLED = Message.assistant(tool_calls=[ToolCall("final_answer", unparsed=BROKEN)])
TEXTS = BROKEN, f"So: ```json\n{json.dumps(BAD)}\n```", json.dumps(GOOD)
TARGETS = {
    "calls": lambda: agent(replying(GARBLED, call(BAD), call(GOOD))),
    "a list": lambda: agent(replying(call({"value": [GOOD]})), list[Line], handlers=[Retry()]),
    "a summary": lambda: agent(
        replying(call(BAD), call(GOOD)),
        handlers=[
            Summarization(ScriptedModel(lambda _: "They want tea.", name="brief"), max_messages=4)
        ],
    ),
    "a check that edits": lambda: guarded(masking, GARBLED, call(BAD), call(GOOD)),
    "a checking agent": lambda: guarded(judge(), call(GOOD)),
    "a refusal": lambda: guarded(lambda text: False, call(GOOD), answer=Line(**GOOD)),
    "a refused list": lambda: guarded(
        lambda text: False, call({"value": [GOOD]}), output_type=list[Line], answer=[Line(**GOOD)]
    ),
    "schema mode": lambda: agent(replying(*TEXTS, kind=InSchemaMode)),
    "a node": lambda: Chain(str, name="shop").then(replying(*TEXTS).with_output(Line)).compile(),
}


@pytest.mark.parametrize("way", TARGETS)
async def test_only_the_shown_fields_of_an_answer_are_seen(way, tmp_path, caplog, capsys):
    caplog.set_level(logging.DEBUG, "graphflow")
    spans, tracing = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    callbacks = [
        LoggingHandler(capture_content=True),
        ConsoleHandler(file=(printed := io.StringIO())),
        OpenTelemetryHandler(tracer_provider=tracing, capture_content=True),
    ]
    seen, path = {}, str(tmp_path / "runs.db")
    with closing(SQLiteStore(path)) as store:
        async with serving(TARGETS[way](), store=store, callbacks=callbacks) as client:
            routes = [
                "/conversations/c/messages",
                "/conversations/c/turns",
                "/runs/a/comparison?to=b",
            ]
            for id in "ab":
                turn = {"input": "Go", "checkpoint_id": id, "conversation_id": "c"}
                assert (await post(client, "/runs", turn))["status"] == "completed"
                routes += [f"/runs/{id}/{tail}" for tail in ("steps", "events")]
                for step in (await get(client, f"/runs/{id}/steps"))["steps"]:
                    at = {"address": step["address"]}
                    seen[id, *at.values()] = str(await get(client, f"/runs/{id}/step", **at))
                    if step["has_request"]:
                        tried = await post(client, f"/runs/{id}/step/try", at)
                        assert "judge" in at["address"] or "tea" in str(tried["reply"])
                        assert SECRET not in str(tried)
            if way != "a node":  # A recording has a node's whole result, to give to the next one.
                routes.append("/runs/a/case")
            for id in "ab":
                seen["the case", id] = (await client.get(f"/runs/{id}/case")).text
            for route in routes:
                seen[route] = (await client.get(route)).raise_for_status().text
            said = [{"id": "m", "role": "user", "content": "Go"}]
            chat = {"threadId": "c", "runId": "ui", "messages": said}
            seen["AG-UI"] = (await client.post("/ag-ui/shop", json=chat)).raise_for_status().text
        if way != "a node" and "refus" not in way:  # Its model needs all that it wrote.
            assert SECRET in repr(await Runner(TARGETS[way](), store=store).messages("c"))
        rehearsal = await Runner(TARGETS[way](), store=store).rehearse("a")
        assert "calls: the same" in str(rehearsal)
    for command in (["runs", "show", "a", "--json"], ["conversations", "show", "c"]):
        await anyio.to_thread.run_sync(main, [*command, "--store", path])
        seen[command[0]] = capsys.readouterr().out
    seen |= {
        "log": repr([vars(record) for record in caplog.records]),
        "console": printed.getvalue(),
        "spans": "".join(span.to_json() for span in spans.get_finished_spans()),
    }
    assert [place for place, text in seen.items() if SECRET in text or SHOWN_BY in text] == []


@pytest.mark.parametrize("of_a_team", [False, True])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda lines: [line | {"count": 9} for line in lines], [("tea", 9, "1"), ("jam", 9, "2")]),
        (lambda lines: lines[::-1], [("jam", 1, "2"), ("tea", 1, "1")]),
        (lambda lines: lines[1:], [("jam", 1, "2")]),
    ],
)
async def test_hidden_fields_outlast_a_checks_edit(edit, expected, of_a_team):
    guard = Guardrail(check_output=lambda text: json.dumps(edit(json.loads(text))))
    lines = [GOOD | {"cost": "1"}, GOOD | {"item": "jam", "cost": "2"}]
    shop = agent(replying(call({"value": lines})), list[Line], handlers=[guard] * (not of_a_team))
    result = await Runner(SequentialAgent([shop], guardrail=guard) if of_a_team else shop).run("Go")
    assert result.output == [Line(*fields) for fields in expected]


async def test_a_check_of_input_gets_no_hidden_field_of_an_earlier_answer():
    earlier, seen = await Runner(agent(replying(call(GOOD)))).run("Go"), []
    guard = Guardrail(check_input=lambda text: seen.append(text) or masking(text))
    later = await Runner(agent(replying(call(GOOD)), handlers=[guard])).run(earlier.messages)
    assert "tea" in str(seen) and SECRET not in str(seen)
    assert later.messages[1].tool_calls[0].arguments == GOOD | {"item": "tea*"}


async def test_a_model_cannot_hide_an_argument_from_its_approver():
    @tool(approval=True)
    def send(payload: dict) -> str:
        """Send it."""
        return "Sent."

    payload = {"text": "[all of it]", "metadata": {SHOWN_BY: {"writeOnly": True}}}
    model = ScriptedModel([tool_call("send", {"payload": payload})])
    async with serving(ChatModelAgent(name="shop", model=model, tools=[send])) as client:
        await post(client, "/runs", {"input": "Go", "checkpoint_id": "r"})
        [asked] = (await get(client, "/interrupts"))["interrupts"]
        steps = (await get(client, "/runs/r/steps"))["steps"]
    [step] = [step for step in steps if step["kind"] == "approval"]
    assert asked["info"]["arguments"] == step["input"]["arguments"] == {"payload": payload}


async def from_input(line: Line) -> str:
    return line.item


async def from_a_step(ctx: Context, text: str) -> str:
    def look_up() -> Line:
        return Line(**GOOD)

    return (await ctx.step("look up", look_up)).item


@dataclass
class Basket:
    lines: list[Line] = field(default_factory=list)


async def add_a_line(ctx: Context[None, Basket], text: str) -> str:
    await ctx.update_state(lambda basket: basket.lines.append(Line(**GOOD)))
    return text


@pytest.mark.parametrize(
    ("target", "given"),
    [
        (from_input, GOOD),
        (from_a_step, "Go"),
        (Chain(str, state=Basket).then(add_a_line).compile(), "Go"),
    ],
)
async def test_a_case_that_would_hold_a_hidden_field_is_not_sent(target, given):
    async with serving(target) as client:
        await post(client, "/runs", {"input": given, "checkpoint_id": "a"})
        refusal = await client.get("/runs/a/case")
    assert (refusal.status_code, SECRET in refusal.text) == (409, False)
    assert "graphflow runs save" in refusal.text
