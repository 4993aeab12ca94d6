"""A step that edits its caller's variables is refused, since a pause would undo the edit."""

from dataclasses import dataclass, field
from functools import partial

import pytest

from adk import Runner
from graphflow import Context, UsageError


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)

    def add(self, item: str) -> None:
        self.items.append(item)


async def closure(ctx: Context):
    found = []
    await ctx.step("find", lambda: found.append(1))


async def method_of_a_list(ctx: Context):
    found = []
    await ctx.step("find", found.append, 1)


async def method_of_a_record(ctx: Context):
    cart = Cart()
    await ctx.step("add", cart.add, "pen")


async def argument_of_a_partial(ctx: Context):
    await ctx.call(partial(Cart.add, Cart()), "pen")


async def assignment(ctx: Context):
    total = 0

    async def add() -> None:
        nonlocal total
        total += 1

    await ctx.call(add)


async def one_item_of_a_map(ctx: Context):
    errors = {}

    async def load(number: int) -> None:
        if number == 5:
            errors[number] = "missing"

    await ctx.map("load", load, range(7))


async def arm(ctx: Context):
    results = {}

    async def fetch(ctx: Context) -> None:
        results["a"] = await ctx.step("fetch", str, 1)

    await ctx.gather(fetch)


async def update(ctx: Context):
    tickets = []
    await ctx.update_session(lambda session: tickets.append(session.setdefault("next", 1)))


@pytest.mark.parametrize(
    "job",
    [
        closure,
        method_of_a_list,
        method_of_a_record,
        argument_of_a_partial,
        assignment,
        one_item_of_a_map,
        arm,
        update,
    ],
)
async def test_an_edit_that_a_replay_would_lose_ends_the_run(job):
    runner = Runner(job)
    with pytest.raises(UsageError, match="changed a variable"):
        await runner.run(checkpoint_id="a")
    with pytest.raises(UsageError, match="changed a variable"):
        await runner.resume("a")


async def test_a_step_may_edit_what_it_returns_and_what_outlives_the_run():
    outside, shared = [], []

    async def job(ctx: Context) -> list[str]:
        cart, log = Cart(), ctx.deps["log"]

        def fill() -> Cart:
            cart.add("pen")
            log.append("filled")
            outside.append("filled")
            return cart

        cart = await ctx.step("fill", fill)
        await ctx.step("log", log.append, "logged")
        await ctx.step("note", outside.append, "logged")
        await ctx.wait_for_event("go")
        return cart.items

    runner = Runner(job)
    await runner.run(checkpoint_id="a", deps={"log": shared})
    await runner.send_event("a", "go")
    assert (await runner.resume("a", deps={"log": shared})).output == ["pen"]
    assert outside == shared == ["filled", "logged"]
