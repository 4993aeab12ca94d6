"""Listing, forking and removing stored runs."""

from datetime import timedelta

import pytest

from adk import CheckpointExistsError
from graphflow import Context, InvalidValueError
from tests.agents.support import only
from tests.runner.support import Ledger, answer, asking, echo, refunder


async def ids(runner, **filters):
    return [run.checkpoint_id for run in await runner.list_runs(**filters)]


async def test_runs_are_listed_newest_first_by_filter_and_page(make_runner):
    runner = make_runner(asking(Ledger()))
    await answer(runner, await runner.run("x", checkpoint_id="a", conversation_id="c"), True)
    await runner.run("x", checkpoint_id="b")
    await runner.run("x", checkpoint_id="c", conversation_id="c")
    assert await ids(runner, status="interrupted") == ["c", "b"]
    assert await ids(runner, status=["completed", "failed"]) == ["a"]
    assert await ids(runner, conversation_id="c") == ["c", "a"]
    page = await runner.list_runs(limit=2)
    assert await ids(runner, cursor=page[-1].cursor) == ["a"]
    for filters in ({"status": "paused"}, {"limit": 0}, {"limit": 1001}, {"cursor": "x"}):
        with pytest.raises(InvalidValueError):
            await runner.list_runs(**filters)


async def test_a_fork_of_a_paused_run_takes_another_answer(make_runner):
    runner = make_runner(asking(ledger := Ledger()))
    paused = await runner.run("kettle", checkpoint_id="a")
    await runner.fork("a", "b")
    assert (await answer(runner, paused, False)).output == "kept"
    await runner.delete("a")
    assert (await answer(runner, await runner.read("b"), True)).output == "shipped"
    assert ledger == ["kettle", "shipped"]


async def test_a_fork_keeps_what_came_before_and_has_new_keys_for_the_rest(make_runner):
    def key(ctx: Context) -> str:
        return ctx.idempotency_key

    async def job(ctx: Context) -> list[str]:
        return [await ctx.step("key", key) for _ in range(2)]

    runner = make_runner(job)
    original = (await runner.run(checkpoint_id="a")).output
    await runner.fork("a", "b", at="job/key#2")
    first, second = (await runner.resume("b")).output
    assert first == original[0] and second not in original
    with pytest.raises(CheckpointExistsError):
        await runner.fork("a", "b")
    with pytest.raises(InvalidValueError, match="no step at 'job/ke'"):
        await runner.fork("a", "c", at="job/ke")
    assert (await runner.read("a")).output == original
    assert await ids(runner) == ["b", "a"]


async def test_a_run_can_be_forked_at_each_step_of_its_history(make_runner):
    runner = make_runner(refunder([]))
    await answer(runner, await runner.run("go", checkpoint_id="a"), True)
    for step in await runner.history("a"):
        await runner.fork("a", step.address, at=step.address)
        result = await runner.resume(step.address)
        if result.interrupts:
            result = await answer(runner, result, True)
        assert result.output == "paid 5"


async def test_a_fork_has_an_inbox_of_its_own(make_runner):
    async def job(ctx: Context) -> str:
        return await ctx.wait_for_event("e", str) + await ctx.wait_for_event("e", str)

    runner = make_runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "e", "1")
    await runner.resume("a")
    await runner.send_event("a", "e", "2")
    await runner.fork("a", "b")
    assert only(await runner.resume("b")).kind == "event"
    await runner.send_event("b", "e", "3")
    assert [(await runner.resume(id)).output for id in "ab"] == ["12", "13"]


async def test_prune_removes_only_runs_that_ended_long_ago(make_runner, clock):
    runner = make_runner(echo)
    await make_runner(asking(Ledger())).run("x", checkpoint_id="paused")
    await runner.run("x", checkpoint_id="old")
    clock.advance(timedelta(days=31))
    await runner.run("x", checkpoint_id="new")
    with pytest.raises(InvalidValueError, match="older_than"):
        await runner.prune(older_than=-1)
    assert await runner.prune(older_than=timedelta(days=30)) == 1
    assert await ids(runner) == ["new", "paused"]
