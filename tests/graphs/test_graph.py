"""Chains and Graphs at work."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar

import anyio
import pytest
from pydantic import BaseModel

from graphflow import (
    END,
    START,
    Chain,
    Context,
    DefinitionError,
    Graph,
    InvalidValueError,
    MaxStepsError,
    UsageError,
    for_each,
)
from graphflow.testing import ScriptedModel
from tests.graphs.support import (
    Recorder,
    add_one,
    joined,
    length,
    letters,
    loop,
    only_problem,
    read,
    same,
    turns,
    upper,
    wire,
)

T = TypeVar("T")


class Score(TypedDict):
    label: str
    score: float


@dataclass
class Summary:
    text: str
    size: int


class Loud:
    def __call__(self, text: str) -> str:
        return text.upper()

    async def method(self, ctx: Context, text: str) -> "str":
        return text.upper()


def words(text: str) -> list[str]:
    return text.split()


def first(items: list[T]) -> T:
    return items[0]


def sync_letters(text: str) -> Iterator[str]:
    yield from text.upper()


def append(text: str, *, ending: str) -> str:
    return text.upper() + ending


async def returns_a_stream(text: str) -> AsyncIterator[str]:
    return letters(text.upper())


def below(limit):
    async def route(number: int) -> Literal["again", "END"]:
        return "again" if number < limit else END

    return route


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "action",
    [
        *(upper, Loud(), Loud().method, sync_letters, returns_a_stream, str.upper),
        *(partial(append, ending=""), lambda text: text.upper(), lambda ctx, text: upper(text)),
        *(lambda: "AB", lambda ctx: "AB", Chain(str).then(upper).compile()),
    ],
)
async def test_any_callable_is_a_node(action, inline):
    assert await Chain(str).then(action, inline=inline).then(same).compile().invoke("ab") == "AB"


async def test_a_sync_node_runs_in_a_thread_unless_inline():
    for inline in (False, True):
        chain = Chain(None).then(lambda _: threading.get_ident(), inline=inline).compile()
        assert (await chain.invoke(None) == threading.get_ident()) is inline


async def test_invoke_sync_says_what_to_do_in_an_event_loop():
    with pytest.raises(UsageError, match=r"(?i)await"):
        Chain(str).compile().invoke_sync("a")


async def test_a_chain_can_be_extended_twice_and_names_its_nodes():
    start, seen = Chain(str).then(upper), Recorder()
    assert await start.then(length).compile().invoke("ab") == 2
    assert await start.then(upper).compile().invoke("ab", callbacks=[seen]) == "AB"
    assert seen.started == ["chain", "chain/upper", "chain/upper_2"]


async def test_parallel_stages_give_a_dict_or_a_record():
    arms = {"text": upper, "size": length}
    assert await Chain(str).parallel(arms).compile().invoke("ab") == {"text": "AB", "size": 2}
    assert await Chain(str).parallel(arms, into=Summary).compile().invoke("a") == Summary("A", 1)
    only_problem(Chain(str).parallel({"text": upper, "size": upper}, into=Summary), "type-mismatch")
    only_problem(Chain(str).parallel(arms).then(upper, input_key="size"), "type-mismatch")


async def test_branch_and_parallel_stages_may_follow_each_other():
    def is_long(text: str) -> bool:
        return len(text) > 2

    chain = Chain(str).branch(is_long, {True: upper, False: same})
    chain = chain.branch(is_long, {True: letters, False: same}).parallel({"a": same, "b": length})
    runnable = chain.parallel({"keys": sorted}).compile()
    assert await runnable.invoke("abc") == {"keys": ["a", "b"]}
    assert await chain.compile().batch(["ab", "abc"]) == [{"a": "ab", "b": 2}, {"a": "ABC", "b": 3}]


async def test_type_variables_carry_a_type_along():
    chain = Chain(str).then(words).then(first)
    assert await chain.then(upper).compile(strict=True).invoke("a b") == "A"
    only_problem(chain.then(add_one), "type-mismatch")


def test_a_pass_through_node_takes_its_sources_type():
    nodes = {"a": length, "via": None, "on": None, "b": upper}
    assert only_problem(wire("START>a>via>on>b>END", nodes), "type-mismatch").types == (int, str)


@pytest.mark.parametrize(
    ("value", "field"),
    [({"label": "a", "scroe": 1.0}, "score"), ({"label": "a", "score": "high"}, "score")],
)
async def test_an_untyped_nodes_output_is_checked_field_by_field(value, field):
    graph = wire("START>judge>END", {"judge": lambda text: value}, str, Score).compile()
    with pytest.raises(InvalidValueError, match=f"'judge'.*{field}"):
        await graph.invoke("a")


async def test_a_bad_input_is_refused_before_any_node_runs():
    ran = []
    with pytest.raises(InvalidValueError, match="'chain' cannot take this input"):
        await Chain(str).then(ran.append).compile().invoke(3)
    assert ran == []


async def test_values_of_a_custom_type_merge_in_the_order_of_their_edges():
    class Vote(BaseModel):
        names: list[str]

    def voter(name, delay):
        async def vote(text: str) -> Vote:
            await turns(delay)
            return Vote(names=[name])

        return vote

    def count(votes: dict[str, Vote]) -> Vote:
        return Vote(names=[name for vote in votes.values() for name in vote.names])

    nodes = {"slow": voter("slow", 9), "quick": voter("quick", 0)}
    edges = "START>slow>END START>quick>END"
    only_problem(wire(edges, nodes, str, Vote), "missing-merge")
    graph = wire(edges, nodes, str, Vote, merge=count).compile(strict=True)
    assert await graph.invoke("") == Vote(names=["slow", "quick"])


async def test_a_fast_arm_does_not_wait_for_a_slow_one_and_their_join_runs_once():
    fast_is_done, seen = anyio.Event(), Recorder()

    async def slow(text: str) -> str:
        await fast_is_done.wait()
        return "slow"

    async def last(text: str) -> str:
        fast_is_done.set()
        return "fast"

    nodes = {"slow": slow, "a": same, "b": same, "c": last, "join": (upper, {"merge": joined})}
    graph = wire("START>slow>join>END START>a>b>c>join", nodes).compile()
    assert await graph.invoke("", callbacks={"join": [seen]}) == "SLOW+FAST"
    assert seen.started == ["graph/join"]


async def test_dicts_that_share_a_key_do_not_merge():
    def give(text: str) -> dict[str, int]:
        return {text: 1}

    graph = wire("START>a>END START>b>END", {"a": give, "b": give}, str, dict[str, int]).compile()
    with pytest.raises(InvalidValueError, match="'a' and 'b' both sent the key 'k'"):
        await graph.invoke("k")


@pytest.fixture
def chooser():
    def pick(text: str) -> set[str]:
        return set(text.split())

    graph = wire("a>END b>END c>END", dict.fromkeys("abc", upper), merge=joined)
    graph.add_branch(START, pick, ["a", "b", "c"])
    return graph.compile()


async def test_a_route_may_pick_several(chooser):
    assert await chooser.batch(["a", "c a"]) == ["A", "C A+C A"]


@pytest.mark.parametrize(("text", "complaint"), [("", "picked nothing"), ("a d", "picked 'd'")])
async def test_a_bad_pick_names_the_route(chooser, text, complaint):
    with pytest.raises(InvalidValueError, match=rf"pick\(\) {complaint}"):
        await chooser.invoke(text)


async def test_a_route_cannot_both_stay_in_a_loop_and_leave_it():
    def both(number: int) -> set[str]:
        return {"again", END}

    with pytest.raises(InvalidValueError, match="stay in a loop while others leave"):
        await loop(add_one, both).compile().invoke(0)


async def test_a_routes_answers_may_be_the_members_of_an_enum():
    Way = StrEnum("Way", {"ON": "again", "OUT": END})

    def route(number: int) -> Way:
        return Way.ON if number < 3 else Way.OUT

    assert await loop(add_one, route).compile().invoke(0) == 3


async def test_max_steps_names_the_loop():
    assert await loop(add_one, below(5)).compile(max_steps=5).invoke(0) == 5
    with pytest.raises(MaxStepsError, match="loop of 'again' was still going after 5 steps"):
        await loop(add_one, below(6)).compile(max_steps=5).invoke(0)


async def test_a_busy_loop_can_be_cancelled():
    runnable = loop(add_one, below(10**12)).compile(max_steps=10**12)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(runnable.invoke(0), 0.01)


async def test_a_failure_is_the_users_own_and_says_where_it_was():
    error, stopped = KeyError("mine"), []

    async def fails(text: str) -> str:
        await turns(2)
        raise error

    async def waits(text: str) -> str:
        try:
            await anyio.sleep_forever()
        finally:
            stopped.append(text)

    inner = Chain(str).parallel({"fails": fails, "waits": waits}).compile()
    with pytest.raises(KeyError) as caught:
        await Chain(str).then(inner, name="inner").compile().invoke("a")
    assert caught.value is error and stopped == ["a"]
    assert error.__notes__ == ["Raised in step 'chain/inner/fails'."]


async def test_a_cancellation_that_nobody_asked_for_is_a_failure():
    async def stray(request):
        future = asyncio.Future()
        future.cancel()
        await future

    start = Chain(str)
    for call in (
        start.parallel({"a": same, "b": stray}).compile().invoke,
        start.parallel({"a": same, "b": ScriptedModel(stray)}).compile().invoke,
        start.then(list).then(for_each(stray)).compile().invoke,
        lambda text: read(start.then(stray).compile().stream(text)),
    ):
        with pytest.raises(UsageError, match="its run was not"):
            await call("ab")


class Gauge:
    now = most = 0

    async def __call__(self, number: int) -> float:
        self.now += 1
        self.most = max(self.most, self.now)
        await turns(9 - number)
        self.now -= 1
        return 6 / number


async def test_for_each_is_bounded_and_ordered_and_each_item_is_a_step():
    gauge, seen = Gauge(), Recorder()
    chain = Chain(list[int]).then(for_each(gauge, concurrency=2), name="each").compile()
    assert await chain.invoke([1, 2, 3], callbacks={"each/item": [seen]}) == [6, 3, 2]
    assert seen.started == ["chain/each/item", "chain/each/item#2", "chain/each/item#3"]
    assert gauge.most == 2
    assert await chain.invoke([]) == []
    only_problem(Chain(list[str]).then(for_each(gauge)), "type-mismatch")


async def test_for_each_gives_each_item_the_policies():
    each = for_each(Gauge(), fallback=lambda number: 0.0)
    assert await Chain(list[int]).then(each).compile().invoke([0, 2]) == [0, 3]


async def test_batch_is_bounded_and_ordered():
    gauge = Gauge()
    chain = Chain(int).then(gauge).compile()
    assert await chain.batch(iter([1, 2, 3]), concurrency=2) == [6, 3, 2]
    assert gauge.most == 2
    failure, success = await chain.batch([0, 1], return_exceptions=True)
    assert (type(failure), success) == (ZeroDivisionError, 6)
    with pytest.raises(ZeroDivisionError):
        await chain.batch([1, 0])
    with pytest.raises(DefinitionError, match="list of inputs"):
        await chain.batch("12")


async def test_any_text_is_a_nodes_name():
    names, seen = ["a/b", "a#2", "a", "a:route", "节点"], Recorder()
    graph = wire(">".join([START, *names, END]), dict.fromkeys(names, add_one), int, int)
    assert await graph.compile().invoke(0, callbacks=[seen]) == 5
    assert len(set(seen.started)) == 6


async def test_a_graph_may_be_only_an_edge():
    graph = Graph(Any, int)
    graph.add_edge(START, END)
    assert await graph.compile().invoke(1) == 1
    with pytest.raises(InvalidValueError):
        await graph.compile().invoke("1")
