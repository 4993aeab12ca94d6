import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from adk import Runner
from callbacks import OpenTelemetryHandler
from graphflow import Context, tool
from tests.agents.support import only
from tests.runner.support import Gate
from tests.teams.patterns import PATTERNS, Models, worker


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_a_members_events_come_while_it_is_at_work(pattern):
    gate, events = Gate(), []

    @tool
    async def dig(ctx: Context) -> str:
        await ctx.emit("digging")
        return await gate.hold()

    async with Runner(pattern("team", worker(Models(), dig), Models())).stream("go") as run:
        async for event in run:
            events.append(event)
            if event.kind == "custom":  # The run cannot end before this has arrived.
                gate.opened.set()

    own = [
        event for event in events if "worker" in event.address.split("/") and "/" in event.address
    ]
    assert "".join(event.text for event in own if event.kind == "text_delta") == "did passed"
    assert [event.call.name for event in own if event.kind == "tool_call"][-1] == "dig"
    started, finished = (
        sorted(event.address for event in events if event.kind == kind)
        for kind in ("step_started", "step_finished")
    )
    assert started == finished


@pytest.mark.parametrize("pattern", PATTERNS)
async def test_spans_nest_under_their_agents_before_and_after_a_pause(pattern):
    @tool(approval=True)
    async def pay() -> str:
        return "paid"

    exporter, provider, models = InMemorySpanExporter(), TracerProvider(), Models()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    callbacks = [OpenTelemetryHandler(tracer_provider=provider)]
    runner = Runner(pattern("team", worker(models, pay), models))
    paused = await runner.run("go", checkpoint_id="x", callbacks=callbacks)
    await runner.resume("x", {only(paused).id: True}, callbacks=callbacks)

    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}

    def lineage(span):
        return [span.name, *(lineage(spans[span.parent.span_id]) if span.parent else [])]

    first, resumed = (span for span in spans.values() if span.parent is None)
    assert resumed.links[0].context.trace_id == first.context.trace_id
    assert sum(span.name.startswith("chat") for span in spans.values()) == len(models.asked)
    payments = [lineage(span) for span in spans.values() if span.name == "execute_tool pay"]
    assert [(names[1], names[-1]) for names in payments] == [
        ("invoke_agent worker", "invoke_agent team")
    ] * 2
