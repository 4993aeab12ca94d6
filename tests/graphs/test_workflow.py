from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from adk import Runner
from graphflow import START, InvalidValueError, Workflow
from tests.graphs.support import (
    Item,
    Recorder,
    length,
    letters,
    only_problem,
    read,
    same,
    shout,
    turns,
    upper,
)


def model(name, **fields):
    return type(name, (BaseModel,), {"__annotations__": fields})


def data(name, **fields):
    return dataclass(type(name, (), {"__annotations__": fields}))


def typed(name, **fields):
    return TypedDict(name, fields)


@dataclass
class Order:
    item: Item
    gift: Item | None = None
    notes: dict[str, str] = field(default_factory=dict)


class Sparse(TypedDict):
    sku: str
    count: NotRequired[int]


ORDER = Order(Item("pen", 2), notes={"door": "blue"})


def mapped(source, target, *inputs, static=None):
    flow = Workflow(source, target)
    for fields in inputs:
        flow.end.add_input(START, fields)
    flow.end.add_static(static or {})
    return flow


def doubled(order: Order) -> int:
    return order.item.count * 2


@pytest.mark.parametrize("make_target", [model, data, typed])
@pytest.mark.parametrize("make_source", [model, data, typed])
async def test_nested_paths_between_all_kinds_of_record(make_source, make_target):
    inner, wrapper = make_source("Inner", n=int), make_target("Wrapper", x=float, y=str)
    source, target = make_source("Source", a=inner, b=str), make_target("Target", w=wrapper, z=str)
    flow = mapped(source, target, {"w.x": "a.n", "z": "b"}, static={"w.y": "fixed"})
    runnable, value = flow.compile(strict=True), source(a=inner(n=1), b="b")
    expected = target(w=wrapper(x=1, y="fixed"), z="b")
    assert await runnable.invoke(value) == (await Runner(runnable).run(value)).output == expected
    assert await read(runnable.stream(value)) == [expected]


@pytest.mark.parametrize(
    ("target", "fields", "expected"),
    [
        (Order, "", ORDER),
        (str, "item.sku", "pen"),
        (str, "item.label", "2 pen"),
        (str, "notes.door", "blue"),
        (int, doubled, 4),
        (dict[str, Order], {"all": ""}, {"all": ORDER}),
        (Item, {"sku": "item.sku"}, Item("pen", 1)),
        (Item, {"sku": lambda order: "ink", "count": doubled}, Item("ink", 4)),
        (Order, {"item": "item", "gift.sku": "item.sku"}, Order(ORDER.item, Item("pen"))),
        (Any, {"a.b": "item.count", "a.c": "item.sku"}, {"a": {"b": 2, "c": "pen"}}),
    ],
)
async def test_each_form_of_mapping(target, fields, expected):
    assert await mapped(Order, target, fields).compile().invoke(ORDER) == expected


@pytest.mark.parametrize(
    ("code", "target", "inputs", "static"),
    [
        ("unknown-field", str, ["item.sky"], None),
        ("unknown-field", str, ["item.sku.upper"], None),
        ("unknown-field", str, ["item._secret"], None),
        ("unknown-field", str, [{"a": "item"}], None),
        ("unknown-field", dict[int, Item], [{"a": "item"}], None),
        ("unknown-field", Item, [{"sku": "item.sku"}], {"colour": "red"}),
        ("type-mismatch", Item, [{"sku": "item.count"}], None),
        ("type-mismatch", Item, [{"sku": doubled}], None),
        ("type-mismatch", int, ["item"], None),
        ("type-mismatch", Item, [{"sku": "item.sku"}], {"count": "two"}),
        ("bad-node", int, [3], None),
        ("field-conflict", Item, [{"sku": "item.sku"}], {"sku": "ink"}),
        ("field-conflict", Item, ["item", {"sku": "item.sku"}], None),
        ("field-conflict", Order, [{"item": "item"}, {"item.sku": "item.sku"}], None),
        ("field-conflict", Order, [{"item.sku": "item.sku"}, {"item": "item"}], None),
        ("missing-field", Item, [{"count": "item.count"}], None),
        ("missing-field", Order, [{"item.count": "item.count"}], None),
    ],
)
def test_a_bad_mapping_does_not_compile(code, target, inputs, static):
    only_problem(mapped(Order, target, *inputs, static=static), code)


@pytest.mark.parametrize("path", ["gift.sku", "notes.window"])
async def test_a_path_that_may_lead_nowhere_is_checked_on_each_value(path):
    flow = mapped(Order, str, path)
    only_problem(flow, "unchecked-edge", strict=True)
    with pytest.raises(InvalidValueError, match=f"'END' reads '{path.partition('.')[2]}'"):
        await flow.compile().invoke(ORDER)


async def test_an_optional_key_that_is_absent_leaves_the_default():
    runnable = mapped(Sparse, Item, {"sku": "sku", "count": "count"}).compile(strict=True)
    assert await runnable.batch([{"sku": "a"}, {"sku": "a", "count": 3}]) == [
        Item("a"),
        Item("a", 3),
    ]


async def test_a_models_own_rules_apply_and_its_aliases_do_not():
    class Line(BaseModel):
        count: int = Field(gt=0, alias="Count")

    runnable = mapped(int, Line, {"count": ""}).compile()
    assert (await runnable.invoke(2)).count == 2
    with pytest.raises(InvalidValueError, match="'END' make no Line"):
        await runnable.invoke(0)


async def test_a_run_that_edits_a_static_value_does_not_change_the_next():
    def note(order: Order) -> int:
        order.notes[order.item.sku] = "seen"
        return len(order.notes)

    flow = Workflow(Item, int)
    flow.add_node("note", note).add_input(START, {"item": ""}).add_static({"notes": {}})
    flow.end.add_input("note")
    assert await flow.compile().batch([Item("a"), Item("b")], concurrency=1) == [1, 1]


async def test_after_orders_nodes_without_passing_data():
    log = []

    async def audit() -> None:
        await turns(5)
        log.append("audit")

    flow = Workflow(str, None)
    flow.add_node("audit", audit).after(START)
    flow.end.add_input(flow.add_node("log", log.append).add_input(START).after("audit"))
    await flow.compile().invoke("work")
    assert log == ["audit", "work"]


def by_size(text: str) -> Literal["big", "small"]:
    return "big" if len(text) > 2 else "small"


def forked(target):
    flow = Workflow(str, target)
    flow.add_node("gate", same).add_input(START)
    flow.add_branch("gate", by_size, ["big", "small"])
    flow.add_node("big", upper).add_input(START, data_only=True)
    flow.add_node("small", same).add_input(START, data_only=True)
    return flow


async def test_a_skipped_node_skips_what_follows_and_leaves_defaults():
    flow, seen = forked(Item), Recorder()
    flow.add_node("length", length).add_input("big")
    flow.end.add_input("big", {"sku": ""}).add_input("small", {"sku": ""})
    flow.end.add_input("length", {"count": ""})
    assert await flow.compile().invoke("abc") == Item("ABC", 3)
    assert await flow.compile().invoke("ab", callbacks=[seen]) == Item("ab", 1)
    assert seen.started[1:] == ["workflow/gate", "workflow/gate:route", "workflow/small"]


async def test_each_arm_may_give_the_whole_output():
    flow = forked(str)
    flow.end.add_input("big").add_input("small")
    assert await flow.compile().batch(["abc", "ab"]) == ["ABC", "ab"]


def test_a_required_field_cannot_hang_on_one_arm():
    flow = forked(Item)
    flow.end.add_input("big", {"sku": ""}).after("small")
    assert "a branch may skip 'big'" in only_problem(flow, "missing-field").message


def test_a_node_that_nothing_waits_for_or_starts():
    flow = mapped(str, str, "")
    node = flow.add_node("log", same).add_static({"": "text"})
    assert ".after(START)" in only_problem(flow, "unreachable").hint
    node.after(START)
    assert "flow.end.after" in only_problem(flow, "dead-end").hint


async def test_a_whole_input_streams_and_a_field_gets_the_joined_value():
    flow = Workflow(str, str)
    flow.add_node("letters", letters).add_input(START)
    got = []

    def note(item: Item) -> None:
        got.append(item)

    flow.add_node("shout", shout).add_input("letters")
    flow.end.add_input("shout")
    assert await read(flow.compile().stream("ab")) == ["A", "B"]
    flow.end.after(flow.add_node("note", note).add_input("letters", {"sku": ""}))
    assert "".join(await read(flow.compile().stream("ab" * 50))) == "AB" * 50
    assert got == [Item("ab" * 50)]
