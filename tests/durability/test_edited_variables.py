"""A step that edits its caller's variables is refused, since a pause would undo the edit."""

import io
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import pytest
from pydantic import BaseModel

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


async def caught_failure(ctx: Context):
    found = []

    def find():
        found.append(1)
        raise LookupError

    with suppress(LookupError):
        await ctx.step("find", find)


async def method_of_a_list(ctx: Context):
    found = []
    await ctx.step("find", found.append, 1)


async def method_of_a_part(ctx: Context):
    found = {"all": [[]]}
    await ctx.step("find", found["all"][0].append, 1)


def apply(fn, *values) -> None:
    fn(*values)


async def function_as_an_argument(ctx: Context):
    found = []
    await ctx.step("find", apply, lambda: found.append(1))


async def functions_in_an_argument(ctx: Context):
    found = []
    await ctx.step("find", lambda hooks: hooks["done"](), {"done": lambda: found.append(1)})


async def method_as_an_argument(ctx: Context):
    found = [1]
    await ctx.call(apply, found.clear)


async def functions_as_items(ctx: Context):
    found = []
    await ctx.map("find", apply, [lambda: None, lambda: found.append(1)], concurrency=1)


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
        caught_failure,
        method_of_a_list,
        method_of_a_part,
        function_as_an_argument,
        functions_in_an_argument,
        method_as_an_argument,
        functions_as_items,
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


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("culprit", [0, 7, 19])
async def test_one_edit_to_a_large_table_in_a_map_is_noticed(culprit, pauses):
    async def job(ctx: Context) -> None:
        rows = [{"seen": False, "n": n} for n in range(3000)]

        async def visit(ctx: Context, number: int) -> None:
            if number == culprit:
                rows[number]["seen"] = True
            if pauses and number == 3:
                await ctx.interrupt("Go on?")

        await ctx.map("visit", visit, range(20))

    runner = Runner(job)
    with pytest.raises(UsageError, match="changed a variable"):
        await runner.run(checkpoint_id="a")
    with pytest.raises(UsageError, match="changed a variable"):  # That item was never stored.
        await runner.resume("a")


@dataclass(slots=True)
class SlottedRow:
    tags: list[str]


@dataclass
class PlainRow:
    tags: list[str]


class ModelRow(BaseModel, validate_assignment=True):
    tags: list[str]


class ExtraRow(BaseModel, extra="allow"):
    pass


@pytest.mark.parametrize("cls", [SlottedRow, PlainRow, ModelRow, ExtraRow])
@pytest.mark.parametrize("assigns", [False, True])
async def test_an_item_that_edits_a_record_in_a_large_table_is_not_stored(cls, assigns):
    async def visit(number: int, rows: tuple) -> None:
        if number == 2 and assigns:
            rows[7].tags = ["seen"]
        elif number == 2:
            rows[7].tags.append("seen")

    async def job(ctx: Context) -> None:
        rows = tuple(cls(tags=[]) for _ in range(300))
        await ctx.map("visit", partial(visit, rows=rows), range(4), concurrency=1)

    runner = Runner(job)
    with pytest.raises(UsageError, match="changed a variable"):
        await runner.run(checkpoint_id="a")
    with pytest.raises(UsageError, match="changed a variable"):
        await runner.resume("a")


async def test_items_that_finish_together_share_a_comparison_of_a_large_table():
    comparisons = []

    class Table(dict):
        def __eq__(self, other):
            comparisons.append(None)
            return super().__eq__(other)

    async def job(ctx: Context) -> list[int]:
        table = Table(enumerate(range(1000)))

        async def look_up(number: int) -> int:
            return table[number]

        return await ctx.map("look_up", look_up, range(80), concurrency=20)

    assert (await Runner(job).run()).output == list(range(80))
    assert 4 <= len(comparisons) <= 10


async def test_a_step_may_edit_the_parts_of_what_outlives_the_run():
    logs, deps = {"ann": []}, {"logs": {"ann": []}}

    async def job(ctx: Context, user: str) -> None:
        shared = ctx.deps["logs"]
        await ctx.step("log", logs[user].append, 1)
        await ctx.step("log", shared[user].append, 2)

    await Runner(job).run("ann", deps=deps)
    assert (logs, deps["logs"]) == ({"ann": [1]}, {"ann": [2]})


async def test_a_step_that_writes_to_its_callers_buffer_and_then_fails_ends_the_run():
    def write(buffer):
        buffer.write("row")
        raise LookupError

    async def job(ctx: Context) -> str:
        buffer = io.StringIO()
        with suppress(LookupError):
            await ctx.step("write", write, buffer)
        return buffer.getvalue()

    with pytest.raises(UsageError, match="StringIO"):
        await Runner(job).run()
