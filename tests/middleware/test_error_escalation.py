import pytest

from adk import InvalidAnswerError
from graphflow import ToolError
from middleware import AgentStoppedError, ErrorEscalation, LoopGuard
from tests.agents.support import only
from tests.middleware.support import noting, runner_for, use


def fail_on_x(key):
    if key == "x":
        raise ToolError("no x")
    return key


def escalating(keys, *others, **options):
    script = [[*map(use, turn_keys)] for turn_keys in keys.split()]
    handlers = [ErrorEscalation(**options), *others]
    return runner_for(handlers, [*script, "done"], tools=[noting([], result=fail_on_x)])


async def answer(runner, paused, reply):
    return await runner.resume(paused.checkpoint_id, {only(paused).id: reply})


@pytest.mark.parametrize(
    ("keys", "asks"), [("x x", False), ("x x a x x", False), ("x x x", True), ("ax xx", True)]
)
async def test_only_failures_in_a_row_count(keys, asks):
    assert (await escalating(keys)[1].run("go")).needs_an_answer == asks


async def test_the_person_sees_the_failures_and_the_model_gets_the_advice():
    model, runner = escalating("x x", max_failures=2)
    paused = await runner.run("go")
    assert only(paused).info["failures"] == [{"tool": "read", "error": "Error: no x"}] * 2
    with pytest.raises(InvalidAnswerError):
        await answer(runner, paused, None)
    assert (await answer(runner, paused, "Use {y}.")).output == "done"
    assert model.requests[-1].messages[-1].text.endswith("says: Use {y}.")


async def test_going_on_starts_the_count_again_and_lets_a_repeated_call_through():
    model, runner = escalating("x x x x x x", LoopGuard())
    paused = await answer(runner, await runner.run("go"), True)
    assert len(model.requests) == 6
    assert only(paused).info["failures"][0]["error"] == "Error: no x"


async def test_a_person_can_stop_the_agent():
    _, runner = escalating("x x x", answer="We will call you.")
    result = await answer(runner, await runner.run("go"), False)
    assert (result.output, result.stop_reason) == ("We will call you.", "escalation")
    _, runner = escalating("x x x")
    with pytest.raises(AgentStoppedError, match="A person stopped"):
        await answer(runner, await runner.run("go"), False)
