"""What a stored value becomes when a deploy has changed its class."""

import json
from dataclasses import field, make_dataclass
from datetime import datetime
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, create_model, model_validator
from typing_extensions import TypedDict

from adk import CheckpointMismatchError, Runner
from graphflow import Context
from tests.values.kinds import DELAYED, MEETING, Open, Patch, Payment, exactly
from tests.values.test_stored_values import replayed


class WithInit(BaseModel):
    def __init__(self, **fields):
        super().__init__(**fields)


def model(name, base=BaseModel):
    return create_model("Order", __base__=base, payment=Payment, **{name: (bool, False)})


RECORDS = {
    "model": model,
    "model with its own __init__": lambda name: model(name, WithInit),
    "dataclass": lambda name: make_dataclass(
        "Order", [("payment", Payment), (name, bool, field(default=False))]
    ),
    "typed dict": lambda name: TypedDict("Order", {"payment": Payment, name: bool}, total=False),
}


def made_by_hand(record):
    return BeforeValidator(lambda data: record(**data) if isinstance(data, dict) else data)


PLACES = {
    "alone": lambda record, value: (record, value),
    "deep": lambda record, value: (dict[str, list[record | None]], {"a": [None, value]}),
    "beside extras": lambda record, value: (tuple[Open, record], (Open(note="a"), value)),
}


@pytest.mark.parametrize("payment", [Payment(cents=1), DELAYED], ids=["plain", "in parts"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("record", RECORDS)
async def test_a_field_that_its_class_no_longer_has_is_named(record, place, payment):
    old, new = RECORDS[record]("dry_run"), RECORDS[record]("is_dry_run")
    declared, value = PLACES[place](old, old(payment=payment, dry_run=True))
    assert exactly(await replayed(declared, value)) == exactly(value)
    with pytest.raises(CheckpointMismatchError, match="dry_run', which the class no longer has"):
        await replayed(declared, value, later=PLACES[place](new, None)[0])


async def test_a_lost_field_is_found_in_a_model_that_a_validator_makes():
    old, new = model("dry_run"), model("is_dry_run")
    declared, later = (list[Annotated[cls, made_by_hand(cls)]] for cls in (old, new))
    with pytest.raises(CheckpointMismatchError, match="'dry_run'"):
        await replayed(declared, [old(payment=Payment(cents=1))], later=later)


@pytest.mark.parametrize("payment", [Payment(cents=1), DELAYED], ids=["plain", "in parts"])
async def test_an_unset_field_keeps_its_old_default_and_a_new_field_gets_its_own(payment):
    old = create_model("Order", payment=Payment, limit=(int, 5))
    new = create_model("Order", added=(str, "new"), limit=(int, 500), payment=Payment)
    order = await replayed(old, old(payment=payment), later=new)
    assert (order.limit, order.added, order.model_fields_set) == (5, "new", {"payment"})


async def test_a_member_of_a_union_never_turns_into_one_with_the_same_fields():
    approve, decline = (create_model(name, note=(str, "")) for name in ("Approve", "Decline"))
    stored = list[approve | decline], [approve(note="fine")]
    assert await replayed(*stored, later=list[decline | approve | None]) == stored[1]
    renamed = create_model("Approve", reason=(str, ""))
    with pytest.raises(CheckpointMismatchError, match="'note', which the class no longer has"):
        await replayed(*stored, later=list[renamed | decline])


async def test_a_validator_may_take_an_old_field_over():
    class New(BaseModel):
        full_name: str | None
        email: str | None

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data: Any) -> Any:
            return {"full_name": data.pop("name"), **data}

    assert (await replayed(Patch, Patch(name="Ann"), later=New)).full_name == "Ann"


async def test_a_state_of_partly_set_models_with_zones_is_stored_by_what_it_gains():
    class Visit(Patch):
        at: datetime = MEETING

    class Diary(BaseModel, extra="allow"):
        visits: list[Visit] = []
        title: str = ""

    def add(diary):
        diary.visits.append(Visit(name="Ann"))
        setattr(diary, f"extra{len(diary.visits)}", 1)

    async def job(ctx: Context[None, Diary]) -> None:
        for _ in range(50):
            await ctx.update_state(add)

    await (runner := Runner(job)).run(checkpoint_id="a")
    records = [json.loads(stored[8:]) for stored in await runner.store.read("a")]
    sizes = [len(json.dumps(record["delta"])) for record in records if record["type"] == "update"]
    assert len(sizes) == 51
    assert max(sizes) < 200
