import json
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import anyio
import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.trace import SpanKind, StatusCode

from adk import ChatModelAgent, Runner, SQLiteStore
from callbacks import OpenTelemetryHandler, add_global_handlers
from graphflow import Attachment, Chain, Context, Message, StepError, tool
from graphflow.providers import OpenAIChatModel
from graphflow.testing import tool_call
from middleware import Failover, Retry
from tests.callbacks.support import agent, looks_up, refunds, say
from tests.fake_endpoint import FakeEndpoint, Say, error


async def test_an_agents_spans_follow_the_conventions(otel):
    with add_global_handlers(otel.handler()):
        await Runner(looks_up()).run("Where is A1?", checkpoint_id="r", conversation_id="chat-1")
    assert otel.paths() == [
        "invoke_agent support",
        "invoke_agent support > chat small",
        "invoke_agent support > execute_tool lookup",
        "invoke_agent support > chat small",
    ]
    root, chat, lookup, _ = otel.spans
    assert [span.kind for span in (root, chat)] == [SpanKind.INTERNAL, SpanKind.CLIENT]
    shared = {
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": "chat-1",
        "graphflow.checkpoint_id": "r",
        "graphflow.outcome": "completed",
    }
    assert dict(root.attributes) == shared | {
        "gen_ai.operation.name": "invoke_agent",
        "graphflow.address": "support",
    }
    assert dict(chat.attributes) == shared | {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "small",
        "gen_ai.response.finish_reasons": ("tool_calls",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "graphflow.attempt": 1,
        "graphflow.address": chat.attributes["graphflow.address"],
    }
    assert dict(lookup.attributes) == shared | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "lookup",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Look an order up.",
        "gen_ai.tool.call.id": "c1",
        "graphflow.address": lookup.attributes["graphflow.address"],
    }


async def test_users_spans_nest_with_ours_in_tasks_and_threads(otel):
    def query(ctx: Context, _: int) -> None:
        otel.tracer.start_span("sql", attributes={"made in": ctx.address}).end()

    async def job(ctx: Context, _: None) -> None:
        with otel.tracer.start_as_current_span("phase"):
            await ctx.map("each", query, range(4))

    with otel.tracer.start_as_current_span("request") as request:
        await Runner(job).run(None, callbacks=[otel.handler()])
        assert trace.get_current_span() is request
    assert otel.paths().count("request > invoke_workflow job > phase > function query > sql") == 4
    ours = {
        s.context.span_id: s.attributes["graphflow.address"] for s in otel.named("function query")
    }
    assert {s.parent.span_id: s.attributes["made in"] for s in otel.named("sql")} == ours


async def test_streaming_nodes_are_siblings_and_keep_their_own_spans(otel):
    def split(text: str) -> Iterator[str]:
        for word in text.split():
            with otel.tracer.start_as_current_span("cut"):
                pass
            yield word

    async def shout(words: AsyncIterator[str]) -> AsyncIterator[str]:
        with otel.tracer.start_as_current_span("loud"):
            async for word in words:
                yield word.upper()

    chain = Chain(str, name="echo").then(split).then(shout).compile()
    async with chain.stream("a b", callbacks=[otel.handler()]) as chunks:
        async for _ in chunks:
            assert not trace.get_current_span().is_recording()
    assert set(otel.paths()) == {
        "invoke_workflow echo",
        "invoke_workflow echo > node split",
        "invoke_workflow echo > node split > cut",
        "invoke_workflow echo > node shout",
        "invoke_workflow echo > node shout > loud",
    }


async def test_a_child_agent_nests_and_its_calls_are_its_own(otel):
    child = looks_up(name="clerk", model="tiny")
    boss = agent(
        say("", tool_call("clerk", {"request": "A1?"})), say("Ok"), tools=[child.as_tool()]
    )
    await Runner(boss).run("?", callbacks=[otel.handler()])
    assert (
        "invoke_agent support > execute_tool clerk > invoke_agent clerk > chat tiny" in otel.paths()
    )
    for metric, count in (("inference_calls", 2), ("tool_calls", 1)):
        points = otel.points(f"invoke_agent.{metric}")
        counted = {point.attributes["gen_ai.agent.name"]: point.sum for point in points}
        assert counted == {"clerk": count, "support": count}


async def test_each_retry_and_failover_is_a_span_and_a_measurement(otel):
    script = [error(429), error(500), Say("One two three", usage=(10, 5, 4, 2))]
    with FakeEndpoint(*script) as server:
        main, spare = (OpenAIChatModel(name, base_url=server.base_url) for name in ("a", "b"))
        handlers = [Retry(max_retries=1, initial_delay=0), Failover.to(spare)]
        runner = Runner(ChatModelAgent(name="support", model=main, handlers=handlers))
        async with runner.stream("?", callbacks=[otel.handler()]) as run:
            await run.result()
    root, *chats = otel.spans
    keys = ("graphflow.attempt", "error.type", "http.response.status_code")
    assert [(s.name, s.status.status_code, *map(s.attributes.get, keys)) for s in chats] == [
        ("chat a", StatusCode.ERROR, 1, "RateLimitError", 429),
        ("chat a", StatusCode.ERROR, 2, "OverloadedError", 500),
        ("chat b", StatusCode.UNSET, 3, None, None),
    ]
    assert root.status.status_code is StatusCode.UNSET
    reply = chats[-1]
    waited = reply.attributes["gen_ai.response.time_to_first_chunk"]
    assert 0 < waited < (reply.end_time - reply.start_time) / 1e9
    assert reply.attributes["gen_ai.response.id"]

    durations = otel.points("client.inference.duration")
    errors = {point.attributes.get("error.type") for point in durations}
    assert errors == {"RateLimitError", "OverloadedError", None}
    [first] = otel.points("client.inference.time_to_first_chunk")
    assert (first.count, first.sum, first.attributes["gen_ai.request.model"]) == (1, waited, "b")
    assert otel.points("client.inference.time_per_output_chunk")[0].count == 3
    names = ("input", "output", "cache_read.input", "reasoning.output")
    tokens = [otel.points(f"client.inference.usage.{name}_tokens")[0] for name in names]
    assert [point.value for point in tokens] == [10, 5, 4, 2]


async def test_runs_share_their_time_series(otel):
    handler = otel.handler()
    for number in range(3):
        await Runner(looks_up()).run("?", conversation_id=f"c{number}", callbacks=[handler])
    for metric, count in {"invoke_agent": 3, "execute_tool": 3, "client.inference": 6}.items():
        assert [point.count for point in otel.points(f"{metric}.duration")] == [count]


async def test_a_pause_is_no_error_and_a_resume_links_back_without_replayed_spans(otel, tmp_path):
    runner = Runner(refunds(), store=SQLiteStore(tmp_path / "runs.db"))
    attachment = context.attach(baggage.set_baggage("user", "private-baggage"))
    paused = await runner.run("Refund A1", checkpoint_id="r", callbacks=[otel.handler()])
    context.detach(attachment)
    [pause], first = paused.interrupts, otel.spans[0]
    assert {span.status.status_code for span in otel.spans} == {StatusCode.UNSET}
    assert first.attributes["graphflow.outcome"] == "interrupted"
    assert first.attributes["graphflow.interrupt.ids"] == (pause.id,)
    assert not first.links

    otel.exporter.clear()
    await runner.resume("r", {pause.id: True}, callbacks=[otel.handler()])
    assert [span.name for span in otel.spans] == [
        "invoke_agent support",
        "execute_tool refund",
        "chat small",
    ]
    [link] = otel.spans[0].links
    assert link.context.span_id == first.context.span_id
    assert link.context.trace_id == first.context.trace_id != otel.spans[0].context.trace_id
    assert not any(
        b"private-baggage" in file.read_bytes()
        for file in tmp_path.glob("runs.db*")
        if file.is_file()
    )


async def test_each_part_of_a_run_links_to_the_last_also_after_a_failure(otel):
    failures = [OSError("down")]

    async def job(ctx: Context, _: None) -> None:
        if failures:
            raise failures.pop()
        await ctx.interrupt("go on?")

    runner = Runner(job)
    with add_global_handlers(otel.handler()):
        with suppress(OSError):
            await runner.run(None, checkpoint_id="r")
        [pause] = (await runner.resume("r")).interrupts
        await runner.resume("r", {pause.id: True})
        await runner.resume("r")
        await runner.check("r")
    ids = [span.context.span_id for span in otel.spans]
    assert [[link.context.span_id for link in s.links] for s in otel.spans] == [
        [],
        ids[:1],
        ids[1:2],
    ]


async def test_a_failure_is_an_error_and_the_sibling_it_cancels_is_not(otel):
    async def slow(ctx: Context) -> None:
        await anyio.sleep_forever()

    async def broken(ctx: Context) -> None:
        raise KeyError

    async def job(ctx: Context, _: None) -> None:
        with suppress(StepError):
            await ctx.gather(slow, broken)

    await Runner(job).run(None, callbacks=[otel.handler()])
    keys = ("graphflow.outcome", "error.type")
    assert {s.name: (s.status.status_code, *map(s.attributes.get, keys)) for s in otel.spans} == {
        "invoke_workflow job": (StatusCode.UNSET, "completed", None),
        "function slow": (StatusCode.UNSET, "cancelled", None),
        "function broken": (StatusCode.ERROR, "failed", "KeyError"),
    }


@tool
def leaky(card: str) -> str:
    raise ValueError(f"{card} was declined")


def pays():
    call = tool_call("leaky", {"card": "PRIVATE-card"}, id="c1")
    return agent(say("", call), say("PRIVATE-reply"), tools=[leaky], instruction="PRIVATE-rules")


@pytest.mark.parametrize(
    ("variable", "option", "captured"),
    [
        ("", None, False),
        ("EVENT_ONLY", None, False),
        ("SPAN_ONLY", False, False),
        (" span_only\r", None, True),
        ("NO_CONTENT", True, True),
    ],
)
async def test_content_is_captured_only_by_opt_in(otel, monkeypatch, variable, option, captured):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", variable)
    await Runner(pays()).run("PRIVATE-question", callbacks=[otel.handler(capture_content=option)])
    assert [("PRIVATE" in span.to_json()) for span in otel.spans] == [captured] * 4


async def test_captured_content_has_the_conventions_form(otel):
    photo = Attachment("data:image/png;base64,AAAA", media_type="image/png")
    question = [Message.user("Pay", attachments=[photo])]
    await Runner(pays()).run(question, callbacks=[otel.handler(capture_content=True)])
    _, _, failed, chat = otel.spans
    system, user, call, result = json.loads(chat.attributes["gen_ai.input.messages"])
    assert system == {"role": "system", "parts": [{"type": "text", "content": "PRIVATE-rules"}]}
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": ""}
    assert user["parts"][1] == blob
    arguments = {"card": "PRIVATE-card"}
    assert call["parts"] == [
        {"type": "tool_call", "id": "c1", "name": "leaky", "arguments": arguments}
    ]
    assert result["parts"][0]["type"] == "tool_call_response"
    assert json.loads(chat.attributes["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert json.loads(chat.attributes["gen_ai.tool.definitions"])[0]["name"] == "leaky"
    assert json.loads(failed.attributes["gen_ai.tool.call.arguments"]) == arguments
    assert failed.status.description == "PRIVATE-card was declined"
    assert "in leaky" in failed.events[0].attributes["exception.stacktrace"]


async def test_a_steps_arguments_are_never_content(otel):
    async def job(ctx: Context, _: None) -> int:
        return await ctx.step("sign_in", lambda key: len(key), "PRIVATE-key")

    await Runner(job).run(None, callbacks=[otel.handler(capture_content=True)])
    assert otel.named("step sign_in")[0].attributes["graphflow.output"] == "11"
    assert not any("PRIVATE" in span.to_json() for span in otel.spans)


async def test_without_a_provider_a_run_still_pauses_and_resumes():
    runner = Runner(refunds())
    with add_global_handlers(OpenTelemetryHandler()):
        paused = await runner.run("?", checkpoint_id="r")
        assert (await runner.resume("r", {paused.interrupts[0].id: True})).output == "Done."


def test_importing_the_package_does_not_import_opentelemetry():
    code = "import sys, callbacks; sys.exit('opentelemetry' in sys.modules or 'adk' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
