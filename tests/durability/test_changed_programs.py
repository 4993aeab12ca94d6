"""Random programs that change between a pause or a crash and the resume."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from uuid import UUID, uuid4

import anyio
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from adk import CheckpointMismatchError, InvalidAnswerError, MemoryStore, Runner
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Chain, Context, RetryPolicy

KINDS = ["loop", "loop with questions", "map", "arms", "lambda arms", "question", "reader"]
KINDS += ["loop with one question", "loop with ids", "loop of objects", "map of objects"]
CHANGES = ["configure", "reorder", "insert item", "remove item", "change item"]
CHANGES += ["insert part", "remove part", "swap parts"]


class Employee:
    def __init__(self, number):
        self.number = number


last_asked, subjects = [], {}
"""The item that each interrupt with the constant question was opened for."""


def payment(item):
    return f"receipt {item}"


def reply(question):
    return f"reply to {question}"


def deploy(program, effects, store, setting):
    """A program is a list of parts, each a kind and its items. `setting` is configuration."""
    retry = RetryPolicy(max_retries=setting)

    def pay(ctx: Context, item: int) -> str:
        effects.append((item, ctx.idempotency_key, setting))
        return payment(item)

    def pay_employee(ctx: Context, employee: Employee) -> str:
        return pay(ctx, employee.number)

    def pay_with_id(ctx: Context, item: int, id: UUID) -> str:
        return pay(ctx, item)

    async def confirm(ctx, item):
        """The question is always the same, and is about the payment before it."""
        last_asked[:] = [item]
        return await ctx.interrupt("Right?", str)

    async def pay_in_arm(item: int, ctx: Context) -> str:
        return await ctx.step("pay", pay, item)

    async def emit(items: list[int]) -> AsyncIterator[str]:
        for item in items:
            yield str(item)

    async def read(ctx: Context, chunks: AsyncIterator[str]) -> list[str]:
        return [await ctx.step("pay", pay, int(chunk)) async for chunk in chunks]

    reader = Chain(list[int]).then(emit).then(read).compile()

    async def perform(ctx, kind, items):
        if kind == "loop":
            return [await ctx.call(pay, item, retry=retry) for item in items]
        if kind == "loop with questions":
            return [await ctx.step("pay", pay, n) + await ctx.interrupt(n, str) for n in items]
        if kind == "loop with one question":
            return [await ctx.step("pay", pay, n) + await confirm(ctx, n) for n in items]
        if kind == "loop with ids":
            return [
                await ctx.step("bill", pay_with_id, n, await ctx.step("id", uuid4)) for n in items
            ]
        if kind == "loop of objects":
            return [await ctx.step("wage", pay_employee, Employee(n)) for n in items]
        if kind == "map of objects":
            return await ctx.map("wages", pay_employee, [Employee(n) for n in items])
        if kind == "map":
            return await ctx.map("payments", pay, items, concurrency=setting)
        if kind == "arms":
            return await ctx.gather(*(partial(pay_in_arm, item) for item in items))
        if kind == "lambda arms":
            return await ctx.gather(*[lambda ctx, n=n: ctx.step("pay", pay, n) for n in items])
        if kind == "question":
            return [await ctx.interrupt(item, str) for item in items]
        return await ctx.call(reader, items)

    async def job(ctx: Context) -> list[list[str]]:
        return [list(await perform(ctx, kind, items)) for kind, items in program]

    return Runner(job, store=store)


def expected(program):
    def result(kind, item):
        asked = reply(item) if "question" in kind else ""
        return asked if kind == "question" else payment(item) + asked

    return [[result(kind, item) for item in items] for kind, items in program]


def changed(program, change, draw):
    """No item occurs twice in a program, and new ones are from 100 up."""
    program = [(kind, list(items)) for kind, items in program]
    part = draw(st.integers(0, len(program) - 1))
    items = program[part][1]
    index = draw(st.integers(0, len(items) - 1))
    if change == "reorder":
        items[:] = draw(st.permutations(items))
    elif change == "insert item":
        items.insert(index, 100)
    elif change == "remove item":
        del items[index]
    elif change == "change item":
        items[index] = 100
    elif change == "insert part":
        program.insert(part, (draw(st.sampled_from(KINDS)), [100, 101]))
    elif change == "remove part":
        del program[part]
    elif change == "swap parts":
        program.append(program.pop(part))
    return program


def subject_of(asked):
    return subjects.setdefault(asked.id, last_asked[0]) if asked.info == "Right?" else asked.info


async def answer_all(runner, result, *, at_most=100, **options):
    for _ in range(at_most):
        if not result.interrupts:
            break
        answers = {asked.id: reply(subject_of(asked)) for asked in result.interrupts}
        try:
            result = await runner.resume("a", answers, **options)
        except InvalidAnswerError:  # The question has changed, and the new one is open.
            result = await runner.read("a")
    return result


async def finish(runner):
    stored = await runner.read("a")
    return await answer_all(runner, stored if stored.interrupts else await runner.resume("a"))


async def finish_as_new(runner):
    """Resume with "new" for all steps, and for an object's step by its address if that is asked."""
    choices = {}
    for _ in range(20):
        try:
            result = await runner.resume("a", on_changed=choices or "new")
            return await answer_all(runner, result, on_changed="new")
        except CheckpointMismatchError as error:
            if "old order" in str(error) and "an object" not in error.reason:
                raise
            choices[error.address] = "new"
    raise AssertionError("The advice does not finish the run.")


@settings(max_examples=300, report_multiple_bugs=False)
@given(st.data())
def test_a_resume_gives_the_right_result_or_refuses(data):
    shapes = data.draw(
        st.lists(st.tuples(st.sampled_from(KINDS), st.integers(1, 3)), min_size=1, max_size=4)
    )
    old = [(kind, [10 * at + n for n in range(size)]) for at, (kind, size) in enumerate(shapes)]
    change = data.draw(st.sampled_from(CHANGES))
    new = changed(old, change, data.draw)
    write, answered = data.draw(st.integers(2, 20)), data.draw(st.integers(0, 4))
    crash = data.draw(st.sampled_from(["before", "after"]))

    async def main():
        store, effects = MemoryStore(), []
        first = deploy(old, effects, CrashingStore(store, **{crash: write}), setting=1)
        with suppress(SimulatedCrash):
            await answer_all(first, await first.run(checkpoint_id="a"), at_most=answered)
        if await first.status("a") == "completed":
            return
        second, goal = deploy(new, effects, store, setting=2), new
        try:
            result = await finish(second)
            event("finished")
        except CheckpointMismatchError:
            event("refused")
            assert new != old
            intact, effects_so_far = await store.read("a"), len(effects)
            with pytest.raises(CheckpointMismatchError):
                await finish(second)
            assert (await store.read("a"), len(effects)) == (intact, effects_so_far)
            try:
                result = await finish_as_new(second)
            except CheckpointMismatchError as error:
                event("needs the old order")
                assert "old order" in str(error)
                goal = old
                result = await finish_as_new(deploy(old, effects, store, setting=2))
        assert result.output == expected(goal)
        # A graph's input is a whole, so with another one all that is in the graph is new.
        read = {
            item
            for kind, items in old
            if kind == "reader" and (kind, items) not in new
            for item in items
        }
        keys = Counter(item for item, _ in {effect[:2] for effect in effects})
        assert [item for item, count in keys.items() if count > 1 and item not in read] == []

    anyio.run(main)
