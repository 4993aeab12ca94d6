"""The types that the tests are about. Both Python and mypy read this file."""

import collections
import datetime
import enum
import io
import queue
import re
import typing
from collections import abc
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, NewType, NotRequired, Protocol, Required, Self, TypeVar

import pydantic
import typing_extensions
from pydantic import BaseModel
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

NAMES = {
    **{name: getattr(typing, name) for name in typing.__all__},
    **{name: getattr(abc, name) for name in abc.__all__ if name not in ("Set", "ByteString")},
    "collections": collections,
    "datetime": datetime,
    "io": io,
    "pydantic": pydantic,
    "queue": queue,
    "re": re,
    "typing": typing,
    "typing_extensions": typing_extensions,
}


class Animal: ...


class Dog(Animal): ...


class Cat(Animal): ...


class Rock: ...


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Size(enum.StrEnum):
    SMALL = "s"
    LARGE = "l"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


T = TypeVar("T")
U = TypeVar("U")
Out = TypeVar("Out", covariant=True)
In = TypeVar("In", contravariant=True)
Pet = TypeVar("Pet", bound=Animal)
Chars = TypeVar("Chars", str, bytes)

UserId = NewType("UserId", int)
AdminId = NewType("AdminId", UserId)
OrderId = NewType("OrderId", int)

Json = TypeAliasType("Json", "int | str | list[Json] | dict[str, Json] | None")
Nest = TypeAliasType("Nest", "int | abc.Sequence[Nest]")
WideNest = TypeAliasType("WideNest", "int | Rock | abc.Sequence[WideNest]")
Twice = TypeAliasType("Twice", tuple[T, T], type_params=(T,))


class Cell(Generic[T]):
    item: T


class Source(Generic[Out]): ...


class Sink(Generic[In]): ...


class Both(Generic[T, U]): ...


class Flipped(Both[U, T], Generic[T, U]): ...


class DogSource(Source[Dog]): ...


class Puppies(DogSource): ...


class Names(list[str]): ...


class Stack(list[T]): ...


class Tree(list["Tree"]): ...


class Ticket(BaseModel):
    name: str


class Urgent(Ticket): ...


class Box(BaseModel, Generic[T]):
    item: T


class IntBox(Box[int]): ...


class ListBox(Box[list[T]], Generic[T]): ...


class View(BaseModel, Generic[Out], frozen=True):
    item: Out


class Point(NamedTuple):
    x: int
    y: int


class Tagged(NamedTuple, Generic[T]):
    tag: str
    value: T


class Movie(TypedDict):
    title: str


class Film(typing.TypedDict):
    title: str


class Rated(Movie):
    stars: int


class MaybeRated(Movie):
    stars: NotRequired[int]


class Draft(TypedDict, total=False):
    title: str


class Titled(TypedDict, total=False):
    title: "Required[str]"


class DraftView(TypedDict, total=False):
    title: ReadOnly[str]


class MovieView(TypedDict):
    title: ReadOnly[str]


class Numbered(TypedDict):
    title: int


class Loose(TypedDict):
    title: Any


class Price(TypedDict):
    price: float


class Holder(TypedDict, Generic[T]):
    item: T


class DogHolder(Holder[Dog]): ...


class AnimalView(TypedDict):
    item: ReadOnly[Animal]


class Node(TypedDict):
    children: "list[Node]"


class Branch(TypedDict):
    children: "list[Branch]"


class Named(Protocol):
    name: str


class HasName(Protocol):
    @property
    def name(self) -> object: ...


class Speaks(Protocol):
    def speak(self, times: int) -> str: ...


class SpeaksAsync(Protocol):
    async def speak(self, times: int) -> str: ...


class NamedSpeaker(Named, Speaks, Protocol): ...


class Gives(Protocol[Out]):
    def get(self) -> Out: ...


class Linked(Protocol):
    def next(self) -> "Linked | None": ...


class Copies(Protocol):
    def copy(self) -> Self: ...


class Formats(Protocol):
    def __call__(self, value: int, *, width: int = 0) -> str: ...


@dataclass
class Person:
    name: str

    def speak(self, times: float, loud: bool = False) -> str:
        return "hi"

    def next(self) -> "Person | None":
        return None

    def copy(self) -> "Person":
        return self


@dataclass(frozen=True)
class Statue:
    name: str


class Robot:
    name: int = 0

    def speak(self, times: str) -> str:
        return "beep"

    def next(self) -> int:
        return 0

    def copy(self) -> Rock:
        return Rock()

    def get(self) -> Dog:
        return Dog()


class Ghost:
    def __init__(self) -> None:
        self.name = "boo"

    async def speak(self, times: int) -> str:
        return "boo"


class Mime:
    def speak(self) -> str:
        return ""


class Parrot:
    def speak(self, times):
        return "hello"


class Getter(Generic[T]):
    def get(self) -> T:
        raise NotImplementedError


class Formatter:
    def __call__(self, value: int, width: int = 0) -> str:
        return ""


class Countdown:
    def __iter__(self) -> abc.Iterator[int]:
        yield 1


class Ticker:
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return "tick"


def parse(text: str) -> Any:
    """The type that this text means here."""
    return eval(text, NAMES | globals())
