"""One display form serves events, the server and callbacks."""

import json
import logging
from collections import deque
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
)

from adk import ChatModelAgent, Runner
from callbacks import LoggingHandler
from graphflow import Chain, Context, Message, to_display_json
from graphflow.testing import ScriptedModel

pytestmark = pytest.mark.anyio

SECRET = "made-up-secret"


class Client:
    pass


class Size(Enum):
    BIG = "big"


@dataclass(frozen=True)
class OutOfRepr:
    token: str = field(repr=False)


class OutOfModelRepr(BaseModel):
    token: str = Field(repr=False, serialization_alias="Token")


@pydantic.dataclasses.dataclass
class OutOfPydanticRepr:
    token: str = Field(repr=False)


@dataclass
class Excluded:
    token: Annotated[str, Field(exclude=True)]
    client: Client | None = None


class ExcludedFromModel(BaseModel):
    token: str = Field(exclude=True)


class Masked(BaseModel):
    token: str

    @field_serializer("token")
    def _mask(self, token):
        return "***"


@dataclass
class MaskedByAnnotation:
    token: Annotated[str, PlainSerializer(lambda _: "***")]
    client: Client | None = None


@dataclass
class MaskedByMethod:
    token: str

    @field_serializer("token")
    def _mask(self, token):
        return "***"


class Wrapped(BaseModel):
    token: SecretStr


class Holder(BaseModel):
    held: Any


@dataclass
class Box:
    held: Any


class Computed(Holder):
    held: Any = Field(exclude=True)

    @computed_field
    def again(self) -> Any:
        return self.held


HIDERS = [
    OutOfRepr,
    OutOfModelRepr,
    OutOfPydanticRepr,
    Excluded,
    ExcludedFromModel,
    Masked,
    MaskedByAnnotation,
    MaskedByMethod,
    Wrapped,
]
PLACES = {
    "alone": lambda value: value,
    "dataclass": lambda value: Box({"a": [value]}),
    "model": lambda value: Holder(held=value),
    "deep in a model": lambda value: Holder(held={"a": [0, Box(value)]}),
    "mapping in a model": lambda value: Holder(held=MappingProxyType({"a": value})),
    "deque in a model": lambda value: Holder(held=deque([value])),
    "root model": lambda value: RootModel[list[Any]]([value]),
    "computed field": lambda value: Computed(held=value),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("hider", HIDERS)
def test_what_a_type_hides_is_hidden_at_any_depth(hider, place):
    shown = json.dumps(to_display_json(PLACES[place](hider(token=SECRET))))
    assert SECRET not in shown
    assert "<" not in shown  # The rest of the value is still there.


def test_what_a_type_hides_is_hidden_in_keys_and_sets():
    hider = OutOfRepr(SECRET)
    for value in ({hider: 1}, {hider}, Holder(held={hider}), Holder(held={hider: 1})):
        assert SECRET not in json.dumps(to_display_json(value))


class Total(BaseModel):
    net: int = Field(serialization_alias="netAmount")

    @computed_field
    def gross(self) -> int:
        return self.net * 2


class Declared(BaseModel):
    accounts: list[MaskedByMethod]


FORMS = [
    (Declared(accounts=[MaskedByMethod(SECRET)]), {"accounts": [{"token": "***"}]}),
    (MappingProxyType({"a": (1, 2)}), {"a": [1, 2]}),
    (
        {1: 0, None: 0, Size.BIG: 0, (1, "a"): 0, date(2030, 1, 2): 0},
        {"1": 0, "None": 0, "big": 0, "1,a": 0, "2030-01-02": 0},
    ),
    ([float("nan"), float("inf"), 10**5000], [None, None, "<int>"]),
    (Holder(held=float("nan")), {"held": None}),
    ([b"\xff", Path("a/b"), Size.BIG, deque([1])], ["_w==", "a/b", "big", [1]]),
    (Box(Client()), {"held": "<Client>"}),
    (Holder(held=[Client()]), {"held": ["<Client>"]}),
    (Total(net=2), {"netAmount": 2, "gross": 4}),
    (Masked(token=SECRET), {"token": "***"}),
    (Excluded(SECRET, Client()), {"client": "<Client>"}),
]


@pytest.mark.parametrize(("value", "expected"), FORMS, ids=range(len(FORMS)))
async def test_an_event_and_a_callback_show_a_value_alike(value, expected, caplog):
    async def job(ctx: Context) -> None:
        await ctx.emit(value)

    async with Runner(job).stream() as run:
        events = [json.loads(event.to_json()) async for event in run if event.kind == "custom"]
    assert events[0]["value"] == expected

    def make():
        return value

    caplog.set_level(logging.DEBUG, "graphflow.steps")
    await (
        Chain(None)
        .then(make)
        .compile()
        .invoke(None, callbacks=[LoggingHandler(capture_content=True)])
    )
    assert caplog.records[-1].output == expected


@pytest.mark.parametrize("place", PLACES)
def test_an_iterator_is_left_unread(place):
    rows = iter([1, 2])
    to_display_json(PLACES[place](rows))
    assert list(rows) == [1, 2]


def test_a_value_inside_itself_and_a_deep_one_are_cut_off():
    box, holder = Box(None), Holder(held=None)
    box.held, holder.held = [box], [1, holder]
    assert to_display_json(box) == {"held": ["<Box>"]}
    assert to_display_json(holder)["held"][0] == 1
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert json.dumps(to_display_json(deep)) == "[" * 64 + '"<list>"' + "]" * 64


async def test_own_fields_that_are_only_long_are_shown():
    async def job(ctx: Context) -> int:
        return await ctx.interrupt("How many?", int)

    async with Runner(job).stream() as run:
        events = [json.loads(event.to_json()) async for event in run]
    assert events[-1]["interrupts"][0]["answer_schema"] == {"type": "integer"}

    result = await Runner(ChatModelAgent(model=ScriptedModel(["Hi."]))).run("Hello")
    assert [message["text"] for message in to_display_json(result)["messages"]] == ["Hello", "Hi."]
    assert to_display_json(Message.user("Hello"))["tool_calls"] == []
