"""A node's policies, and the options and callbacks of a call."""

import time
from collections.abc import AsyncIterator
from datetime import timedelta

import anyio
import pytest

from adk import ChatModelAgent, Runner
from graphflow import (
    Chain,
    Context,
    DefinitionError,
    InvalidValueError,
    RetryPolicy,
    StepTimeoutError,
    for_each,
    tool,
)
from graphflow.models import ModelOptions
from graphflow.testing import ScriptedModel, tool_call
from tests.graphs.support import (
    AT_ONCE,
    Recorder,
    letters,
    only_problem,
    read,
    same,
    shout,
    turns,
    upper,
)


class Flaky:
    def __init__(self, failures):
        self.failures, self.calls = failures, 0

    async def __call__(self, text: str) -> str:
        self.calls += 1
        if self.calls <= self.failures:
            raise OSError(f"failure {self.calls}")
        return text


async def hangs(text: str) -> str:
    await anyio.sleep_forever()


def alone(action, **options):
    return Chain(str).then(action, name="node", **options).compile()


async def test_a_timeout_is_for_each_attempt():
    seen = Recorder()
    with pytest.raises(StepTimeoutError, match=r"'node' took longer than its timeout of 0\.001 s"):
        await alone(
            hangs, timeout=timedelta(milliseconds=1), retry=AT_ONCE, callbacks=[seen]
        ).invoke("")
    assert len(seen.started) == 3
    assert await alone(hangs, timeout=0.001, fallback=upper).invoke("a") == "A"


@pytest.mark.parametrize(
    ("retry_on", "calls"),
    [(OSError, 3), ((KeyError, OSError), 3), (KeyError, 1), (lambda e: "1" in str(e), 2)],
)
async def test_retries_end_with_the_last_error(retry_on, calls):
    with pytest.raises(OSError, match=f"failure {calls}"):
        await alone(Flaky(9), retry=RetryPolicy(retry_on=retry_on, initial_delay=0)).invoke("")


@pytest.mark.parametrize("options", [{"max_retries": -1}, {"retry_on": [OSError]}])
def test_a_bad_retry_policy(options):
    with pytest.raises(DefinitionError):
        RetryPolicy(**options)


async def test_observers_see_each_attempt():
    seen = Recorder()
    assert await alone(Flaky(1), retry=AT_ONCE, callbacks=[seen]).invoke("a") == "a"
    assert seen.log == [
        ("start", "chain/node", "a"),
        ("error", "chain/node", "failure 1"),
        ("start", "chain/node", "a"),
        ("end", "chain/node", "a"),
    ]
    assert [info.details.get("attempt") for info in seen.infos] == [None, 2]


async def test_observers_see_the_primary_fail_and_the_fallback_beside_it():
    seen = Recorder()
    assert await alone(Flaky(9), fallback=upper, callbacks=[seen]).invoke("a") == "A"
    assert seen.log == [
        ("start", "chain/node", "a"),
        ("error", "chain/node", "failure 1"),
        ("start", "chain/node/:fallback", "a"),
        ("end", "chain/node/:fallback", "A"),
    ]


async def test_observers_see_a_tools_attempts_too():
    model, seen = ScriptedModel([tool_call("flaky", {"text": "a"}, id="c1"), "ok"]), Recorder()
    agent = ChatModelAgent(model=model, tools=[tool(Flaky(1), name="flaky", retry=AT_ONCE)])
    await Runner(agent).run("?", callbacks=[seen])
    details = [info.details for info in seen.infos if info.kind == "tool"]
    assert [(detail["call_id"], detail.get("attempt")) for detail in details] == [
        ("c1", None),
        ("c1", 2),
    ]


@pytest.mark.parametrize("policy", [{"retry": AT_ONCE}, {"fallback": shout}])
async def test_no_reader_gets_a_discarded_attempts_chunks_and_the_next_gets_all_input(policy):
    flaky = Flaky(1)

    async def relay(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
        async for chunk in chunks:
            yield chunk.upper()
            await flaky(chunk)

    chain = Chain(str).then(letters).then(relay, **policy).then(shout).compile()
    assert "".join(await read(chain.stream("ab" * 50))) == "AB" * 50


async def test_a_retried_graph_does_not_repeat_what_finished():
    first, second = Flaky(0), Flaky(1)
    inner = Chain(str).then(first).then(second).compile()
    assert await alone(inner, retry=AT_ONCE).invoke("a") == "a"
    assert (first.calls, second.calls) == (1, 2)


async def test_a_pause_is_no_failure_and_a_fallback_that_paused_goes_on():
    async def asks(ctx: Context, text: str) -> str:
        return await ctx.interrupt(text, str)

    flaky = Flaky(9)
    for runnable in (alone(asks, retry=AT_ONCE, fallback=upper), alone(flaky, fallback=asks)):
        runner = Runner(runnable)
        (pause,) = (await runner.run("a", checkpoint_id="run")).interrupts
        assert (await runner.resume("run", {pause.id: "answer"})).output == "answer"
    assert flaky.calls == 1


async def test_concurrency_holds_across_runs():
    inside = []

    async def counts(text: str) -> int:
        inside.append(text)
        await turns(3)
        count = len(inside)
        inside.remove(text)
        return count

    assert max(await alone(counts, concurrency=2).batch(list("abcdef"))) == 2


async def test_a_rate_limit_spaces_starts_across_runs():
    began = time.monotonic()
    await alone(same, rate_limit=100).batch(list("abcdef"))
    assert time.monotonic() - began >= 0.049


async def test_options_reach_the_path_that_they_are_aimed_at():
    outer, inner = ScriptedModel(["a"]), ScriptedModel(["b"])
    review = Chain(str).then(inner, name="critic").compile()
    chain = Chain(str).then(outer).then(lambda reply: reply.text).then(review, name="review")
    options = {
        "": [ModelOptions(temperature=1, seed=7)],
        "review/critic": [ModelOptions(temperature=0)],
    }
    await chain.compile().invoke("?", options=options)
    assert outer.requests[0].options == ModelOptions(temperature=1, seed=7)
    assert inner.requests[0].options == ModelOptions(temperature=0, seed=7)


async def test_a_node_reads_its_own_kind_of_option_and_the_deps():
    def reads(ctx: Context[str]) -> str:
        return f"{ctx.deps} {ctx.option(int)} {ctx.option(float)}"

    assert await alone(reads).invoke("", deps="db", options={"": [1], "node": [2]}) == "db 2 None"


async def test_callbacks_aimed_at_a_graph_see_all_beneath_it():
    seen = Recorder()
    chain = Chain(str).then(same).then(alone(letters), name="inner").compile()
    await chain.invoke("a", callbacks={"inner": [seen]})
    assert [entry[:2] for entry in seen.log] == [
        ("start", "chain/inner"),
        ("start", "chain/inner/node"),
        ("chunk", "chain/inner/node"),
        ("end", "chain/inner/node"),
        ("end", "chain/inner"),
    ]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ({"options": {"ndoe": [1]}}, "Did you mean 'node'"),
        ({"callbacks": {"node/deeper/still": []}}, "no node at the path"),
        ({"callbacks": Recorder()}, "takes a list"),
        ({"options": {"node": 1}}, "takes a list"),
        ({"checkpoint_id": "a"}, "Runner"),
    ],
)
async def test_a_badly_aimed_call_is_refused(call, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        await alone(same).invoke("", **call)


async def test_a_fallback_that_only_may_fit_is_checked_on_each_value():
    def fails(value: int | str) -> str:
        raise ConnectionError

    chain = Chain(int | str).then(fails, fallback=upper)
    assert await chain.compile().invoke("a") == "A"
    with pytest.raises(InvalidValueError, match="the fallback of 'fails', cannot take"):
        await chain.compile().invoke(3)
    only_problem(chain, "unchecked-edge", strict=True)
    assert Chain(str).then(fails, fallback=upper).compile(strict=True)

    each = Chain(list[int]).then(for_each(fails, fallback=lambda value: value)).compile()
    with pytest.raises(InvalidValueError, match="it is an int, not a str"):
        await each.invoke([3])
