from datetime import timedelta

import pytest

from adk import ChatModelAgent, MemoryStore
from graphflow import DefinitionError, Usage
from graphflow.testing import FakeClock, ScriptedModel, tool_call
from middleware import AgentStoppedError, Budget, Retry
from tests.agents.support import assert_paired, only
from tests.middleware.support import noting, pages, runner_for, say, use


def endless(request):
    return say("", *pages(1), usage=Usage(30, 10))


@pytest.mark.parametrize(
    ("limit", "requests"),
    [
        ({"max_tokens": 80}, 2),
        ({"max_tokens": 81}, 3),
        ({"max_model_calls": 4}, 4),
        ({"max_tool_calls": 4}, 5),
    ],
)
async def test_each_limit_stops_each_run(limit, requests):
    model, runner = runner_for([Budget(**limit, answer="Spent.")], endless)
    for runs in (1, 2):
        result = await runner.run("go", conversation_id="c")
        assert (result.output, result.stop_reason) == ("Spent.", "budget")
        assert len(model.requests) == runs * requests
        assert_paired(result.messages)


async def test_a_run_that_raised_goes_on_under_a_larger_budget():
    store = MemoryStore()
    with pytest.raises(AgentStoppedError, match="budget of 80 tokens") as raised:
        await runner_for([Budget(max_tokens=80)], endless, store=store)[1].run(
            "go", checkpoint_id="r"
        )
    model, larger = runner_for([Budget(max_tokens=120, answer="")], endless, store=store)
    result = await larger.resume("r")
    assert (raised.value.stop_reason, len(model.requests)) == ("budget", 1)
    assert result.usage.total_tokens == 120


async def test_calls_that_would_pass_the_limit_do_not_run_and_the_final_answer_is_free():
    ledger, budget = [], Budget(max_tool_calls=2, answer=-1)
    options = {"tools": [noting(ledger)], "output_type": int}
    too_many = await runner_for([budget], [use("a"), [use("b"), use("c")]], **options)[1].run("go")
    assert (ledger, too_many.output) == (["a"], -1)
    script = [[use("b"), use("c")], tool_call("final_answer", {"value": 7})]
    assert (await runner_for([budget], script, **options)[1].run("go")).output == 7


async def test_child_agents_and_rejected_replies_count():
    child = ChatModelAgent(name="child", model=ScriptedModel([say("hi", usage=Usage(50, 0))]))
    retry = Retry(initial_delay=0, should_retry=lambda attempt: attempt.reply.text == "meh")
    script = [say("meh", usage=Usage(50, 0)), tool_call("child", {"request": "hi"}), "done"]
    handlers = [retry, Budget(max_tokens=100, answer="Spent.")]
    _, runner = runner_for(handlers, script, tools=[child.as_tool()])
    assert (await runner.run("go")).output == "Spent."


async def test_time_counts_in_models_and_tools_but_not_in_pauses():
    clock, ledger = FakeClock(), []

    def slow_model(request):
        clock.advance(10)
        return use("a")

    slow_tool = noting(ledger, result=lambda key: clock.advance(10) or "", approval=True)
    budget = Budget(max_time=timedelta(minutes=1), answer="Late.")
    _, runner = runner_for([budget], slow_model, tools=[slow_tool], clock=clock)
    result = await runner.run("go", checkpoint_id="r")
    while result.interrupts:
        clock.advance(timedelta(days=1))
        result = await runner.resume("r", {only(result).id: True})
    assert (result.output, len(ledger)) == ("Late.", 3)


async def test_two_budgets_count_apart():
    handlers = [Budget(max_tool_calls=9), Budget(max_model_calls=4, answer="")]
    model, runner = runner_for(handlers, endless)
    await runner.run("go")
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    "options", [{}, {"max_tokens": 0}, {"max_tool_calls": 1.5}, {"max_time": 0}, {"max_time": "1m"}]
)
def test_limits_that_cannot_work_are_refused(options):
    with pytest.raises(DefinitionError, match=f"{next(iter(options), 'max_tokens')}="):
        Budget(**options)
