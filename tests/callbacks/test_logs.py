import json
import logging

import pytest

from adk import Runner
from callbacks import LoggingHandler
from graphflow import Context, DefinitionError
from tests.callbacks.support import looks_up, refunds


def records(caplog):
    return [record for record in caplog.records if record.name == "graphflow.steps"]


async def test_records_carry_the_facts(caplog):
    caplog.set_level(logging.INFO)
    paused = await Runner(refunds()).run("?", checkpoint_id="r", callbacks=[LoggingHandler()])
    by_name = {record.step_name: record for record in records(caplog)}
    assert {name: (record.step_kind, record.outcome) for name, record in by_name.items()} == {
        "small": ("model", "completed"),
        "lookup": ("tool", "completed"),
        "refund": ("tool", "interrupted"),
        "support": ("agent", "interrupted"),
    }
    assert {(r.levelname, r.checkpoint_id, r.agent) for r in by_name.values()} == {
        ("INFO", "r", "support")
    }
    model = by_name["small"]
    assert (model.input_tokens, model.output_tokens, model.attempt) == (10, 5, 1)
    assert 0 < model.duration_ms < by_name["support"].duration_ms
    assert by_name["refund"].interrupts == [{"id": paused.interrupts[0].id, "kind": "approval"}]


@pytest.mark.parametrize("capture", [False, True])
async def test_content_is_logged_only_by_opt_in(caplog, capture):
    caplog.set_level(logging.DEBUG, "mine")
    handler = LoggingHandler(logger=logging.getLogger("mine"), capture_content=capture)
    await Runner(looks_up("PRIVATE")).run("?", callbacks=[handler])
    started, ended = (vars(record) for record in caplog.records if record.step_kind == "tool")
    assert (started["outcome"], ended["outcome"]) == ("started", "completed")
    assert ["PRIVATE" in json.dumps(fields) for fields in (started, ended)] == [capture] * 2
    assert ("PRIVATE" in json.dumps([vars(record) for record in caplog.records])) == capture


@pytest.mark.parametrize("capture", [False, True])
async def test_only_the_failure_of_a_run_is_an_error(caplog, capture):
    def charge() -> None:
        raise ValueError("PRIVATE")

    async def job(ctx: Context, _: None) -> None:
        await ctx.step("charge\nERROR forged", charge)

    with pytest.raises(ValueError, match="PRIVATE"):
        await Runner(job).run(None, callbacks=[LoggingHandler(capture_content=capture)])
    step, run = records(caplog)
    assert (step.levelname, run.levelname, run.error_type) == ("WARNING", "ERROR", "ValueError")
    assert "\n" not in step.getMessage()
    assert ("PRIVATE" in caplog.text + repr(vars(step)) + repr(vars(run))) == capture


def test_a_name_is_no_logger():
    with pytest.raises(DefinitionError, match="getLogger"):
        LoggingHandler(logger="app")
