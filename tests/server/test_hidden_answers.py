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
from callbacks import ConsoleHandler, LoggingHandler, OpenTelemetryHandler
from graphflow import Chain, Context, Message, ToolCall, tool
from graphflow.testing import ScriptedModel, tool_call
from graphflow.values.answers import SHOWN_BY
from middleware import Retry, Summarization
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
                        assert "tea" in (seen.setdefault("a trial", str(tried["reply"])))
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
        if way != "a node":  # Its model needs all that it wrote.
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
