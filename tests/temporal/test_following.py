"""A call and a handle follow a run in two ways, which have to agree once the run has settled."""

from dataclasses import replace

import anyio
import pytest

from graphflow import Context

pytestmark = pytest.mark.services


async def job(ctx: Context, ending: str) -> str:
    await ctx.step("first", str.upper, ending)
    await ctx.sleep(0.05)
    if ending == "interrupted":
        await ctx.interrupt("Go on?")
    if ending == "failed":
        raise LookupError("No such order.")
    if ending == "cancelled":
        await ctx.deps.cancel(ending)
        await anyio.sleep_forever()
    return ending


async def followed(events, result):
    """The events without their numbers, which each stream gives anew, and the outcome."""
    seen = []
    try:
        async for event in events:
            seen.append(replace(event, seq=0))
        return seen, await result()
    except LookupError as error:
        return seen, (type(error), error.args, error.__notes__)


@pytest.mark.parametrize("ending", ["completed", "interrupted", "failed", "cancelled"])
async def test_a_call_and_a_handle_tell_the_same_events_and_outcome(cluster, ending):
    runner = cluster.runner(job)
    async with runner.worker(deps=runner) as worker:
        async with runner.stream(ending, checkpoint_id=ending, wait=True) as stream:
            call_events, call_outcome = await followed(stream, stream.result)
        handle = worker.handle(ending)
        handle_events, handle_outcome = await followed(handle.events(), handle.result)
    assert await runner.status(ending) == ending
    assert handle_outcome == call_outcome
    # With `wait=`, a call does not tell of the timer that it waits through.
    on_a_timer = [
        event
        for event in handle_events
        if event.kind == "interrupted" and event.interrupts[0].kind == "timer"
    ]
    assert [event for event in handle_events if event not in on_a_timer] == call_events != []
