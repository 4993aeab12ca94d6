"""What a durable function can do with its Context."""

import asyncio
import logging
from dataclasses import dataclass, field

import pytest

from adk import Runner
from graphflow import (
    Chain,
    Context,
    DefinitionError,
    RetryPolicy,
    StepError,
    UnstorableValueError,
    UsageError,
)
from graphflow.models import ChatModel
from tests.runner.support import Ledger, echo


@dataclass
class Notes:
    lines: list[str] = field(default_factory=list)


async def finish(runner, **options):
    """Run, and answer each question with None."""
    result = await runner.run(**options)
    while result.interrupts:
        answers = dict.fromkeys(pause.id for pause in result.interrupts)
        result = await runner.resume(result.checkpoint_id, answers)
    return result.output


def fail(ledger) -> None:
    ledger.append("tried")
    raise KeyError("gone")


async def test_a_caught_failure_replays_as_it_was(make_runner):
    ledger, seen = Ledger(), []

    async def job(ctx: Context) -> None:
        try:
            await ctx.step("fail", lambda: fail(ledger))
        except StepError as error:
            seen.append((error.type_name, error.message))
        await ctx.interrupt("go on?")

    runner = make_runner(job)
    await finish(runner, checkpoint_id="a")
    assert (seen, ledger) == ([("KeyError", "'gone'")] * 2, ["tried"])
    first = (await runner.history("a"))[0]
    assert (first.status, first.error.type_name) == ("failed", "KeyError")


async def test_gather_and_map_keep_their_order_and_pause_together(make_runner):
    ledger = Ledger()

    async def item(ctx: Context, name: str) -> str:
        await ctx.step("note", ledger.note, name)
        return name + await ctx.interrupt(name, str)

    async def job(ctx: Context) -> tuple[list[str], str]:
        return await ctx.gather(
            lambda ctx: ctx.map("each", item, "abc", concurrency=2), lambda ctx: item(ctx, "d")
        )

    runner = make_runner(job)
    pauses = (await runner.run(checkpoint_id="a")).interrupts
    assert [pause.info for pause in pauses] == sorted(ledger) == list("abcd")
    for pause in reversed(pauses):
        result = await runner.resume("a", {pause.id: pause.info.upper()})
    assert (result.output, len(ledger)) == ((["aA", "bB", "cC"], "dD"), 4)


async def test_map_refuses_items_that_have_no_order(make_runner):
    async def job(ctx: Context) -> None:
        await ctx.map("each", Ledger().note, {"a", "b"})

    with pytest.raises(UsageError, match="sorted"):
        await make_runner(job).run()


async def test_a_retry_repeats_only_what_failed(make_runner):
    ledger = Ledger()

    async def attempt(ctx: Context) -> None:
        await ctx.step("once", ledger.note, "once")
        if ledger.count("tried") < 2:
            await ctx.step("fail", lambda: fail(ledger))

    async def job(ctx: Context) -> None:
        await ctx.call(attempt, retry=RetryPolicy(initial_delay=0))

    await finish(make_runner(job))
    assert ledger == ["once", "tried", "tried"]


async def test_updates_apply_once_and_snapshots_replay_the_same(make_runner):
    seen = []

    async def job(ctx: Context[None, Notes]) -> tuple[Notes, int]:
        for line in "ab":
            seen.append((*ctx.state.lines, ctx.session["n"]))
            await ctx.update_state(lambda notes, line=line: notes.lines.append(line))
            await ctx.update_session(lambda session: session | {"n": session["n"] + 1})
            await ctx.interrupt("go on?")
        return ctx.state, ctx.session["n"]

    assert await finish(make_runner(job), session={"n": 0}) == (Notes(["a", "b"]), 2)
    assert seen == [(0,), (0,), ("a", 1), (0,), ("a", 1)]


async def test_updates_side_by_side_lose_none(make_runner):
    async def add(ctx: Context, line: str) -> None:
        async def slowly(notes):
            lines = notes.lines
            await asyncio.sleep(0)
            return Notes([*lines, line])

        await ctx.update_state(slowly)

    async def job(ctx: Context[None, Notes]) -> list[str]:
        await ctx.map("each", add, "abcdef")
        await ctx.interrupt("go on?")
        return sorted(ctx.state.lines)

    assert await finish(make_runner(job)) == list("abcdef")


async def test_an_update_whose_step_could_not_be_stored_is_taken_back(make_runner):
    results = ["fine", object()]

    def post(value, notes):
        notes.lines.append("once")
        return results.pop()

    async def lines(ctx: Context, value) -> list[str]:
        return ctx.state.lines

    runner = make_runner(Chain(str, state=Notes).then(echo, post=post).then(lines).compile())
    with pytest.raises(UnstorableValueError):
        await runner.run("go", checkpoint_id="a")
    assert (await runner.resume("a")).output == ["once"]


async def test_a_change_to_a_snapshot_is_refused_not_lost(make_runner):
    async def job(ctx: Context[None, Notes]) -> None:
        ctx.state.lines.append("lost")

    with pytest.raises(UsageError, match=r"ctx\.update_state"):
        await make_runner(job).run()


async def test_the_log_is_silent_on_replay(make_runner, caplog):
    async def job(ctx: Context) -> None:
        for n in range(3):
            ctx.log.info("round %d", n)
            await ctx.interrupt("go on?")

    with caplog.at_level(logging.INFO, "graphflow.run"):
        await finish(make_runner(job), checkpoint_id="a")
    assert caplog.messages == ["round 0", "round 1", "round 2"]
    assert {(record.checkpoint_id, record.address) for record in caplog.records} == {("a", "job")}


async def test_an_idempotency_key_belongs_to_one_step_of_one_run(make_runner):
    keys = []

    def charge(ctx: Context) -> None:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError

    async def job(ctx: Context) -> None:
        await ctx.step("charge", charge)
        await ctx.step("charge", charge)

    runner = make_runner(job)
    with pytest.raises(ConnectionError):
        await runner.run(checkpoint_id="a")
    await runner.resume("a")
    await runner.delete("a")
    await runner.run(checkpoint_id="a")
    assert keys[0] == keys[1] and len(set(keys)) == 4


async def test_one_context_in_two_tasks_points_to_gather(make_runner):
    async def job(ctx: Context) -> None:
        steps = (ctx.step(name, asyncio.sleep, 0) for name in "ab")
        raise (await asyncio.gather(*steps, return_exceptions=True))[1]

    with pytest.raises(UsageError, match=r"ctx\.gather"):
        await make_runner(job).run()


@pytest.mark.parametrize(
    ("slip", "told"),
    [
        (lambda ctx: ctx.step("a", echo("")), r'got coroutine\. Write ctx\.step\("name", fn, '),
        (lambda ctx: ctx.step("a", Chain(str).then(echo).compile()), r"Run it with ctx\.call"),
        (lambda ctx: ctx.gather(ctx.sleep(1), ctx.sleep(2)), r"Write ctx\.gather\(lambda ctx"),
        (lambda ctx: ctx.update_session({"a": 1}), r"got dict\. Write ctx\.update_session"),
    ],
)
async def test_a_value_in_place_of_a_function_shows_what_to_write(slip, told):
    async def job(ctx: Context) -> None:
        await slip(ctx)

    with pytest.raises(DefinitionError, match=told):
        await Runner(job).run()


@dataclass(frozen=True)
class Declined(Exception):
    code: int


async def test_a_frozen_exception_reaches_the_caller():
    async def decline(code: int) -> None:
        raise Declined(code)

    async def job(ctx: Context) -> None:
        await ctx.map("each", decline, [1, 2])

    with pytest.raises(Declined):
        await Runner(job).run()


class Cancelling(ChatModel):
    async def generate(self, request):
        raise asyncio.CancelledError


async def cancel_itself(text: str) -> str:
    asyncio.current_task().cancel()
    return await asyncio.sleep(1, text)


@pytest.mark.parametrize(
    ("child", "items"), [(Cancelling(), "a"), (Cancelling(), "ab"), (cancel_itself, "ab")]
)
async def test_a_stray_cancel_is_a_failure_and_no_result(child, items):
    async def job(ctx: Context) -> None:
        await ctx.map("each", child, items)

    with pytest.raises(UsageError, match="raised CancelledError, though its run was not"):
        await Runner(job).run()


async def test_names_cannot_collide_with_the_parts_of_an_address(make_runner):
    ledger, names = Ledger(), ["a", "a", "a#2", "a/b", "a%2Fb", ":state", "", "名"]

    async def job(ctx: Context) -> list[str]:
        notes = [await ctx.step(name, ledger.note, str(n)) for n, name in enumerate(names)]
        await ctx.interrupt("go on?")
        return notes

    assert await finish(make_runner(job)) == ledger == list("01234567")
