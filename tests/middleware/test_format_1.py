"""Handlers find the data that they stored in format 1."""

import shutil
from pathlib import Path

import pytest

from adk import Runner, SQLiteStore
from graphflow.testing import tool_call
from tests.middleware import paused_in_format_1 as stored
from tests.middleware.support import use

PAGE = tool_call("page", {"n": 1, "size": 6})


@pytest.fixture
def store(tmp_path):
    sample = Path(__file__).parents[1] / "data" / "format-1-handlers.db"
    store = SQLiteStore(shutil.copy(sample, tmp_path))
    yield store
    store.close()


async def finish(agent, store, id):
    runner = Runner(agent, store=store)
    (interrupt,) = (await runner.read(id)).interrupts
    return await runner.resume(id, {interrupt.id: None})


async def test_failover_stays_with_the_model_that_worked(store):
    result = await finish(stored.failover(["From the first."], ["Backup."]), store, "failover")
    assert result.output == "Backup."


async def test_a_guardrails_refusal_is_still_the_stop_reason(store):
    result = await finish(stored.guardrail([]), store, "guardrail")
    assert (result.output, result.stop_reason) == ("No.", "guardrail")


async def test_a_stored_search_result_loads_its_tools(store):
    result = await finish(stored.search([PAGE, "Done."]), store, "search")
    assert result.messages[-2].text == "page 1 "


async def test_a_stored_conversation_keeps_its_tools(store):
    runner = Runner(stored.search([PAGE, "Done."]), store=store)
    (interrupt,) = (paused := await runner.run("Again.", conversation_id="chat")).interrupts
    result = await runner.resume(paused.checkpoint_id, {interrupt.id: None})
    assert result.messages[-2].text == "page 1 "


async def test_a_cached_result_is_still_found(store):
    result = await finish(stored.cache([use("a"), "Done."], ledger := []), store, "cache")
    assert (result.messages[-2].text, ledger) == ("value of a", [])
