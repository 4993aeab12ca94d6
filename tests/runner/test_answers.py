"""Answers that come while a run is going on, that race, or that are refused."""

import asyncio
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

import anyio
import pytest
from pydantic import BaseModel, field_validator

from adk import (
    ChatModelAgent,
    CheckpointMismatchError,
    InvalidAnswerError,
    MemoryStore,
    Reject,
    Runner,
)
from adk.teams import ParallelAgent
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, Message, RetryPolicy, Usage, tool
from graphflow.components import ToolsNode
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import in_order, only
from tests.runner.support import Gate, Ledger, answer, as_it_pauses, asking, payroll, refunder
from tests.stores.support import eventually


class Address(BaseModel):
    postcode: str

    @field_validator("postcode")
    @classmethod
    def digits(cls, text):
        assert text.isdigit(), "digits only"
        return text


@dataclass
class Weight:
    grams: int

    def __post_init__(self):
        if self.grams < 0:
            raise ValueError("nothing weighs less than nothing")


def payments(shape, paid, gate):
    """Pays "slow", "b" and "c" side by side, each once it is approved. "slow" waits at the gate."""
    names = ["b", "slow", "c"]

    @tool(approval=True)
    async def pay(name: str) -> str:
        """Pay someone."""
        if name == "slow":
            await gate.hold()
        paid.append(name)
        return name

    def agent(name, *payees):
        calls = [tool_call("pay", {"name": payee}) for payee in payees]
        script = in_order(Message.assistant(tool_calls=calls, usage=Usage(10, 1)), "done")
        return ChatModelAgent(name=name, model=ScriptedModel(script), tools=[pay])

    async def mapped(ctx: Context, text: str) -> None:
        await ctx.map("pay", pay, [{"name": name} for name in names], concurrency=2)

    async def retried(ctx: Context, text: str) -> None:
        async def twice(ctx: Context, text: str) -> None:
            await mapped(ctx, text)
            if not failed:
                failed.append(True)
                raise ConnectionError

        await ctx.call(twice, text, retry=RetryPolicy(initial_delay=0))

    def calls(text: str) -> Message:
        return Message.assistant(tool_calls=[tool_call("pay", {"name": n}, id=n) for n in names])

    failed = []
    return {
        "agent": lambda: agent("clerk", *names),
        "map": lambda: mapped,
        "retry": lambda: retried,
        "graph": lambda: Chain(str).parallel({name: agent(name, name) for name in names}).compile(),
        "tools node": lambda: Chain(str).then(calls).then(ToolsNode([pay])).compile(),
        "team": lambda: ParallelAgent(name="team", agents=[agent(name, name) for name in names]),
    }[shape]()


@asynccontextmanager
async def paying_slowly(runner, gate):
    """Approve "slow" alone, and give the ids of the interrupts while that call is under way."""
    paused = await runner.run("go", checkpoint_id="a")
    ids = {pause.info.arguments["name"]: pause.id for pause in paused.interrupts}
    resuming = asyncio.create_task(runner.resume("a", {ids["slow"]: True}))
    await gate.reached.wait()
    try:
        yield ids
    finally:
        gate.opened.set()
        await resuming


async def test_an_answer_takes_effect_while_a_sibling_still_runs(make_runner):
    await answer_beside_a_slow_call(make_runner, "agent")


@pytest.mark.parametrize("shape", ["map", "retry", "graph", "tools node", "team"])
async def test_any_step_goes_on_beside_its_siblings(shape):
    await answer_beside_a_slow_call(partial(Runner, store=MemoryStore()), shape)


async def answer_beside_a_slow_call(make_runner, shape):
    paid, gate = [], Gate()
    runner, other = (make_runner(payments(shape, paid, gate)) for _ in range(2))

    async def has_paid():
        return paid == ["b"]

    async with paying_slowly(runner, gate) as ids:
        assert {pause.id for pause in (await other.read("a")).interrupts} == {ids["b"], ids["c"]}
        going_on = await other.resume("a", {ids["b"]: True}, actor="ann")
        assert (going_on.status, only(going_on).id) == ("running", ids["c"])
        await eventually(has_paid)
    done = await other.resume("a", {ids["c"]: True})
    assert (done.status, paid) == ("completed", ["b", "slow", "c"])
    assert [step.actor for step in await runner.history("a") if step.actor] == ["ann"]


async def test_a_streaming_node_takes_its_answer_beside_a_slow_one():
    async def tell(ctx: Context, text: str) -> AsyncIterator[str]:
        yield await ctx.interrupt("what?", str)

    async def slow(text: str) -> str:
        return await gate.hold()

    async def has_asked():
        return (await runner.read("a")).interrupts

    gate, runner = Gate(), Runner(Chain(str).parallel({"tell": tell, "slow": slow}).compile())
    async with runner.stream("go", checkpoint_id="a") as run:
        await eventually(has_asked)
        assert (await answer(runner, await runner.read("a"), "this")).status == "running"
        gate.opened.set()
        assert (await run.result()).output == {"tell": "this", "slow": "passed"}


async def test_a_step_that_goes_on_beside_its_sibling_counts_its_tokens_once():
    gate = Gate()
    runner = Runner(payments("graph", [], gate))
    async with paying_slowly(runner, gate) as ids:
        await runner.resume("a", {ids["b"]: True, ids["c"]: True})
    paused = await runner.run("go", checkpoint_id="b")
    plain = await runner.resume("b", {pause.id: True for pause in paused.interrupts})
    assert (await runner.read("a")).usage == plain.usage


async def test_of_two_racing_answers_one_wins_and_the_other_is_told(make_runner):
    paid, gate = [], Gate()
    runner, other = (make_runner(payments("agent", paid, gate)) for _ in range(2))
    async with paying_slowly(runner, gate) as ids:
        yes, no = await asyncio.gather(
            other.resume("a", {ids["b"]: True}),
            runner.resume("a", {ids["b"]: False}),
            return_exceptions=True,
        )
    (lost,) = [outcome for outcome in (yes, no) if isinstance(outcome, Exception)]
    assert isinstance(lost, InvalidAnswerError) and "another answer first" in str(lost)
    assert paid.count("b") == (lost is no)


@pytest.mark.parametrize("seed", range(6))
async def test_an_effect_has_an_answer_whose_sender_was_told_that_it_counted(seed):
    chance, paid, counted = random.Random(seed), [], set()

    async def dawdle():
        for _ in range(chance.randrange(40)):
            await anyio.sleep(0)

    async def part(ctx: Context, number: int) -> bool:
        if is_wanted := await ctx.interrupt(number, bool):
            await ctx.step("pay", paid.append, number)
        await ctx.step("wait", dawdle)
        return is_wanted

    async def job(ctx: Context) -> list[bool]:
        return await ctx.map("part", part, range(5), concurrency=2)

    async def send(numbers):
        await dawdle()
        answers = {number: chance.random() < 0.5 for number in numbers}
        with suppress(InvalidAnswerError):
            await runner.resume("a", {ids[number]: yes for number, yes in answers.items()})
            counted.update(answers.items())

    runner = Runner(job)
    ids = [pause.id for pause in (await runner.run(checkpoint_id="a")).interrupts]
    pairs = [chance.sample(range(5), 2) for _ in range(6)]
    await asyncio.gather(*map(send, [*pairs, *([number] for number in range(5))]))
    done = await runner.read("a")
    assert sorted(counted) == list(enumerate(done.output))
    assert sorted(paid) == [number for number, yes in sorted(counted) if yes]


@pytest.mark.parametrize("ending", ["pause", "crash"])
async def test_an_answer_that_comes_as_its_run_stops_is_not_lost(ending):
    store, ledger, posted, sending = MemoryStore(), Ledger(), anyio.Event(), []
    runner, post = Runner(asking(ledger), store=store), store.post

    async def post_and_tell(*arguments):
        await post(*arguments)
        posted.set()

    async def send():
        sending.append(asyncio.create_task(answer(runner, await runner.read("a"), True)))
        await posted.wait()
        if ending == "crash":  # The sender dies too.
            sending[0].cancel()

    store.post = post_and_tell
    as_it_pauses(store, before=send)
    if ending == "pause":
        await runner.run("kettle", checkpoint_id="a")
        assert (await sending[0]).output == "shipped"
    else:
        with suppress(SimulatedCrash):
            crashing = Runner(asking(ledger), store=CrashingStore(store, before="ship"))
            await crashing.run("kettle", checkpoint_id="a")
            await crashing.resume("a")
        assert (await runner.resume("a")).output == "shipped"
    assert ledger[-1] == "shipped"


def order(ledger, gate=None, concurrency=None):
    async def part(ctx: Context, name: str) -> None:
        if name == "slow":
            await ctx.step("slow", gate.hold)
        else:
            await ctx.interrupt(name, Address if name == "address" else bool)
            await ctx.step("note", ledger.note, name)

    async def order(ctx: Context) -> None:
        names = ["pay", "address", *(["slow"] if gate else [])]
        await ctx.map("part", part, names, concurrency=concurrency)

    return order


@pytest.mark.parametrize("concurrency", [None, 1])
async def test_a_resume_that_refuses_one_answer_has_done_nothing(make_runner, concurrency):
    ledger = Ledger()
    runner = make_runner(order(ledger, concurrency=concurrency))
    paused = await runner.run(checkpoint_id="a")
    pay, address = paused.interrupts
    with pytest.raises(InvalidAnswerError, match="digits only"):
        await runner.resume("a", {pay.id: True, address.id: {"postcode": "none"}})
    assert (ledger, await runner.read("a")) == ([], paused)
    done = await runner.resume("a", {pay.id: True, address.id: {"postcode": "1"}})
    assert (done.status, sorted(ledger)) == ("completed", ["address", "pay"])


async def test_a_running_run_tells_the_sender_what_a_validator_refuses(make_runner):
    ledger, gate = Ledger(), Gate()
    runner = make_runner(order(ledger, gate))
    running = asyncio.create_task(runner.run(checkpoint_id="a"))

    async def has_asked():
        return gate.reached.is_set() and len((await runner.read("a")).interrupts) == 2

    await eventually(has_asked)
    ids = {pause.info: pause.id for pause in (await runner.read("a")).interrupts}
    with pytest.raises(InvalidAnswerError, match="digits only"):
        await runner.resume("a", {ids["pay"]: True, ids["address"]: {"postcode": "none"}})
    gate.opened.set()
    assert (len((await running).interrupts), ledger) == (2, [])


async def test_a_closed_interrupt_takes_its_own_answer_again_and_no_other(make_runner):
    runner = make_runner(refunder([]))
    paused = await runner.run("go")
    done = await answer(runner, paused, Reject("too dear"))
    for same in (Reject("too dear"), {"reason": "too dear"}):
        assert (await answer(runner, paused, same)).output == done.output
    for other in (True, Reject("too cheap")):
        with pytest.raises(InvalidAnswerError, match="another answer first"):
            await answer(runner, paused, other)


async def test_a_cancel_withdraws_an_approval_and_a_resume_asks_again(make_runner):
    ledger = []
    runner = make_runner(refunder(ledger))
    stale = await runner.run("go", checkpoint_id="a")
    await runner.cancel("a")
    assert (await runner.read("a")).interrupts == ()
    with pytest.raises(InvalidAnswerError, match="was cancelled"):
        await answer(runner, stale, True)
    assert await runner.status("a") == "cancelled"
    again = await runner.resume("a")
    assert only(again).info == only(stale).info
    with pytest.raises(InvalidAnswerError, match="was cancelled"):
        await answer(runner, stale, True)
    assert ((await answer(runner, again, True)).output, ledger) == ("paid 5", [5])


async def test_a_repeated_answer_does_not_overrule_a_cancel(make_runner):
    async def job(ctx: Context) -> None:
        await ctx.interrupt("first?")
        await ctx.interrupt("second?")

    runner = make_runner(job)
    first = await runner.run(checkpoint_id="a")
    await answer(runner, first, True)
    await runner.cancel("a")
    assert (await answer(runner, first, True)).status == await runner.status("a") == "cancelled"


async def test_an_unknown_outcome_stays_open_after_a_cancel(make_runner):
    @tool(idempotent=False)
    async def wire() -> str:
        """Send money."""
        raise TimeoutError

    async def job(ctx: Context) -> str:
        return await ctx.call(wire, {})

    runner = make_runner(job)
    paused = await runner.run(checkpoint_id="a")
    await runner.cancel("a")
    assert (await runner.read("a")).interrupts == paused.interrupts
    assert (await answer(runner, paused, {"result": "sent"})).output == "sent"


@pytest.mark.parametrize(
    ("kind", "value", "told"),
    [(Address, {"postcode": "none"}, "digits only"), (Weight, {"grams": -1}, "less than nothing")],
)
async def test_an_event_that_a_validator_refuses_is_refused_to_its_sender(kind, value, told):
    async def job(ctx: Context) -> None:
        await ctx.wait_for_event("parcel", kind)

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    with pytest.raises(InvalidAnswerError, match=told):
        await runner.send_event("a", "parcel", value)


async def test_an_event_that_is_aimed_at_one_interrupt_cannot_fill_the_next(make_runner):
    async def job(ctx: Context) -> list[int]:
        return [await ctx.wait_for_event("n", int) for _ in range(2)]

    runner = make_runner(job)
    first = await runner.run()
    second = await answer(runner, first, 1)
    assert await answer(runner, first, 1) == second


async def test_an_early_event_of_another_class_is_shown_and_kept_for_its_own_wait(make_runner):
    async def job(ctx: Context) -> tuple[Address, Weight]:
        await ctx.interrupt("ready?")
        return await ctx.wait_for_event("fact", Address), await ctx.wait_for_event("fact", Weight)

    runner = make_runner(job)
    paused = await runner.run(checkpoint_id="a")
    await runner.send_event("a", "fact", Weight(5))
    await runner.send_event("a", "fact", Address(postcode="1"))
    assert (await answer(runner, paused, None)).output == (Address(postcode="1"), Weight(5))
    (skipped,) = [step for step in await runner.history("a") if step.status == "failed"]
    assert (skipped.kind, skipped.value) == ("event", {"grams": 5})
    assert "Weight" in str(skipped.error)


async def test_an_event_wakes_a_run_whose_resume_was_broken_off():
    scope = anyio.CancelScope()

    class Impatient(MemoryStore):
        async def read(self, *arguments):
            if await runner.status("a") == "running" and not scope.cancel_called:
                scope.cancel()
                await anyio.sleep(0)
            return await super().read(*arguments)

    async def job(ctx: Context) -> str:
        return await ctx.wait_for_event("packed", str)

    runner = Runner(job, store=Impatient())
    await runner.run(checkpoint_id="a")
    with scope:
        await runner.resume("a")
    await runner.send_event("a", "packed", "parcel-7")
    async with runner.worker() as worker:
        assert (await worker.handle("a").result()).output == "parcel-7"


async def test_interrupts_that_are_answered_one_by_one_take_linear_room():
    async def review(ctx: Context, count: int) -> None:
        await ctx.map("item", lambda ctx, number: ctx.interrupt(number, bool), range(count))

    async def stored_bytes(count):
        runner = Runner(review)
        result = await runner.run(count, checkpoint_id="a")
        while waits := result.interrupts:
            result = await runner.resume("a", {waits[len(waits) // 2].id: True})
            assert await runner.read("a") == result
        return sum(map(len, await runner.store.read("a")))

    assert await stored_bytes(24) < 4.2 * await stored_bytes(6)


async def test_a_mismatch_leaves_a_crashed_run_crashed(make_runner):
    ledger = Ledger()
    runner = make_runner(payroll(ledger, "Ann"))
    crashing = Runner(payroll(ledger, "ann"), store=CrashingStore(runner.store, after="pay"))
    with pytest.raises(SimulatedCrash):
        await crashing.run(checkpoint_id="a")
    with pytest.raises(CheckpointMismatchError):
        await runner.resume("a")
    assert await runner.status("a") == "crashed"
    paused = await runner.resume("a", on_changed="keep")
    assert ((await answer(runner, paused, True)).output, ledger) == ("ann: True", ["ann"])


async def test_a_mismatch_that_follows_a_commit_leaves_the_run_paused(make_runner):
    def deployed(name):
        staff[:] = [name]

        async def part(ctx: Context, is_payroll: bool) -> str:
            if is_payroll:
                return await payroll(Ledger(), staff[0])(ctx)
            return await ctx.interrupt("Who checks?", str)

        async def job(ctx: Context) -> list[str]:
            return await ctx.map("part", part, [False, True], concurrency=1)

        return make_runner(job)

    staff = []
    checker, booking = (await deployed("ann").run(checkpoint_id="a")).interrupts
    runner = deployed("Ann")
    with pytest.raises(CheckpointMismatchError):  # Any choice has the paused steps entered.
        await runner.resume("a", {checker.id: "bob"}, on_changed={"job/other": "keep"})
    assert (await runner.status("a"), only(await runner.read("a"))) == ("interrupted", booking)
    done = await runner.resume("a", {booking.id: True}, on_changed="keep")
    assert done.output == ["bob", "ann: True"]


async def test_an_event_is_checked_although_some_loaded_class_cannot_be_compared():
    class Expression(type):
        def __eq__(cls, other):
            raise AssertionError("A query builder's == is no comparison.")

    class Column(metaclass=Expression): ...

    async def job(ctx: Context) -> Weight:
        return await ctx.wait_for_event("weight", Weight)

    runner = Runner(job)
    await runner.run(checkpoint_id="a")
    await runner.send_event("a", "weight", Weight(5))
    assert (await runner.resume("a")).output == Weight(5)
