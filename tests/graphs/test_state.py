from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial

import pytest
from pydantic import BaseModel

from adk import Runner
from graphflow import Chain, Context, StepError, UnstorableValueError, UsageError, for_each
from tests.graphs.support import letters, loop, only_problem, same, turns, upper


@dataclass
class Notes:
    seen: list[str] = field(default_factory=list)


class Tally(BaseModel):
    count: int = 0


def note(text: str, notes: Notes) -> str:
    notes.seen.append(text)
    return f"{text}!"


def report(ctx: Context[None, Notes]) -> list[str]:
    return ctx.state.seen


async def test_handlers_surround_the_node_inside_its_keys_and_each_run_starts_afresh():
    chain = Chain(dict[str, str], state=Notes)
    chain = chain.then(upper, input_key="in", pre=note, post=note, output_key="out")
    assert await chain.compile().invoke({"in": "a"}) == {"out": "A!!"}
    reports = await chain.then(report).compile().batch([{"in": "a"}, {"in": "b"}])
    assert reports == [["a", "A!"], ["b", "B!"]]


async def test_a_handler_gets_a_stream_whole():
    chain = (
        Chain(str, state=partial(Notes, ["made"])).then(letters).then(letters, pre=note, post=note)
    )
    assert await chain.then(report).compile().invoke("ab") == ["made", "ab", "ab!"]


def test_handlers_are_type_checked():
    def count(text: str, notes: Notes) -> int: ...

    only_problem(Chain(str, state=Notes).then(upper, pre=count), "type-mismatch")
    only_problem(Chain(str, state=Tally).then(upper, post=note), "state-mismatch")


async def test_updates_side_by_side_lose_nothing():
    async def add(tally: Tally) -> None:
        before = tally.count
        await turns(2)
        tally.count = before + 1

    async def item(ctx: Context[None, Tally], text: str) -> None:
        await ctx.update_state(add)

    chain = Chain(list[str], state=Tally).then(for_each(item)).then(lambda ctx: ctx.state.count)
    assert await chain.compile().invoke(["a"] * 20) == 20


async def test_a_route_reads_the_state():
    def count(number: int, tally: Tally) -> int:
        tally.count += 1
        return number * 2

    def route(ctx: Context[None, Tally]) -> str:
        return "again" if ctx.state.count < 3 else "END"

    assert await loop((None, {"pre": count}), route, state=Tally).compile().invoke(1) == 8


async def test_an_edit_of_the_snapshot_is_refused():
    def edits(ctx: Context[None, Notes]) -> None:
        ctx.state.seen.append("lost")

    with pytest.raises(UsageError, match="update_state"):
        await Chain(str, state=Notes).then(edits).compile().invoke("")


async def test_a_nested_graph_has_its_own_state_or_shares_the_outer():
    own = Chain(str, state=Notes).then(same, pre=note).compile()
    shared = Chain(str, outer_state=Notes).then(same, pre=note).compile()
    outer = Chain(str, state=Notes).then(own).then(shared).then(report)
    assert await outer.compile().invoke("a") == ["a!"]
    only_problem(Chain(str, state=Tally).then(shared), "state-mismatch")
    with pytest.raises(UsageError, match="has no state"):
        await shared.invoke("a")


def test_a_state_that_cannot_be_stored_names_its_field():
    class Connection: ...

    @dataclass
    class Live:
        link: Connection | None = None

    assert "link" in only_problem(Chain(str, state=Live), "bad-state").hint


async def test_state_survives_a_pause_and_no_update_is_applied_twice():
    async def asks(ctx: Context[None, Notes], chunks: AsyncIterator[str]) -> None:
        await ctx.update_state(lambda notes: notes.seen.append("before"))
        answer = await ctx.interrupt("?", str)
        await ctx.update_state(lambda notes: notes.seen.append(answer))

    runner = Runner(Chain(str, state=Notes).then(asks, pre=note).then(report).compile())
    (pause,) = (await runner.run("a", checkpoint_id="run")).interrupts
    assert (await runner.resume("run", {pause.id: "after"})).output == ["a", "before", "after"]


@pytest.mark.parametrize(
    ("change", "after"),
    [
        (lambda state: state.pop("cart"), {"user": "Ann"}),
        (lambda state: state.setdefault("cart", {}), {"user": "Ann", "cart": {"pen": 1}}),
        (lambda state: state.setdefault("x", {}), {"user": "Ann", "cart": {"pen": 1}, "x": {}}),
        (lambda state: state["cart"].pop("pen"), {"user": "Ann", "cart": {}}),
        (lambda state: {"user": state.pop("user")}, {"user": "Ann"}),
        (lambda state: state.clear(), {}),
    ],
)
async def test_a_part_that_a_change_returns_by_the_way_is_no_new_state(change, after):
    async def edit(ctx: Context):
        await ctx.update_state(change)
        return ctx.state

    chain = Chain(None, state=lambda: {"user": "Ann", "cart": {"pen": 1}}).then(edit)
    assert await chain.compile().invoke(None) == after


@pytest.mark.parametrize(
    "change",
    [
        lambda session: session.pop("cart", {}),
        lambda session: session.get("cart", {"items": []}),
        lambda session: session["prefs"].pop("cart", {}),
        lambda session: {},
    ],
)
async def test_a_returned_dict_that_may_be_a_default_never_wipes_the_session(change):
    async def log_out(ctx: Context):
        with pytest.raises(StepError, match=r"session\.pop\(key, None\)"):
            await ctx.update_session(change)
        return dict(ctx.session)

    session = {"user": "Ann", "prefs": {}}
    assert (await Runner(log_out).run(session=session)).output == session


async def test_a_new_state_of_the_wrong_type_is_refused():
    async def edit(ctx: Context) -> None:
        await ctx.update_state(lambda state: {"count": "one"})

    with pytest.raises(UnstorableValueError, match="count"):
        await Chain(None, state=dict[str, int]).then(edit).compile().invoke(None)
