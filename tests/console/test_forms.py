"""The fields of a form, each filled in as a run's input, an answer, an edit and an event."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, Field, field_validator

from adk.server import Server
from graphflow import Context, tool
from tests.console.targets import Address

pytestmark = pytest.mark.services


class Line(BaseModel):
    sku: str
    price: Decimal


class Order(BaseModel):
    total: Decimal
    boxes: int = Field(1, ge=1)
    retry_limit: int | None = 3
    due: date = date(2030, 1, 1)
    pick_up: datetime | None = None
    ship_to: str | Address = "the shop"
    bill_to: Address | None = Address(city="Rome")
    lines: list[Line] = []
    rates: dict[str, float] = {}
    extra: dict[str, Any] = {"f": 2.0}

    @field_validator("due")
    @classmethod
    def is_a_weekday(cls, due):
        if due.weekday() > 4:
            raise ValueError("we are closed at weekends; pick a weekday")
        return due


class Form:
    """An Order's form, and the orders that the program has got from it."""

    def __init__(self, open_console, way):
        self.orders = orders = []

        @tool(approval=True)
        def place(order: Order) -> None:
            """Place an order."""
            orders.append(order)

        async def start(order: Order) -> None:
            orders.append(order)

        async def job(ctx: Context) -> None:
            if way == "edit":
                await ctx.call(place, {"order": {"total": "1"}})
            elif way == "event":
                orders.append(await ctx.wait_for_event("order", Order))
            else:
                orders.append(await ctx.interrupt("What is it to be?", Order))

        server = Server(start if way == "start" else job, drain=0)
        self.console = console = open_console(server.serve)
        self.page = console.page
        self.verb = {"start": "Start", "edit": "Approve as edited"}.get(way, "Send")
        self.node = self.page.get_by_role("dialog" if way == "start" else "article")
        if way == "start":
            console.button("New run").click()
            return
        console.start("job", wait=0)
        console.open_run()
        if way == "edit":
            console.button("Edit…").click()

    def field(self, label, group=None):
        return (self.group(group) if group else self.node).get_by_label(label).first

    def group(self, name):
        return self.node.get_by_role("group", name=name).first

    def add(self, name):
        self.console.button(f"Add to {name}").click()

    def send(self):
        self.console.button(self.verb).click()

    def result(self):
        self.send()
        expect(self.console.status).to_have_text("completed")
        [order] = self.orders
        return order

    def expect_marked(self, *problems):
        self.send()
        expect(self.node.get_by_role("alert")).to_have_text(
            f"Correct the {len(problems)} marked fields."
        )
        for field, message in problems:
            expect(field).to_have_attribute("aria-invalid", "true")
            expect(field).to_have_accessible_description(message)


@pytest.fixture(params=["start", "answer", "edit", "event"])
def form(request, open_console):
    return Form(open_console, request.param)


def test_every_value_arrives_as_it_was_typed(form):
    form.field("Total").fill("12345678901234567.89")
    form.field("Boxes").fill("450")
    form.field("Boxes").hover()
    form.page.mouse.wheel(0, -100)
    form.node.get_by_role("checkbox", name="None").check()
    form.field("Due").fill("2031-02-03")
    form.field("Pick up").fill("2031-02-03T09:30")
    form.field("Time zone").select_option("UTC")
    form.field("Kind of Ship to").select_option("Address")
    form.field("City", "Ship to").fill("Oslo")
    form.field("Kind of Bill to").select_option("None")
    for sku, price in [("A", "19.90"), ("B", "1"), ("C", "0.1")]:
        form.add("Lines")
        form.node.get_by_label("Sku").last.fill(sku)
        form.node.get_by_label("Price").last.fill(price)
    form.console.button("Remove").nth(1).click()
    form.add("Rates")
    form.field("Key", "Rates").fill("vat")
    form.field("Value", "Rates").fill(".25")
    expect(form.field("Extra")).to_have_value('{\n  "f": 2.0\n}')
    form.field("Extra").fill(form.field("Extra").input_value().replace("}", ', "n": 1e3}'))
    expected = Order(
        total="12345678901234567.89",
        boxes=450,
        retry_limit=None,
        due="2031-02-03",
        pick_up="2031-02-03T09:30Z",
        ship_to=Address(city="Oslo"),
        bill_to=None,
        lines=[Line(sku="A", price="19.90"), Line(sku="C", price="0.1")],
        rates={"vat": 0.25},
        extra={"f": 2.0, "n": 1000.0},
    )
    assert repr(form.result()) == repr(expected)


def test_all_wrong_fields_are_marked_and_the_rest_is_left_alone(form):
    total, boxes, due = form.field("Total"), form.field("Boxes"), form.field("Due")
    total.fill("19,90")
    boxes.fill("0")
    form.add("Lines")
    form.field("Price").fill("5")
    form.expect_marked(
        (total, "Write a number, such as 1250.50."),
        (boxes, "It must be at least 1."),
        (form.field("Sku"), "Fill this in."),
    )
    expect(total).to_be_focused()
    total.fill("19.90")
    boxes.fill("1")
    form.console.button("Remove").click()

    # Only the program's own validators know of these.
    due.fill("2030-01-05")
    form.field("Kind of Ship to").select_option("Address")
    (city := form.field("City", "Ship to")).fill("Atlantis")
    form.expect_marked(
        (due, "We are closed at weekends; pick a weekday."), (city, "Nobody delivers there.")
    )
    due.fill("2030-01-01")
    form.field("Kind of Ship to").select_option("Text")
    assert repr(form.result()) == repr(Order(total="19.90"))


@pytest.mark.parametrize(
    ("type", "wrong", "problem"),
    [(int | None, "1,5", "Write a whole number"), (Any, "{oops", "This is not JSON")],
)
def test_a_form_of_one_field_does_not_send_none_for_a_wrong_value(
    open_console, type, wrong, problem
):
    async def ask(ctx: Context) -> Any:
        return await ctx.interrupt("How many?", type)

    console = open_console(Server(ask, drain=0).serve)
    console.start("ask")
    console.open_run()
    answer = console.page.get_by_role("textbox", name="Answer")
    answer.fill(wrong)
    console.button("Send").click()
    expect(console.page.get_by_text("Correct the marked field.")).to_be_visible()
    expect(console.page.get_by_text(problem)).to_be_visible()
    answer.fill("15")
    console.button("Send").click()
    expect(console.status).to_have_text("completed")
    assert console.api.get("runs/r").json()["output"] == 15
