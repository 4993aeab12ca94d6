"""Steps that failed or were cut off, and each step's attempts, are shown and never replayed."""

from datetime import timedelta

import anyio
import pytest

from adk import ChatModelAgent, MemoryStore, Rerun, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, Message, RetryPolicy, StepError, StepTimeoutError, Usage, tool
from graphflow.testing import FakeClock, ScriptedModel, tool_call
from middleware import Retry

AT_ONCE = RetryPolicy(initial_delay=0)


async def story(runner, id="a"):
    return [
        (step.address, step.status, [attempt.status for attempt in step.attempts])
        for step in await runner.history(id)
    ]


def failing(times, clock=None):
    errors = [OSError(f"down {n}") for n in range(times)]

    async def flaky(text: str) -> str:
        if clock:
            clock.advance(2)
        if errors:
            raise errors.pop(0)
        return text

    return flaky


async def test_an_uncaught_failure_is_shown_and_the_resume_runs_the_step_again():
    clock = FakeClock()
    runner = Runner(Chain(str).then(failing(1, clock)).compile(), clock=clock)
    with pytest.raises(OSError, match="down 0"):
        await runner.run("hi", checkpoint_id="a")
    node, chain = await runner.history("a")
    assert (node.status, chain.status, str(node.error)) == ("failed", "failed", "OSError: down 0")
    assert node.duration == timedelta(seconds=2)
    await runner.fork("a", "b", at="chain/flaky")
    assert await story(runner, "b") == []
    clock.advance(60)
    assert (await runner.resume("a")).output == "hi"
    assert await story(runner) == [
        ("chain/flaky", "completed", ["failed", "completed"]),
        ("chain", "completed", ["failed", "completed"]),
    ]
    assert (await runner.history("a"))[0].duration == timedelta(seconds=2)


async def test_a_failed_step_does_not_bind_the_code_that_mends_it():
    mended = False

    async def job(ctx: Context, text: str) -> str:
        if mended:
            await ctx.interrupt("Go on?")
            return await ctx.step("send", str.upper, text + "!")
        return await ctx.step("send", failing(1), text)

    runner = Runner(job)
    with pytest.raises(OSError, match="down"):
        await runner.run("hi", checkpoint_id="a")
    mended = True
    paused = await runner.resume("a")
    assert await story(runner) == [
        ("job/send", "failed", ["failed"]),
        ("job/interrupt", "waiting", []),
    ]
    assert (await runner.resume("a", {paused.interrupts[0].id: True})).output == "HI!"


async def test_retries_take_no_commit_of_their_own():
    class Counting(MemoryStore):
        writes = 0

        async def append(self, *arguments):
            self.writes += 1
            await super().append(*arguments)

    async def run(failures):
        chain = Chain(str).then(failing(failures), retry=AT_ONCE).compile()
        await (runner := Runner(chain, store=Counting())).run("hi", checkpoint_id="a")
        return runner

    calm, retried = await run(0), await run(2)
    assert calm.store.writes == retried.store.writes
    assert (await story(calm))[0][2] == ["completed"]
    errors = [attempt.error for attempt in (await retried.history("a"))[0].attempts]
    assert [error and error.message for error in errors] == ["down 0", "down 1", None]


async def test_timeouts_and_a_fallback():
    async def slow(text: str) -> str:
        await anyio.sleep_forever()

    chain = Chain(str).then(slow, timeout=0.01, retry=AT_ONCE, fallback=str.upper)
    await (runner := Runner(chain.compile())).run("hi", checkpoint_id="a")
    step = (await runner.history("a"))[1]
    assert (step.address, step.value) == ("chain/slow", "HI")
    assert [attempt.error.type_name for attempt in step.attempts] == ["StepTimeoutError"] * 3


async def test_a_caught_failure_is_listed_once_with_its_time():
    clock = FakeClock()

    async def job(ctx: Context, text: str) -> str:
        try:
            return await ctx.step("send", failing(1, clock), text)
        except StepError:
            return "caught"

    await (runner := Runner(job, clock=clock)).run("hi", checkpoint_id="a")
    assert (await story(runner))[0] == ("job/send", "failed", ["failed"])
    assert (await runner.history("a"))[0].duration == timedelta(seconds=2)


async def test_a_rejected_reply_has_its_tokens_and_they_count_once():
    replies = [Message.assistant(text, usage=Usage(5, len(text))) for text in ("no", "fine")]
    retry = Retry(should_retry=lambda attempt: attempt.reply.text == "no", initial_delay=0)
    runner = Runner(ChatModelAgent(model=ScriptedModel(replies), handlers=[retry]))
    assert (await runner.run("go", checkpoint_id="a")).usage == Usage(10, 6)
    attempts = (await runner.history("a"))[0].attempts
    assert [attempt.usage for attempt in attempts] == [Usage(5, 2), Usage(5, 4)]


@pytest.mark.parametrize(
    ("options", "attempts"), [({}, ["failed"]), ({"retry": AT_ONCE}, ["failed", "completed"])]
)
async def test_a_tools_attempts_belong_to_its_call(options, attempts):
    model = ScriptedModel([tool_call("flaky", {"text": "hi"}), "done"])
    runner = Runner(ChatModelAgent(model=model, tools=[tool(failing(1), **options)]))
    await runner.run("go", checkpoint_id="a")
    assert (await story(runner))[1] == ("agent/tools/flaky", "completed", attempts)


@pytest.mark.parametrize("by", ["cancel", "timeout"])
async def test_a_model_call_that_is_cut_off_keeps_its_request(by):
    async def hang(request):
        if by == "cancel":
            await runner.cancel("a")
        await anyio.sleep_forever()

    runner = Runner(ChatModelAgent(model=ScriptedModel(hang)))
    if by == "cancel":
        await runner.run("go", checkpoint_id="a")
    else:
        with pytest.raises(StepTimeoutError):
            await runner.run("go", checkpoint_id="a", timeout=0.2)
    call, agent = await runner.history("a")
    assert (call.status, agent.status, call.error) == ("cancelled", "cancelled", None)
    assert call.request.messages == [Message.user("go")]


async def test_a_step_that_a_crash_cut_off():
    async def send(ctx: Context, text: str) -> str:
        return text

    async def job(ctx: Context, text: str) -> str:
        return await ctx.step("send", send, text)

    runner = Runner(job, store=CrashingStore(before="send"))
    with pytest.raises(SimulatedCrash):
        await runner.run("hi", checkpoint_id="a")
    assert await story(runner) == [
        ("job/send", "crashed", ["crashed"]),
        ("job", "crashed", ["crashed"]),
    ]
    assert (await runner.history("a"))[0].finished_at is None
    await runner.resume("a")
    assert (await story(runner))[0] == ("job/send", "completed", ["crashed", "completed"])


async def test_a_tool_of_unknown_outcome_is_shown_as_cut_off():
    model = ScriptedModel([tool_call("flaky", {"text": "hi"}), "done"])
    agent = ChatModelAgent(model=model, tools=[tool(failing(0), idempotent=False)])
    runner = Runner(agent, store=CrashingStore(before="flaky"))
    with pytest.raises(SimulatedCrash):
        await runner.run("go", checkpoint_id="a")
    paused = await runner.resume("a")
    assert ("agent/tools/flaky", "crashed", ["crashed"]) in await story(runner)
    await runner.resume("a", {paused.interrupts[0].id: Rerun()})
    assert ("agent/tools/flaky", "completed", ["crashed", "completed"]) in await story(runner)
