"""A Workflow turns an order into an invoice, with nodes that are connected field by field.

    python examples/invoice_workflow.py pen=3 ink=1 --country DE

It needs no model. Add --mermaid to print the graph instead.
"""

import argparse
import sys
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from typing import Literal, TypedDict

from pydantic import BaseModel, PositiveInt

from graphflow import START, Runnable, Workflow, for_each

PRICES = {"pen": Decimal("2.50"), "ink": Decimal("12.00"), "desk": Decimal("340.00")}
TAX_RATES = {"DE": Decimal("0.19"), "FR": Decimal("0.20")}
CENT = Decimal("0.01")


class Line(BaseModel):
    sku: str
    count: PositiveInt


class Address(BaseModel):
    country: str


class Order(BaseModel):
    lines: list[Line]
    address: Address


@dataclass
class Basket:
    prices: list[Decimal]
    country: str


class Sale(TypedDict):
    net: Decimal
    country: str


@dataclass
class Amounts:
    net: Decimal
    tax: Decimal = Decimal("0.00")


@dataclass
class Invoice:
    amounts: Amounts
    currency: str
    note: str = ""


def check_stock(lines: list[Line]) -> None:
    if unknown := [line.sku for line in lines if line.sku not in PRICES]:
        raise ValueError(f"We do not sell {', '.join(unknown)}. We sell {', '.join(PRICES)}.")


def price(line: Line) -> Decimal:
    return PRICES[line.sku] * line.count


def add_up(basket: Basket) -> Sale:
    return {"net": sum(basket.prices, Decimal(0)), "country": basket.country.upper()}


def destination(sale: Sale) -> Literal["tax", "export"]:
    return "tax" if sale["country"] in TAX_RATES else "export"


def tax(sale: Sale) -> Decimal:
    return (sale["net"] * TAX_RATES[sale["country"]]).quantize(CENT, ROUND_HALF_UP)


def export_note(country: str) -> str:
    return f"Export to {country}, free of tax."


def build() -> Runnable[Order, Invoice]:
    flow = Workflow(Order, Invoice, name="invoice")
    flow.add_node("stock", check_stock).add_input(START, "lines")
    flow.add_node("prices", for_each(price)).add_input(START, "lines").after("stock")
    sale = flow.add_node("sale", add_up)
    sale.add_input("prices", {"prices": ""}).add_input(START, {"country": "address.country"})

    flow.add_branch(sale, destination, ["tax", "export"])
    flow.add_node("tax", tax).add_input(sale)
    flow.add_node("export", export_note).add_input(sale, "country")

    # One arm is always skipped, so this compiles only because their fields have defaults.
    flow.end.add_input("tax", {"amounts.tax": ""}).add_input("export", {"note": ""})
    flow.end.add_input(sale, {"amounts.net": "net"}).add_static({"currency": "EUR"})
    return flow.compile(strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Turn an order into an invoice.")
    parser.add_argument("items", nargs="*", default=["pen=3", "ink=1"], metavar="SKU=COUNT")
    parser.add_argument("--country", default="DE")
    parser.add_argument("--mermaid", action="store_true")
    arguments = parser.parse_args()
    if arguments.mermaid:
        print(build().to_mermaid())
        return
    items = (item.partition("=") for item in arguments.items)
    lines = [{"sku": sku, "count": count or 1} for sku, _, count in items]
    order = Order.model_validate({"lines": lines, "address": {"country": arguments.country}})
    invoice = build().invoke_sync(order)
    net, due = invoice.amounts.net, invoice.amounts.tax
    print(f"{net} + {due} tax = {net + due} {invoice.currency}. {invoice.note}".rstrip())


if __name__ == "__main__":
    try:
        main()
    except ValueError as error:
        sys.exit(str(error))
