"""`ctx.continue_as_new`: what a run keeps when its function starts afresh, and what it drops."""

from contextlib import suppress

import pytest

from adk import CheckpointMismatchError, InvalidAnswerError, Runner
from adk.testing import Effects, assert_durable
from graphflow import Chain, Context, Message, Usage, UsageError, tool
from graphflow.testing import ScriptedModel
from tests.runner.support import answer
from tests.server.support import answers_to, get, post, serving

MODEL = ScriptedModel(lambda request: Message.assistant("not yet", usage=Usage(3, 2)))


async def key_of(ctx: Context) -> str:
    return ctx.idempotency_key


async def poll(ctx: Context, keys: list[str]) -> list[str]:
    keys = [*keys, await ctx.step("check", key_of)]
    await ctx.call(MODEL, "Done?")
    await ctx.update_session(lambda session: session.update(rounds=len(keys)))
    if await ctx.interrupt(f"Round {ctx.session['rounds']} for {ctx.user}?", bool):
        await ctx.continue_as_new(keys)
    return [*keys, ctx.session["topic"]]


async def at_round(runner, count):
    options = {"user": "ann", "labels": {"team": "a"}, "session": {"topic": "tea"}}
    result = await runner.run([], checkpoint_id="r", **options)
    for _ in range(count - 1):
        result = await answer(runner, result, True)
    return result


async def test_a_run_keeps_who_it_is_and_what_it_spent_but_gets_new_keys(make_runner):
    runner = make_runner(poll)
    paused = await at_round(runner, 3)
    assert paused.interrupts[0].info == "Round 3 for ann?"
    await runner.check("r")
    done = await answer(runner, paused, False)
    await runner.check("r")
    assert (len(set(done.output)), done.output[-1]) == (4, "tea")
    [run] = await runner.list_runs()
    assert (run.checkpoint_id, run.user, run.labels) == ("r", "ann", {"team": "a"})
    assert len(await runner.history("r")) == 5
    total = (await runner.usage())["ann"]
    assert done.usage == (await runner.read("r")).usage == total.usage == Usage(9, 6)
    assert total.calls == 3


async def test_an_answer_may_be_repeated_but_not_changed_afterwards(make_runner):
    runner = make_runner(poll)
    first = await at_round(runner, 1)
    third = await answer(runner, await answer(runner, first, True), True)
    assert (await answer(runner, first, True)).interrupts == third.interrupts
    with pytest.raises(InvalidAnswerError, match="got another answer"):
        await answer(runner, first, False)


async def test_a_fork_goes_on_from_the_last_fresh_start_with_sums_of_its_own(make_runner):
    runner = make_runner(poll)
    paused = await at_round(runner, 2)
    await runner.fork("r", "fork", at="poll/check")
    forked = await answer(runner, await runner.resume("fork"), True)
    theirs, ours = [(await answer(runner, run, False)).output for run in (forked, paused)]
    assert (set(theirs) & set(ours), len(theirs)) == ({ours[0], "tea"}, 4)
    assert (await runner.usage())["ann"].calls == 4


async def collect(ctx: Context, seen: str) -> list[str]:
    note = await ctx.wait_for_event("note", str)
    if note != "stop":
        await ctx.continue_as_new(seen[-2:] + note[0])
    return [seen, await ctx.wait_for_event("other", str)]


async def test_unread_events_carry_over_in_their_order_and_the_store_stays_flat(make_runner):
    runner, long, sizes = make_runner(collect), "x" * 20_000, []
    await runner.run("", checkpoint_id="r")
    await runner.send_event("r", "other", long)
    for notes in ("abc", "def", "ghi"):
        for note in notes:
            await runner.send_event("r", "note", note * 20_000)
        await runner.resume("r", wait=False)
        sizes.append((len(await runner.store.read("r")), await runner.store.inbox("r")))
    assert sizes[-1][0] < 10
    assert sizes[-1][1] == []
    assert await runner.cancel("r")
    await runner.send_event("r", "note", "stop")
    assert (await runner.resume("r")).output == ["ghi", long]


@pytest.mark.in_one_process("The function cancels through its own process's Runner.")
async def test_a_cancel_is_not_dropped_with_the_journal(make_runner):
    async def count(ctx: Context, n: int) -> int:
        if n == 2 and ctx.deps:
            await ctx.deps.cancel("r", when="after_tools")
        return n if n == 4 else await ctx.continue_as_new(n + 1)

    runner = make_runner(count)
    assert (await runner.run(0, checkpoint_id="r", deps=runner)).status == "cancelled"
    assert (await runner.resume("r")).output == 4


async def test_it_survives_a_crash_at_every_write():
    effects = Effects()

    @tool
    async def pay(cents: int) -> str:
        """Pay."""
        effects.record(("pay", cents))
        return "paid"

    async def ping(ctx: Context) -> None:
        effects.record("ping", key=ctx.idempotency_key)

    async def billing(ctx: Context, total: int) -> int:
        await ctx.step("ping", ping)
        await ctx.call(model, "Due?")
        cents = await ctx.interrupt("How much?", int) + await ctx.wait_for_event("tip", int)
        await ctx.call(pay, {"cents": cents})
        if not total:
            await ctx.continue_as_new(cents)
        return total + cents

    model, events = ScriptedModel(["yes", "yes, again"]), [("tip", 1), ("tip", 2)]
    result = await assert_durable(billing, 0, answers=[10, 20], events=events, effects=effects)
    assert (result.output, effects.recorded) == (33, ["ping", ("pay", 11), "ping", ("pay", 22)])


async def test_code_that_now_continues_before_a_stored_step_is_refused():
    async def job(ctx: Context) -> None:
        if ctx.deps:
            await ctx.continue_as_new()
        await ctx.step("pay", key_of)
        await ctx.interrupt("Sure?")

    runner = Runner(job)
    paused = await runner.run(checkpoint_id="r")
    with pytest.raises(CheckpointMismatchError, match="job/pay"):
        await runner.check("r", deps=True)
    with pytest.raises(CheckpointMismatchError, match="job/pay"):
        await answer(runner, paused, True, deps=True)
    assert await runner.read("r") == paused


async def test_a_rehearsal_covers_the_last_stretch_and_stops_where_it_would_continue():
    async def count(ctx: Context, n: int) -> int:
        n = await ctx.step("next", lambda n: n + 1, n)
        return n if n == 3 and not ctx.deps else await ctx.continue_as_new(n)

    runner = Runner(count)
    await runner.run(0, checkpoint_id="r")
    same = await runner.rehearse("r")
    assert (same.recording.input, same.result.output, same.differences) == (2, 3, ())
    assert (await runner.rehearse("r", deps=True)).stopped_at == "count/continue_as_new"


async def again(ctx: Context, n: int) -> int:
    return n or await ctx.continue_as_new(1)


async def nested(ctx: Context, n: int) -> int:
    return await ctx.call(again, n)


async def cleaning_up(ctx: Context, n: int) -> int:
    try:
        await ctx.continue_as_new(1)
    finally:
        await ctx.step("unlock", key_of)


@pytest.mark.parametrize(
    ("target", "options", "told"),
    [
        (nested, {}, "only the function that the Runner was given"),
        (Chain(int).then(again).compile(), {}, "only the function that the Runner was given"),
        (again, {"conversation_id": "c"}, "without conversation_id="),
        (cleaning_up, {}, "starts a step after ctx.continue_as_new"),
    ],
)
async def test_it_is_refused_where_something_would_be_lost(target, options, told):
    with pytest.raises(UsageError, match=told):
        await Runner(target).run(0, **options)


async def test_code_cannot_swallow_it():
    async def job(ctx: Context, n: int) -> int:
        with suppress(BaseException):
            await again(ctx, n)
        return n

    assert (await Runner(job).run(0)).output == 1


async def test_the_server_pages_on_and_knows_a_repeated_start():
    async with serving(poll) as client:
        start = {"checkpoint_id": "r", "input": [], "session": {"topic": "tea"}}
        run = await post(client, "/runs", start)
        before = await get(client, "/runs/r/steps")
        await post(client, "/runs/r/resume", answers_to(run, True))
        after = await get(client, "/runs/r/steps", after=before["next_after"])
        assert (before["times_continued"], after["times_continued"]) == (0, 1)
        assert len(after["steps"]) == after["total"] == before["total"]
        assert after["steps"][0]["output"] != before["steps"][0]["output"]
        await post(client, "/runs", start)
        await post(client, "/runs", {**start, "input": ["other"]}, status=(409,))
