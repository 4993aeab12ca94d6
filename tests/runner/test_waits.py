"""Timers and events."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from adk import InvalidAnswerError
from graphflow import Context, DefinitionError
from tests.agents.support import only
from tests.runner.support import Gate, answer

DAY = timedelta(days=1)


@dataclass
class Payment:
    cents: int


async def nap(ctx: Context) -> str:
    await ctx.sleep(DAY)
    return "rested"


async def invoice(ctx: Context) -> Payment | None:
    try:
        return await ctx.wait_for_event("paid", Payment, timeout=DAY)
    except TimeoutError:
        return None


async def test_a_timers_deadline_is_set_once(make_runner, clock):
    runner, due = make_runner(nap), clock() + DAY
    paused = await runner.run(checkpoint_id="a")
    assert (only(paused).kind, only(paused).wake_at) == ("timer", due)
    assert not paused.needs_an_answer
    with pytest.raises(InvalidAnswerError, match="a timer takes none"):
        await answer(runner, paused, True)
    clock.advance(DAY / 2)
    assert await runner.resume("a") == paused
    assert [run.wake_at for run in await runner.list_runs()] == [due]
    clock.advance(DAY / 2)
    assert (await runner.resume("a")).output == "rested"


@pytest.mark.parametrize("duration", [float("inf"), float("nan"), 1e15, timedelta.max, "5", None])
async def test_a_duration_that_no_calendar_holds_is_refused_and_not_stored(make_runner, duration):
    async def job(ctx: Context) -> None:
        await ctx.sleep(duration)

    runner = make_runner(job)
    with pytest.raises(DefinitionError, match="seconds or a timedelta"):
        await runner.run(checkpoint_id="a")
    assert (await runner.read("a")).interrupts == ()


async def test_an_event_arrives_as_its_type(make_runner):
    runner = make_runner(invoice)
    assert only(await runner.run(checkpoint_id="a")).info == {"event": "paid"}
    with pytest.raises(InvalidAnswerError, match="'cents' is a required property"):
        await runner.send_event("a", "paid", {"euros": 5})
    await runner.send_event("a", "shipped")
    assert (await runner.resume("a")).status == "interrupted"
    await runner.send_event("a", "paid", {"cents": 5})
    assert (await runner.resume("a")).output == Payment(5)
    with pytest.raises(InvalidAnswerError, match="has completed"):
        await runner.send_event("a", "paid", Payment(5))


async def test_early_events_wait_in_order_and_each_is_taken_once(make_runner, caplog):
    async def job(ctx: Context) -> list[int]:
        await ctx.interrupt("ready?")
        return [await ctx.wait_for_event("n", int) for _ in range(3)]

    runner = make_runner(job)
    paused = await runner.run(checkpoint_id="a")
    for value in (1, "ill-typed", 2):
        await runner.send_event("a", "n", value)
    assert only(await answer(runner, paused, None)).address == "job/event:n#3"
    await runner.send_event("a", "n", 3)
    assert (await runner.resume("a")).output == [1, 2, 3]
    assert caplog.text.count("skips an ill-typed event") == 1


@pytest.mark.parametrize(("sent_after", "output"), [(DAY / 2, Payment(5)), (DAY * 2, None)])
async def test_an_event_counts_by_when_it_was_sent(make_runner, clock, sent_after, output):
    runner = make_runner(invoice)
    await runner.run(checkpoint_id="a")
    clock.advance(sent_after)
    await runner.send_event("a", "paid", Payment(5))
    clock.advance(DAY * 9)
    assert (await runner.resume("a")).output == output


async def test_a_timeout_that_was_decided_stands(make_runner, clock):
    async def job(ctx: Context) -> Payment | None:
        paid = await invoice(ctx)
        await ctx.interrupt("close it?")
        return paid

    runner = make_runner(job)
    await runner.run(checkpoint_id="a")
    clock.advance(DAY)
    paused = await runner.resume("a")
    await runner.send_event("a", "paid", Payment(5))
    assert (await answer(runner, paused, None)).output is None


async def test_wait_sits_out_timers_and_events_but_not_questions(make_runner, clock):
    gate = Gate()

    async def job(ctx: Context) -> None:
        await ctx.step("begin", gate.hold)
        await ctx.interrupt(await ctx.wait_for_event("go"))

    runner = make_runner(job)
    running = asyncio.create_task(runner.run(checkpoint_id="a", wait=True))
    await gate.reached.wait()
    gate.opened.set()
    await make_runner(job).send_event("a", "go", "sent")
    assert only(await running).info == "sent"

    sleeper = make_runner(nap)
    await sleeper.run(checkpoint_id="b")
    running = asyncio.create_task(sleeper.resume("b", wait=True))
    await asyncio.sleep(0.01)
    assert not running.done()
    clock.advance(DAY)
    assert (await running).output == "rested"


async def test_a_timer_that_falls_due_while_its_sibling_works_needs_no_resume(make_runner, clock):
    async def work(ctx: Context) -> None:
        await ctx.step("first", asyncio.sleep, 0)
        await ctx.step("long", clock.advance, DAY * 2)

    async def job(ctx: Context) -> str:
        return (await ctx.gather(nap, work))[0]

    assert (await make_runner(job).run()).output == "rested"
