"""Feedback on runs, on every store."""

import math

import anyio
import pytest

from adk import CheckpointNotFoundError, Feedback
from graphflow import InvalidValueError


async def echo(text: str) -> str:
    return text


async def found(runner, rating, **filters):
    return [run.checkpoint_id for run in await runner.list_runs(feedback=rating, **filters)]


async def test_runs_are_found_by_their_lowest_score(make_runner, clock):
    runner = make_runner(echo)
    for id in "abcd":
        await runner.run("Hi", checkpoint_id=id, user="ann", labels={"tenant": id})
    await runner.give_feedback("a", 1, "Good.")
    await runner.give_feedback("b", 0.5)
    await runner.give_feedback("c", False)
    await runner.give_feedback("a", 0.25, "It made that up.\0", actor="sam")

    runner = make_runner(echo)
    assert await runner.feedback("a") == [
        Feedback(score=1, comment="Good.", actor=None, updated_at=clock()),
        Feedback(score=0.25, comment="It made that up.\0", actor="sam", updated_at=clock()),
    ]
    assert await runner.feedback("d") == []
    assert await found(runner, "negative") == ["c", "a"]
    assert await found(runner, "negative", labels={"tenant": "a"}) == ["a"]
    assert (await found(runner, "neutral"), await found(runner, "positive")) == (["b"], [])

    await runner.give_feedback("a", 0.75, actor="sam")
    await runner.fork("a", "copy")
    assert await runner.feedback("copy") == []
    assert (await found(runner, "positive"), await found(runner, "negative")) == (["a"], ["c"])


async def test_a_low_score_is_not_lost_among_others_given_at_once(make_runner):
    runner = make_runner(echo)
    await runner.run("Hi", checkpoint_id="a")
    set_labels, low_is_stored = runner.store.set_labels, anyio.Event()

    async def late(id, labels):
        if "positive" in labels.values():
            await runner.give_feedback("a", 0, actor="sam")
            low_is_stored.set()
        await set_labels(id, labels)

    runner.store.set_labels = late
    await runner.give_feedback("a", 1)
    assert low_is_stored.is_set() and await found(runner, "negative") == ["a"]


async def test_feedback_is_erased_with_its_run_its_conversation_and_its_user(make_runner):
    runner = make_runner(echo)
    for erase, name in [
        (runner.delete, "a"),
        (runner.delete_user, "ann"),
        (runner.delete_conversation, "talk"),
    ]:
        await runner.run("Hi", checkpoint_id="a", user="ann", conversation_id="talk")
        assert (await runner.feedback("a"), await found(runner, "negative")) == ([], [])
        await runner.give_feedback("a", 0, "Wrong.")
        await runner.give_feedback("a", 0, "Ann is right.", actor="sam")
        await erase(name)
        for call in (runner.feedback("a"), runner.give_feedback("a", 1)):
            with pytest.raises(CheckpointNotFoundError):
                await call
    await runner.run("Hi", checkpoint_id="a")
    assert await runner.feedback("a") == []


async def test_bad_feedback_is_refused(make_runner):
    runner = make_runner(echo)
    await runner.run("Hi", checkpoint_id="a")
    for given in [(5,), (-1,), (math.nan,), ("1",), (1, None), (1, "x" * 10_001)]:
        with pytest.raises(InvalidValueError, match=r"score|comment"):
            await runner.give_feedback("a", *given)
    with pytest.raises(InvalidValueError, match="actor"):
        await runner.give_feedback("a", 1, actor="")
    with pytest.raises(InvalidValueError, match="negative, neutral, positive"):
        await runner.list_runs(feedback="bad")
    assert await runner.feedback("a") == []
