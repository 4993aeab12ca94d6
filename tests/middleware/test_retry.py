from dataclasses import replace

import anyio
import pytest

from adk import ChatModelAgent, Runner
from graphflow import DefinitionError, InvalidValueError, Message, Usage
from graphflow.models import (
    AuthenticationError,
    BadRequestError,
    ContextTooLongError,
    IncompleteStreamError,
    ModelConnectionError,
    ModelTimeoutError,
    OverloadedError,
    RateLimitError,
)
from graphflow.testing import BrokenStream
from middleware import Retry, RetryExhaustedError, TryAgain
from tests.agents.support import only, texts
from tests.fake_endpoint import CUT, FakeEndpoint, Say, error
from tests.middleware.support import Screen, pages, runner_for, say, wrapping
from tests.providers.support import MODELS, connect


class Waits(list):
    """The delays that Retry asks for, which take no time."""

    async def sleep(self, seconds):
        self.append(seconds)


@pytest.fixture
def waits():
    return Waits()


@pytest.mark.parametrize(
    "kind",
    [
        *(RateLimitError, OverloadedError, ModelTimeoutError, ModelConnectionError),
        *(IncompleteStreamError, TimeoutError, ConnectionResetError),
    ],
)
async def test_an_error_that_can_pass_is_retried(kind, waits):
    _, runner = runner_for(
        [Retry(sleep=waits.sleep)], [kind("x"), kind("x"), "done"], max_iterations=1
    )
    assert texts((await runner.run("go")).messages) == ["go", "done"]


@pytest.mark.parametrize(
    "kind", [AuthenticationError, BadRequestError, ContextTooLongError, ZeroDivisionError]
)
async def test_any_other_error_is_raised_as_it_is(kind):
    model, runner = runner_for([Retry()], [kind("x"), "done"])
    with pytest.raises(kind):
        await runner.run("go")
    assert len(model.requests) == 1


@pytest.mark.parametrize("max_retries", [0, 3])
async def test_giving_up_names_the_cause_and_a_resume_tries_afresh(max_retries, waits):
    errors = [OverloadedError(f"busy {n}") for n in range(max_retries + 1)]
    _, runner = runner_for([Retry(sleep=waits.sleep, max_retries=max_retries)], [*errors, "done"])
    with pytest.raises(RetryExhaustedError, match=f"busy {max_retries}") as raised:
        await runner.run("go", checkpoint_id="r")
    assert raised.value.__cause__ is raised.value.last_error is errors[-1]
    assert (raised.value.attempts, len(waits)) == (max_retries + 1, max_retries)
    assert (await runner.resume("r")).output == "done"


async def test_each_model_call_has_its_own_retries(waits):
    busy = OverloadedError("busy")
    _, runner = runner_for(
        [Retry(sleep=waits.sleep, max_retries=1)], [busy, *pages(1), busy, "done"]
    )
    assert (await runner.run("go")).output == "done"


async def test_the_delay_doubles_up_to_its_limit_with_jitter(waits):
    retry = Retry(sleep=waits.sleep, max_retries=6, initial_delay=1, max_delay=8)
    await runner_for([retry], [OverloadedError("busy")] * 6 + ["done"])[1].run("go")
    factors = [wait / base for wait, base in zip(waits, [1, 2, 4, 8, 8, 8], strict=True)]
    assert all(1 <= factor <= 1.5 for factor in factors)
    assert len(set(factors)) == 6


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize(("hint", "least"), [("7", 7), ("soon", 0), (None, 0)])
async def test_a_servers_hint_is_waited_out_and_only_one_layer_retries(api, hint, least, waits):
    limited = error(429, headers={"Retry-After": hint} if hint else {})
    with FakeEndpoint(limited, limited, "done") as server:
        agent = ChatModelAgent(
            model=connect(api, server, api_key="k"), handlers=[Retry(sleep=waits.sleep)]
        )
        assert (await Runner(agent).run("go")).output == "done"
    assert (len(server.requests), len(waits)) == (3, 2)
    assert all(least < wait < least + 1 for wait in waits)


async def test_a_hint_that_is_too_long_is_not_waited_for(waits):
    _, runner = runner_for([Retry(sleep=waits.sleep)], [RateLimitError("later", retry_after=3600)])
    with pytest.raises(RetryExhaustedError, match="a wait of 3600 s"):
        await runner.run("go")
    assert waits == []


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.parametrize("fault", [[CUT], []], ids=["cut", "ended"])
async def test_the_text_of_a_broken_stream_is_taken_back(api, fault, waits):
    with FakeEndpoint(Say("It is lost", fault=fault), "It shipped.") as server:
        agent = ChatModelAgent(
            model=connect(api, server, api_key="k"), handlers=[Retry(sleep=waits.sleep)]
        )
        result = await (screen := Screen()).follow(Runner(agent).stream("go"))
    assert screen.ever == "It is lostIt shipped."
    assert screen.text == result.output == "It shipped."
    assert server.requests[0].json == server.requests[1].json


async def test_should_retry_can_reject_a_reply_and_amend_the_request(waits):
    seen = []

    async def insist(attempt):
        seen.append((attempt.number, attempt.reply and attempt.reply.text, bool(attempt.error)))
        if attempt.reply and attempt.reply.text == "meh":
            more = [*attempt.request.messages, Message.user("Try harder.")]
            return TryAgain(request=replace(attempt.request, messages=more), delay=5)
        return None

    script = [say("meh", usage=Usage(3, 1)), BrokenStream("go"), say("good", usage=Usage(5, 1))]
    model, runner = runner_for([Retry(sleep=waits.sleep, should_retry=insist)], script)
    result = await (screen := Screen()).follow(runner.stream("go"))
    assert seen == [(1, "meh", False), (2, None, True), (3, "good", False)]
    assert texts(model.requests[2].messages) == ["go", "Try harder."]
    assert (texts(result.messages), screen.text) == (["go", "good"], "good")
    assert (waits[0], result.usage) == (5, Usage(8, 2))


async def test_rejecting_every_reply_ends_in_an_error_with_the_reason(waits):
    retry = Retry(
        sleep=waits.sleep, max_retries=1, should_retry=lambda attempt: TryAgain(reason="too short")
    )
    with pytest.raises(RetryExhaustedError, match=r"rejected \(too short\)") as raised:
        await (screen := Screen()).follow(runner_for([retry], ["a", "b"])[1].stream("go"))
    assert (raised.value.last_error, screen.ever, screen.text) == (None, "ab", "")


async def test_should_retry_overrules_the_default_both_ways(waits):
    contrary = Retry(
        sleep=waits.sleep, should_retry=lambda attempt: isinstance(attempt.error, BadRequestError)
    )
    _, runner = runner_for([contrary], [BadRequestError("odd"), OverloadedError("busy"), "done"])
    with pytest.raises(OverloadedError):
        await runner.run("go")


async def test_cancelling_ends_the_wait():
    failed = anyio.Event()
    retry = Retry(initial_delay=3600, max_delay=3600, should_retry=lambda attempt: failed.set())
    model, runner = runner_for([retry], [OverloadedError("busy"), "done"])
    async with runner.stream("go", checkpoint_id="r"):
        await failed.wait()
    assert (await runner.status("r"), len(model.requests)) == ("cancelled", 1)


async def test_a_pause_is_not_retried_and_its_answer_is_about_the_same_reply(waits):
    async def review(ctx, request, call):
        reply = await call(request)
        return reply if await ctx.interrupt(reply.text, bool) else Message.assistant("No.")

    retry = Retry(sleep=waits.sleep, should_retry=lambda attempt: attempt.reply is None)
    script = [OverloadedError("busy"), say("Reviewed words.", usage=Usage(3, 2)), "Other words."]
    model, runner = runner_for([retry, wrapping(review)], script)
    paused = await (screen := Screen()).follow(runner.stream("go", checkpoint_id="r"))
    result = await screen.follow(runner.stream_resume("r", {only(paused).id: True}))
    assert only(paused).info == result.output == screen.text == "Reviewed words."
    assert (len(model.requests), result.usage) == (2, Usage(3, 2))


async def test_an_attempt_that_a_wrapper_cuts_off_is_taken_back_before_the_next(waits):
    async def impatient(ctx, request, call):
        with scope if len(model.requests) == 0 else anyio.CancelScope():
            return await call(request)
        raise TimeoutError

    async def hanging(request):
        model.requests.append(request)
        yield Message("assistant", "slow" if len(model.requests) == 1 else "fast")
        if len(model.requests) == 1:
            scope.cancel()
            await anyio.sleep_forever()

    scope = anyio.CancelScope()
    model, runner = runner_for([Retry(sleep=waits.sleep), wrapping(impatient)], [])
    model.stream = hanging
    async with runner.stream("go") as run:
        kinds = [e.kind async for e in run if e.kind in ("text_delta", "attempt_discarded")]
    assert kinds == ["text_delta", "attempt_discarded", "text_delta"]


async def test_mistakes_are_named():
    for options in (
        {"max_retries": -1},
        {"max_retries": "2"},
        {"should_retry": True},
        {"max_delay": "1s"},
        {"max_retry_after": None},
    ):
        with pytest.raises(DefinitionError, match=f"{min(options)}="):
            Retry(**options)
    with pytest.raises(InvalidValueError, match="should_retry returned a str"):
        await runner_for([Retry(should_retry=lambda attempt: "no")], ["done"])[1].run("go")
