"""A server whose code is not the one that began a run."""

from adk import MemoryStore, Runner
from tests.runner.support import Ledger, payroll
from tests.server.support import answer, answers_to, get, post, refusal, serving


async def test_a_mismatch_names_the_step_and_the_field_that_goes_on():
    store, paid = MemoryStore(), Ledger()
    await Runner(payroll(paid, "ann"), store=store).run(checkpoint_id="a")
    async with serving(payroll(paid, "bob"), store=store) as client:
        run = await get(client, "/runs/a")
        response = await client.post("/runs/a/resume", json=answers_to(run, True))
        error = response.json()["error"]
        assert refusal(response) == (409, "CheckpointMismatchError")
        assert (error["address"], list(error["choices"])) == ("job/pay", ["keep", "new"])
        assert '"on_changed": {"job/pay": "new"}' in error["message"]
        assert "on_changed=" not in error["message"]
        assert await get(client, "/runs/a") == run
        wrong = await client.post("/runs/a/resume", json={"on_changed": "both"})
        assert wrong.status_code == 422
        body = answers_to(run, True) | {"on_changed": {"job/pay": "new"}}
        assert (await post(client, "/runs/a/resume", body))["output"] == "bob: True"
    assert paid == ["ann", "bob"]


async def test_a_stale_answer_is_refused_and_the_new_question_is_open():
    store, paid = MemoryStore(), Ledger()
    await Runner(payroll(paid, "ann"), store=store).run(checkpoint_id="a")
    async with serving(payroll(paid, "ann", "Delete all?"), store=store) as client:
        stale = answers_to(await get(client, "/runs/a"), True)
        response = await client.post("/runs/a/resume", json=stale)
        assert refusal(response) == (422, "InvalidAnswerError")
        assert '"on_changed": "keep"' in response.json()["error"]["message"]
        run = await get(client, "/runs/a")
        assert [interrupt["info"] for interrupt in run["interrupts"]] == ["Delete all?"]
        assert (await answer(client, run, False))["output"] == "ann: False"
