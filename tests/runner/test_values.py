"""A value arrives as it was given, or its sender is refused, whichever way it enters a run."""

from dataclasses import dataclass, make_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID

import anyio
import pytest
from pydantic import BaseModel, Field, create_model

from adk import CheckpointMismatchError, InvalidAnswerError
from graphflow import Context, UnstorableValueError
from tests.runner.support import Gate, answer, in_one_process
from tests.values.kinds import (
    BERLIN,
    KINDS,
    MEETING,
    REFUSED,
    SECRET,
    Batch,
    Patch,
    Payment,
    Refund,
    exactly,
)


async def stored_bytes(runner):
    return b"".join([*await runner.store.read("a"), *await runner.store.inbox("a")])


def waiting_for(declared, got, door):
    async def job(ctx: Context) -> None:
        if door == "answer":
            got.append(await ctx.interrupt("which?", declared))
        else:
            got.append(await ctx.wait_for_event("it", declared))

    return job


async def give(runner, door, value):
    if door == "answer":
        return await answer(runner, await runner.read("a"), value)
    await runner.send_event("a", "it", value)
    return await runner.resume("a")


@pytest.mark.parametrize("kind", KINDS)
async def test_a_value_arrives_unchanged_by_every_door(make_runner, kind):
    declared, value = KINDS[kind]
    state_type = make_dataclass("State", [("held", list[declared] | None, None)])
    seen = []

    def produce() -> declared:
        return value

    async def job(ctx: Context[None, state_type], given: declared) -> declared:
        seen.append(("input", given))
        seen.append(("step", await ctx.step("produce", produce)))
        await ctx.update_state(lambda state: state_type([value]))
        seen.append(("state", ctx.state.held[0]))
        seen.append(("answer", await ctx.interrupt("which?", declared)))
        seen.append(("early event", await ctx.wait_for_event("early", declared)))
        seen.append(("event", await ctx.wait_for_event("late", declared)))
        return given

    runner = make_runner(job)
    paused = await runner.run(value, checkpoint_id="a")
    await runner.send_event("a", "early", value)
    await answer(runner, paused, value)
    await runner.send_event("a", "late", value)
    seen.append(("output", (await runner.resume("a")).output))
    seen.append(("read", (await runner.read("a")).output))
    await runner.check("a")
    assert len(dict(seen)) == 8
    assert [(door, exactly(got)) for door, got in seen] == [
        (door, exactly(value)) for door, _ in seen
    ]


async def test_a_session_arrives_unchanged(make_runner):
    session = {kind: value for kind, (declared, value) in KINDS.items() if declared is Any}
    seen = []

    async def job(ctx: Context) -> None:
        await ctx.interrupt("go on?")
        seen.append(dict(ctx.session))

    runner = make_runner(job)
    await answer(runner, await runner.run(session=session), True)
    assert exactly(seen) == exactly([session])


@in_one_process("on Temporal every answer waits in a queued run")
@pytest.mark.parametrize("kind", KINDS)
async def test_an_answer_waits_unchanged_in_a_queued_run(make_runner, kind):
    declared, value = KINDS[kind]
    got, gates = [], []

    async def job(ctx: Context) -> None:
        while gates:
            await gates.pop().hold()
        got.append(await ctx.interrupt("which?", declared))

    runner = make_runner(job)
    (interrupt,) = (await runner.run(checkpoint_id="a")).interrupts
    gates.append(gate := Gate())
    async with anyio.create_task_group() as group, runner.worker(drain=0) as worker:
        group.start_soon(worker.resume, "a", {interrupt.id: value})
        await gate.reached.wait()
    assert (await runner.status("a"), got) == ("queued", [])
    await make_runner(job).resume("a")
    assert exactly(got) == exactly([value])


@pytest.mark.parametrize("door", ["answer", "event"])
@pytest.mark.parametrize("kind", REFUSED)
async def test_what_cannot_travel_is_refused_to_its_sender(make_runner, kind, door):
    declared, value, told = REFUSED[kind]
    runner = make_runner(waiting_for(declared, got := [], door))
    paused = await runner.run(checkpoint_id="a")
    with pytest.raises(InvalidAnswerError, match=told) as caught:
        await give(runner, door, value)
    assert (await runner.read("a"), got, await runner.store.inbox("a")) == (paused, [], [])
    assert SECRET not in str(caught.value)
    assert SECRET.encode() not in await stored_bytes(runner)
    assert b"***" not in await stored_bytes(runner)


@pytest.mark.parametrize("door", ["answer", "event"])
@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (int, date(2030, 1, 1)),
        (str, UUID(int=1)),
        (str, Decimal(1)),
        (list[Payment], Payment(cents=1)),
        (Payment, {"cents": MEETING}),
        (Annotated[Decimal, Field(gt=0)], Decimal(-1)),
    ],
    ids=str,
)
async def test_an_object_of_another_type_is_refused_to_its_sender(
    make_runner, declared, value, door
):
    runner = make_runner(waiting_for(declared, [], door))
    paused = await runner.run(checkpoint_id="a")
    with pytest.raises(InvalidAnswerError):
        await give(runner, door, value)
    assert await runner.read("a") == paused


@pytest.mark.parametrize("door", ["answer", "event"])
@pytest.mark.parametrize(
    ("declared", "sent", "arrives"),
    [
        (Patch, {"name": "Anna"}, Patch(name="Anna")),
        (date | None, "2030-01-02", date(2030, 1, 2)),
        (list[int], (1, 2), [1, 2]),
        (
            Batch,
            {"id": UUID(int=1), "pair": [Patch(), MEETING]},
            Batch(id=UUID(int=1), pair=(Patch(), MEETING)),
        ),
    ],
    ids=["model", "date", "tuple", "objects in a dict"],
)
async def test_data_is_validated_into_the_declared_type(make_runner, declared, sent, arrives, door):
    runner = make_runner(waiting_for(declared, got := [], door))
    await runner.run(checkpoint_id="a")
    await give(runner, door, sent)
    assert exactly(got) == exactly([arrives])


async def test_a_partial_update_given_as_input_stays_partial(make_runner):
    def update(patch: Patch) -> dict[str, str | None]:
        return {"name": "Ann", "email": "ann@example.com"} | patch.model_dump(exclude_unset=True)

    row = (await make_runner(update).run(Patch(name="Anna"))).output
    assert row == {"name": "Anna", "email": "ann@example.com"}


async def test_nine_in_berlin_is_nine_a_week_later_across_the_change_of_clocks(make_runner):
    def next_week(meeting: datetime) -> str:
        return f"{(meeting + timedelta(days=7)).astimezone(BERLIN):%H:%M}"

    assert (await make_runner(next_week).run(MEETING)).output == "09:00"


def after_a_question(declared, got):
    async def job(ctx: Context) -> None:
        await ctx.interrupt("ready?")
        got.append(await ctx.wait_for_event("it", declared))

    return job


async def test_an_early_event_of_a_class_with_the_same_fields_is_skipped(make_runner, caplog):
    runner = make_runner(after_a_question(Payment, got := []))
    paused = await runner.run(checkpoint_id="a")
    for value in (Refund(cents=1), Payment(cents=2)):
        await runner.send_event("a", "it", value)
    await answer(runner, paused, True)
    assert got == [Payment(cents=2)]
    assert "it holds a Refund, which Payment does not admit" in caplog.text


async def test_an_early_event_is_kept_until_its_type_is_declared(make_runner):
    runner = make_runner(after_a_question(Any, got := []))
    paused = await runner.run(checkpoint_id="a")
    await runner.send_event("a", "it", Refund(cents=1))
    with pytest.raises(UnstorableValueError, match="declare Refund"):
        await answer(runner, paused, True)
    await make_runner(after_a_question(Refund, got)).resume("a")
    assert got == [Refund(cents=1)]


async def test_an_event_with_a_field_that_its_class_has_lost_is_kept(make_runner):
    old, new = create_model("Order", dry_run=(bool, False)), create_model("Order")
    runner = make_runner(waiting_for(old, got := [], "event"))
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "it", old(dry_run=True))
    with pytest.raises(CheckpointMismatchError, match="'dry_run'"):
        await make_runner(waiting_for(new, got, "event")).resume("a")
    await runner.resume("a")
    assert got == [old(dry_run=True)]


async def test_an_open_interrupt_takes_its_class_under_a_new_name(make_runner):
    old, new = (create_model(name, cents=int) for name in ("Old", "New"))
    await make_runner(waiting_for(old, [], "answer")).run(checkpoint_id="a")
    await give(make_runner(waiting_for(new, got := [], "answer")), "answer", new(cents=1))
    assert got == [new(cents=1)]


async def test_two_classes_of_one_name_are_told_apart(make_runner):
    ours, theirs = (create_model("Item", __module__=name, id=int) for name in ("shop", "depot"))
    runner = make_runner(waiting_for(ours | theirs, got := [], "answer"))
    await runner.run(checkpoint_id="a")
    await give(runner, "answer", theirs(id=1))
    assert got == [theirs(id=1)]


async def test_a_renamed_field_does_not_become_its_default(make_runner):
    class Old(BaseModel):
        dry_run: bool = False

    @dataclass
    class New:
        is_dry_run: bool = False

    def deployed(declared):
        async def order(ctx: Context, given: declared) -> str:
            await ctx.interrupt("Go on?", bool)
            return repr(given)

        return make_runner(order)

    paused = await deployed(Old).run(Old(dry_run=True), checkpoint_id="a")
    with pytest.raises(CheckpointMismatchError, match="'dry_run', which the class no longer has"):
        await answer(deployed(New), paused, True)
    assert (await answer(deployed(Old), paused, True)).output == "Old(dry_run=True)"
