import io
import types
from typing import Literal

import pytest
from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from graphflow.typecheck import Unresolved, misfit
from tests.typecheck import zoo
from tests.typecheck.zoo import parse


def shout(text: str) -> str: ...


@pytest.mark.parametrize(
    ("value", "tp"),
    [
        (1, "float"),
        (True, "int"),
        (None, "int | None"),
        (1, "UserId"),
        ("a@example.com", "pydantic.EmailStr"),
        (io.StringIO(), "IO[str]"),
        ("a", "Annotated[Literal['a', 'b'], 0]"),
        (zoo.Dog(), "Pet"),
        ("abc", "Sequence[str]"),
        (range(10**12), "Sequence[int]"),
        ({"a": [1, None, {"b": "c"}]}, "Json"),
        ((), "tuple[()]"),
        ((1, "a", "b"), "tuple[int, *tuple[str, ...]]"),
        ({"title": "a"}, "MaybeRated"),
        ({"a": 1}, "Iterable[str]"),
        (zoo.Ticket.model_construct(name=1), "Ticket"),
        (zoo.Person(1), "Person"),
        (zoo.Box(item=1), "Box[int]"),
        (zoo.Ghost(), "Named"),
        (types.SimpleNamespace(name="a", speak=lambda times: ""), "NamedSpeaker"),
        (1.5, "SupportsInt"),
        (shout, "Callable[[str], str]"),
        (len, "Callable[[str], int]"),
        (str, "Callable[[int], str]"),
        (zoo.Dog, "type[Animal]"),
    ],
)
def test_values_that_fit(value, tp):
    assert misfit(value, parse(tp)) is None


@pytest.mark.parametrize(
    ("value", "tp", "reason"),
    [
        ("1", "int", "it is a str, not an int"),
        (1.0, "int", "it is a float, not an int"),
        (None, "str", "it is None, not a str"),
        (1, "Never", "it is an int, not a Never"),
        (1, "str | None", "it is an int, not a str | None"),
        (True, "Literal[1]", "it is a bool, not a Literal[1]"),
        ("c", "Literal['a', 'b']", "it is a str, but not a Literal['a', 'b']"),
        ("red", "Color", "it is a str, not a Color"),
        (zoo.Rock(), "Pet", "it is a Rock, not an Animal"),
        ([1, "2"], "list[int] | None", "[1] is a str, not an int"),
        ([1], "Names", "it is a list, not a Names"),
        ((1,), "list[int]", "it is a tuple, not a list[int]"),
        ((1,), "tuple[int, int]", "it is a tuple of length 1, not a tuple[int, int]"),
        ((1,), "tuple[()]", "it is a tuple of length 1, not a tuple[()]"),
        ({"1"}, "set[int]", "it has an item that is a str, not an int"),
        ({("1",)}, "set[tuple[int]]", "it has an item whose [0] is a str, not an int"),
        ("ab", "Sequence[int]", "it is a str, not a Sequence[int]"),
        ({1: 1}, "dict[str, int]", "it has a key that is an int, not a str"),
        ({"a": [b""]}, "Json", "['a'][0] is a bytes, not a Json"),
        ({"price": "1"}, "Price", "['price'] is a str, not a float"),
        ({}, "Rated", "it lacks the keys 'title', 'stars', which Rated requires"),
        ([{}], "list[Titled]", "[0] lacks the key 'title', which Titled requires"),
        (
            {"Prise": 1},
            "Price",
            "it has the key 'Prise', which Price does not declare (did you mean 'price'?)",
        ),
        ({"price": 1, "tax": 1}, "Price", "it has the key 'tax', which Price does not declare"),
        ({"item": zoo.Cat()}, "DogHolder", "['item'] is a Cat, not a Dog"),
        ({"name": "a"}, "Ticket", "it is a dict, not a Ticket"),
        (zoo.Box[str](item=""), "Box[int]", "it is a Box[str], not a Box[int]"),
        (zoo.Rock(), "Named", "it is a Rock, which lacks Named's 'name'"),
        (zoo.Robot(), "Named", ".name is an int, not a str"),
        (zoo.Robot(), "Speaks", ".speak is not as Speaks declares it"),
        (1, "Callable[[], int]", "it is an int, not a Callable[[], int]"),
        (shout, "Callable[[int], str]", "it is not a Callable[[int], str]"),
        (zoo.Rock, "type[Animal]", "it is not a type[Animal]"),
    ],
)
def test_values_that_do_not(value, tp, reason):
    assert misfit(value, parse(tp)) == reason


def test_a_tagged_union_is_explained_by_the_alternative_with_the_tag():
    class Move(TypedDict):
        kind: Literal["move"]

    class Say(TypedDict):
        kind: Literal["say"]
        text: str

    assert "did you mean 'text'?" in misfit({"kind": "say", "txt": "a"}, Move | Say)


def test_an_unresolved_type_takes_anything():
    assert misfit(1, Unresolved("Missing")) is None


@pytest.mark.parametrize("tp", ["Iterator[str]", "Iterable[str]", "Generator[str, None, None]"])
def test_an_iterator_is_left_alone(tp):
    numbers = (n for n in range(3))
    assert misfit(numbers, parse(tp)) is None
    assert list(numbers) == [0, 1, 2]


def test_no_property_is_run():
    class Lazy:
        @property
        def name(self) -> str:
            raise AssertionError

    assert misfit(Lazy(), zoo.HasName) is None


@pytest.mark.parametrize("tp", ["int", "Literal['a']", "dict[str, int]", "Movie", "set[int]"])
def test_content_is_never_quoted(tp):
    secret = "sk-live-4242"
    for value in (secret, {secret: secret}, {secret}):
        assert secret not in misfit(value, parse(tp))


def test_values_that_hold_themselves_or_are_very_deep():
    loop = []
    loop.append(loop)
    assert misfit(loop, zoo.Json) is None
    shared = [1]
    for _ in range(60):
        shared = [shared, shared]
    assert misfit(shared, zoo.Json) is None
    deep = []
    for _ in range(5000):
        deep = [deep]
    assert misfit(deep, zoo.Json) == "it is nested too deeply to be checked"


def test_keys_that_the_source_declares_are_no_slip():
    value = [{"title": "a", "stars": 5}]
    assert "'stars'" in misfit(value, parse("Sequence[Movie]"))
    assert misfit(value, parse("Sequence[Movie]"), source=list[zoo.Rated] | None) is None


def test_a_typed_dict_may_allow_more_keys():
    class Scores(TypedDict, extra_items=int):
        title: str

    @with_config(ConfigDict(extra="allow"))
    class Open(TypedDict):
        title: str

    assert misfit({"title": "a", "plot": 1}, Scores) is None
    assert misfit({"title": "a", "plot": "b"}, Scores) == "['plot'] is a str, not an int"
    assert misfit({"title": "a", "plot": "b"}, Open) is None
