"""A run's events."""

import json
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from adk import ChatModelAgent, CheckpointNotFoundError
from graphflow import Chain, Context
from graphflow.models import IncompleteStreamError
from graphflow.testing import BrokenStream, ScriptedModel
from tests.agents.support import only
from tests.runner.support import Gate, Ledger, asking, held


async def events_of(stream):
    async with stream as run:
        return [event async for event in run], await run.result()


async def test_a_resume_reports_only_what_is_new(make_runner):
    runner = make_runner(asking(Ledger()))
    events, paused = await events_of(runner.stream("kettle", checkpoint_id="a"))
    assert [(event.seq, event.kind, event.address) for event in events] == [
        (1, "step_started", "order"),
        (2, "step_started", "order/reserve"),
        (3, "step_finished", "order/reserve"),
        (4, "step_paused", "order"),
        (5, "interrupted", "order"),
    ]
    assert events[-1].interrupts == paused.interrupts
    events, done = await events_of(runner.stream_resume("a", {only(paused).id: True}))
    assert {event.address for event in events} == {"order", "order/ship"}
    assert await events_of(runner.stream_resume("a")) == ([], done)
    with pytest.raises(CheckpointNotFoundError):
        await events_of(runner.stream_resume("b"))


async def test_a_pause_is_stored_before_it_is_announced(make_runner):
    runner = make_runner(asking(Ledger()))
    async with runner.stream("kettle", checkpoint_id="a") as run:
        async for event in run:
            if event.kind == "interrupted":
                done = await runner.resume("a", {event.interrupts[0].id: True})
    assert done.output == "shipped"


async def test_the_runs_output_comes_chunk_by_chunk(make_runner):
    async def letters(text: str) -> AsyncIterator[str]:
        for letter in text:
            yield letter

    events, result = await events_of(make_runner(Chain(str).then(letters).compile()).stream("abc"))
    assert [event.chunk for event in events if event.kind == "output"] == list(result.output)
    assert result.output == "abc"


async def test_leaving_early_cancels_the_run_resumably(make_runner):
    runner = make_runner(held(ledger := Ledger(), gate := Gate()))
    async with runner.stream(checkpoint_id="left"):
        await gate.reached.wait()
    with pytest.raises(KeyError):
        async with runner.stream(checkpoint_id="raised"):
            raise KeyError
    assert [run.status for run in await runner.list_runs()] == ["cancelled"] * 2
    gate.opened.set()
    assert (await runner.resume("left")).output == (await runner.resume("raised")).output
    assert ledger.count("last") == 2


async def test_a_model_stream_that_breaks_is_discarded_and_asked_again_on_resume(make_runner):
    runner = make_runner(ChatModelAgent(model=ScriptedModel([BrokenStream("It sh"), "It went."])))
    events = []
    with pytest.raises(IncompleteStreamError):
        async with runner.stream("A1?", checkpoint_id="a") as run:
            async for event in run:
                events.append(event)
    *deltas, discard = (event for event in events if hasattr(event, "attempt_id"))
    assert [event.text for event in deltas] == ["It ", "sh"]
    assert (discard.kind, discard.attempt_id) == ("attempt_discarded", deltas[0].attempt_id)
    assert [message.text for message in (await runner.resume("a")).messages] == ["A1?", "It went."]


@dataclass
class Box:
    content: object


class Rows(BaseModel):
    rows: Iterable[int]


async def emitted(make_runner, *values):
    async def job(ctx: Context) -> None:
        for value in values:
            await ctx.emit(value)

    events, _ = await events_of(make_runner(job).stream())
    texts = [event.to_json().encode() for event in events if event.kind == "custom"]
    return [json.loads(text, parse_constant=pytest.fail)["value"] for text in texts]


async def test_an_events_json_form_uses_up_no_iterator(make_runner):
    numbers = (n for n in range(3))
    model = Rows(rows=[1, 2])
    shown = await emitted(make_runner, numbers, {"a": [Box(numbers)]}, model)
    assert shown[:2] == ["<generator>", {"a": [{"content": "<generator>"}]}]
    assert (list(numbers), list(model.rows)) == ([0, 1, 2], [1, 2])


async def test_any_value_has_a_json_form(make_runner):
    loop = []
    loop.append(loop)
    forms = [
        (date(2030, 1, 2), "2030-01-02"),
        (b"\xff", "_w=="),
        (float("nan"), None),
        ("\ud800", "\ud800"),
        (SecretStr("key"), "**********"),
        ({1: (2,), None: {3}}, {"1": [2], "None": [3]}),
        (object(), "<object>"),
        (loop, ["<list>"]),
    ]
    assert await emitted(make_runner, *(value for value, _ in forms)) == [f for _, f in forms]
