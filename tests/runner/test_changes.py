"""Runs whose code has changed, through each way of resuming them."""

import pytest

from adk import CheckpointMismatchError, InvalidAnswerError
from tests.runner.support import Ledger, answer, payroll


async def test_a_refused_run_stays_intact_and_goes_on_with_a_choice(make_runner):
    paid = Ledger()
    paused = await make_runner(payroll(paid, "ann")).run(checkpoint_id="a")
    runner = make_runner(payroll(paid, "Ann"))
    with pytest.raises(CheckpointMismatchError, match="'job/pay': 'keep'") as refusal:
        await answer(runner, paused, True)
    assert list(refusal.value.choices) == ["keep", "new"]
    stored = await runner.read("a")
    assert (stored.status, stored.interrupts) == ("interrupted", paused.interrupts)
    done = await answer(runner, paused, True, on_changed={refusal.value.address: "keep"})
    assert (done.output, paid) == ("ann: True", ["ann"])


@pytest.mark.parametrize("choice, effects", [("keep", ["ann"]), ("new", ["ann", "bob"])])
async def test_a_worker_refuses_a_changed_run_and_takes_a_choice(make_runner, choice, effects):
    paid = Ledger()
    (interrupt,) = (await make_runner(payroll(paid, "ann")).run(checkpoint_id="a")).interrupts
    runner = make_runner(payroll(paid, "bob"))
    async with runner.worker() as worker:
        with pytest.raises(CheckpointMismatchError):
            await worker.resume("a", {interrupt.id: False})
        stored = await runner.read("a")
        assert (stored.status, stored.interrupts) == ("interrupted", (interrupt,))
        handle = await worker.resume("a", {interrupt.id: True}, on_changed=choice)
        assert (await handle.result()).output == f"{effects[-1]}: True"
    assert paid == effects


@pytest.mark.parametrize("in_worker", [False, True])
async def test_a_stale_answer_is_refused_and_the_new_question_is_open(make_runner, in_worker):
    async def resume(answers):
        if not in_worker:
            return await runner.resume("a", answers)
        async with runner.worker() as worker:
            return await (await worker.resume("a", answers)).result()

    paid = Ledger()
    (old,) = (await make_runner(payroll(paid, "ann")).run(checkpoint_id="a")).interrupts
    runner = make_runner(payroll(paid, "ann", question="Delete all?"))
    with pytest.raises(InvalidAnswerError, match="asks something else"):
        await resume({old.id: True})
    (new,) = (await runner.read("a")).interrupts
    assert new.info == "Delete all?"
    assert (await resume({new.id: False})).output == "ann: False"
