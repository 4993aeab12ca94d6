from itertools import count

import pytest

from graphflow.testing import tool_call
from middleware import AgentStoppedError, LoopGuard
from tests.agents.support import assert_paired, texts
from tests.middleware.support import noting, runner_for, use


async def run(keys, result=str, **options):
    ledger = []
    script = [*map(use, keys), "done"]
    _, runner = runner_for([LoopGuard(**options)], script, tools=[noting(ledger, result=result)])
    result = await runner.run("go")
    assert_paired(result.messages)
    return "".join(ledger), result


@pytest.mark.parametrize(
    ("asked", "ran", "stop_reason"),
    [
        ("aaa", "aaa", "completed"),
        ("aaaa", "aaa", "completed"),
        ("aaaaa", "aaa", "loop"),
        ("aaaabaa", "aaabaa", "completed"),
        ("ababab", "abab", "loop"),
        ("abcabcabc", "abcab", "loop"),
        ("atbtctdtet", "atbtctdtet", "completed"),
    ],
)
async def test_only_rounds_that_bring_nothing_new_count(asked, ran, stop_reason):
    ledger, result = await run(asked, answer="Stuck.")
    assert (ledger, result.stop_reason) == (ran, stop_reason)
    assert (
        result.output == result.messages[-1].text == ("Stuck." if stop_reason == "loop" else "done")
    )


async def test_the_model_is_told_why_and_without_an_answer_the_stop_is_an_error():
    _, result = await run("aaa", max_repeats=1)
    assert "getting the same result" in texts(result.messages, "tool")[-1]
    with pytest.raises(AgentStoppedError, match=r"keeps calling 'read'.*answer=") as raised:
        await run("aaaaa")
    assert raised.value.stop_reason == "loop"


async def test_a_call_whose_result_changes_or_that_is_excluded_may_repeat():
    ticks = count()
    assert (await run("a" * 9, result=lambda key: str(next(ticks))))[0] == "a" * 9
    assert (await run("a" * 9, exclude="read"))[0] == "a" * 9


async def test_the_order_of_calls_and_of_arguments_makes_no_difference():
    def calls(step):
        arguments = dict([("n", 1), ("size", 2)][::step])
        return [tool_call("page", arguments), tool_call("missing")][::step]

    script = [calls(step) for step in (1, -1, 1, -1, 1)]
    _, runner = runner_for([LoopGuard(answer=0)], script, output_type=int)
    result = await runner.run("go")
    assert (result.output, result.stop_reason) == (0, "loop")
