"""Values of every kind that `==` or pydantic's JSON form would get wrong, with their types."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    SecretStr,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from graphflow import Message, register_type

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")
MEETING = datetime(2027, 3, 24, 9, tzinfo=BERLIN)
REPEATED_HOUR = datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=1)
SECRET = "made-up-code"


def exactly(value):
    """All that code could tell about a value, in a form that `==` compares."""
    cls = type(value)
    if isinstance(value, BaseModel):
        return cls, exactly(dict(value)), sorted(value.model_fields_set)
    if is_dataclass(value):
        return cls, [exactly(getattr(value, part.name)) for part in fields(value)]
    if isinstance(value, dict):
        return cls, [(exactly(key), exactly(part)) for key, part in value.items()]
    if isinstance(value, list | tuple | deque):
        return cls, list(map(exactly, value))
    if isinstance(value, set | frozenset):
        return cls, sorted(map(exactly, value), key=repr)
    if isinstance(value, datetime | time):
        zone = getattr(value.tzinfo, "key", None)
        return cls, value.isoformat(), value.tzname(), zone, value.fold
    return cls, repr(value)


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Batch(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    patches: list[Patch] = []
    by_day: dict[date, Patch] = {}
    pair: tuple[Patch, datetime] | None = None


class Patches(RootModel[list[Patch]]):
    pass


class Frozen(BaseModel, frozen=True):
    at: datetime = MEETING
    note: str = ""


class Aliased(BaseModel):
    plain: int = Field(alias="Plain")
    out: int = Field(serialization_alias="outAlias")
    deep: int = Field(validation_alias=AliasPath("a", 0))
    either: int = Field(0, validation_alias=AliasChoices("x", "y"))


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True, title="Other")
    amount_cents: int = 0


class Taxed(BaseModel):
    """Each validation changes it, and each field's alias is the other's name."""

    net: int = Field(alias="gross")
    gross: int = Field(0, alias="net")
    checks: int = 0

    @field_validator("net")
    @classmethod
    def with_tax(cls, cents):
        return cents + 1

    @model_validator(mode="after")
    def count(self):
        self.checks += 1
        return self


class OneOf(BaseModel):
    card: str | None = None
    iban: str | None = None

    @model_validator(mode="after")
    def only_one(self):
        if len(self.model_fields_set) != 1:
            raise ValueError("give one")
        return self


class Open(BaseModel, extra="allow"):
    size: int = 0


class Payment(BaseModel, extra="forbid"):
    cents: int


class DelayedPayment(Payment):
    not_before: date


class Refund(BaseModel):
    cents: int


@dataclass(frozen=True, slots=True)
class Slot:
    start: datetime
    patch: Patch
    length: int = field(default=1, init=False)


@dataclass
class Box(Generic[T]):
    content: T


class Span(NamedTuple):
    start: datetime
    days: int


class Row(TypedDict):
    at: datetime
    payment: Payment


class Color(Enum):
    RED = "red"


class Size(StrEnum):
    BIG = "big"


class Level(IntEnum):
    LOW = 1


class Known(BaseModel):
    at: datetime | None = None
    note: str = ""


register_type(Known, "tests.Known")
DELAYED = DelayedPayment(cents=900, not_before=date(2030, 1, 1))

KINDS = {
    "set fields": (Patch, Patch(name="Anna")),
    "a field set to its default": (Patch, Patch(email=None)),
    "nested set fields": (
        Batch,
        Batch(
            patches=[Patch(), Patch(email="a")],
            by_day={date(2030, 1, 1): Patch(name="b")},
            pair=(Patch(), MEETING),
        ),
    ),
    "root model": (Patches, Patches([Patch(name="a")])),
    "models in a set": (frozenset[Frozen], frozenset({Frozen(), Frozen(note="a")})),
    "zone": (datetime, MEETING),
    "fold": (list[datetime], [REPEATED_HOUR, REPEATED_HOUR.replace(tzinfo=None)]),
    "fixed zones": (
        list[datetime],
        [
            MEETING.astimezone(zone)
            for zone in (UTC, timezone(timedelta(hours=2)), timezone(timedelta(hours=1), "CET"))
        ],
    ),
    "zone of a time": (time, time(9, tzinfo=BERLIN, fold=1)),
    "zone of a key": (dict[datetime, int], {MEETING: 1}),
    "zone in a dataclass": (Slot, Slot(MEETING, Patch())),
    "zone in a named tuple": (Span, Span(MEETING, 1)),
    "aliases": (Aliased, Aliased(Plain=1, out=2, a=[3], y=4)),
    "generated aliases": (Camel, Camel(amountCents=900)),
    "validators that change it": (Taxed, Taxed(gross=1, net=5)),
    "a validator of set fields": (OneOf, OneOf(card="1")),
    "extras": (Open, Open(note="a", **{"$:set": "0"})),
    "subclass": (Payment, DELAYED),
    "subclass in a typed dict": (Row, {"at": MEETING, "payment": DELAYED}),
    "subclass in a generic": (Box[Payment], Box(DELAYED)),
    "look-alikes": (list[Payment | Refund], [Refund(cents=1), Payment(cents=1)]),
    "decimal or text": (list[Decimal | str], [Decimal("9.50"), "9.50", Decimal("1E+2")]),
    "numbers": (tuple[float, float, Fraction], (-0.0, 1, Fraction(1, 3))),
    "enums": (tuple[Color, str, int], (Color.RED, Size.BIG, Level.LOW)),
    "literal enum": (Literal[Color.RED], Color.RED),
    "ordered dict": (OrderedDict[str, int], OrderedDict(b=1, a=2)),
    "dict order": (dict[int, str], {2: "b", 1: "a"}),
    "bytes": (bytes, b"\xff\x00"),
    "path": (Path, Path("a/b")),
    "message": (Message, Message.user("hi", metadata={"at": MEETING})),
    "registered": (Any, [Known(at=MEETING)]),
    "standard classes": (Any, {"a": (MEETING, Decimal("1.0"), {UUID(int=1)}, b"x", timedelta(1))}),
    "json like our own": (Any, {"$": "date", "a": [{"$:set": "0"}, {"$:time": "x"}]}),
}


class Excluded(BaseModel):
    token: str = Field("", exclude=True)


class Private(BaseModel):
    _token: str = PrivateAttr("")

    def holding(self, token):
        self._token = token
        return self


class Login(Patch):
    password: SecretStr

    @field_serializer("password")
    def reveal(self, password):
        return password.get_secret_value()


REFUSED = {
    "excluded field": (Excluded, Excluded(token=SECRET), "excluded fields"),
    "private attribute": (Private, Private().holding(SECRET), "private"),
    "secret for text": (str, SecretStr(SECRET), "secrets are never stored"),
    "secret in json": (Any, {"a": [SecretStr(SECRET)]}, r"\['a'\]\[0\] is a SecretStr"),
    "secret that a model reveals": (Patch, Login(password=SECRET), r"\.password is a SecretStr"),
    "unregistered": (Any, Patch(), "register_type"),
    "nested unregistered": (dict[str, Any], {"a": Color.RED}, "register_type"),
    "look-alike": (Payment, Refund(cents=1), "Refund"),
    "no data": (Any, object(), "object"),
}
