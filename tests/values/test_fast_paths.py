"""Each shortcut in graphflow/values gives what the general way does."""

import dataclasses
import inspect
import json
from datetime import datetime
from typing import Annotated, Any, Literal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    TypeAdapter,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from graphflow import Attachment, Citation, Message, ToolCall, UnstorableValueError, Usage
from graphflow.messages.history import Splice
from graphflow.values.codec import codec_for
from graphflow.values.columns import MANY
from graphflow.values.copying import copy_data
from graphflow.values.delta import identical
from graphflow.values.fast import is_native, quick_init
from graphflow.values.parts import same
from tests.values.kinds import BERLIN
from tests.values.test_invariants import JSON, KEYS

DICTS = st.dictionaries(KEYS, JSON, max_size=2)
MESSAGES = st.builds(
    Message,
    st.sampled_from(["user", "tool"]),
    st.sampled_from(["", "é", "\ud800"]),
    is_error=st.booleans(),
    usage=st.none() | st.builds(Usage, st.integers(0, 2**70)),
    metadata=DICTS,
    attachments=st.sampled_from([(), (Attachment("data:,", media_type="text/plain"),)]),
    citations=st.sampled_from([(), (Citation(), Citation(url="u", end=2))]),
    tool_calls=st.lists(st.builds(ToolCall, KEYS, DICTS, id=KEYS), max_size=2).map(tuple),
)


SPANS = st.tuples(st.integers(), st.integers())


def without_zeros(data):
    """As text. Only a direct writer leaves out the counters of a usage that are 0."""
    for message in data if isinstance(data, list) else [data]:
        if isinstance(message, dict) and "role" in message and "usage" in message:
            message["usage"] = {name: count for name, count in message["usage"].items() if count}
    return repr(data)


@given(
    st.tuples(st.just(Message), MESSAGES)
    | st.tuples(st.just(list[Any]), st.lists(JSON))
    | st.tuples(st.just(Splice), st.lists(MESSAGES | SPANS, max_size=3))
)
def test_a_direct_writer_stores_what_pydantic_does(typed):
    declared, value = typed
    quick, general = codec_for(declared), codec_for(Annotated[declared, "has no writer"])
    assert without_zeros(quick.dump(value)) == without_zeros(general.dump(value))
    assert repr(quick.load(quick.dump(value))) == repr(value)


@dataclasses.dataclass
class Line:
    amount: float
    unit: Literal["kg", "m"]


class Invoice(BaseModel):
    note: str | None
    lines: list[Line]
    counts: dict[str, int]
    extra: Any


NUMBERS = st.sampled_from([0, 1, 1.0, -0.0, 2.5, True, "1", 2**70])
LINES = st.fixed_dictionaries({"amount": NUMBERS, "unit": st.sampled_from(["kg", "m", "m", "?"])})
INVOICES = st.fixed_dictionaries(
    {
        "note": st.sampled_from([None, "", "é", 1]),
        "lines": st.lists(LINES, max_size=2),
        "counts": st.dictionaries(KEYS, NUMBERS, max_size=2),
        "extra": JSON.filter(lambda data: "\\ud800" not in json.dumps(data)),
    }
)


def outcome(load, data):
    try:
        return repr(load(data))
    except ValueError:
        return "refused"


@given(INVOICES)
def test_a_native_type_loads_as_it_would_from_json_text(data):
    assert is_native(Invoice)
    assume('"$:' not in json.dumps(data))  # Such a key is a note. A user's is stored in parts.
    from_text = outcome(TypeAdapter(Invoice).validate_json, json.dumps(data))
    assert outcome(codec_for(Invoice).load, data) == from_text


class Note(BaseModel):
    amount: float
    text: str | None = Field(None, alias="Text")
    tags: list[str] = []


class SubNote(Note):
    pass


class Totals(TypedDict):
    count: int
    extra: Any


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    notes: list[Note]
    said: list[Message]
    totals: dict[str, Totals]
    when: datetime | str | float


NOTES = st.builds(
    lambda cls, fields: cls.model_construct(**fields),
    st.sampled_from([Note, Note, Note, SubNote]),
    st.fixed_dictionaries(
        {"amount": st.sampled_from([2.5, 2.5, -0.0, 1])},
        optional={"text": st.none() | KEYS, "tags": st.lists(KEYS, max_size=1)},
    ),
)
TOTALS = st.sampled_from([{"count": 1, "extra": [1.0]}, {"extra": None, "count": 1}])
STATES = st.builds(
    State,
    st.lists(NOTES, max_size=2),
    st.sampled_from([[], [Message.user("hi", metadata={"a": 1})]]),
    st.dictionaries(KEYS, TOTALS, max_size=1),
    st.sampled_from([datetime(2030, 1, 2, tzinfo=BERLIN), datetime(2030, 1, 2), "2030-01-02", 1.5]),
)


@given(STATES)
def test_a_record_is_stored_and_loaded_as_pydantic_would(state):
    quick, general = codec_for(State), codec_for(Annotated[State, "has no form"])
    data = quick.dump(state)
    assert repr(data) == repr(general.dump(state))
    assert same(quick.load(data), state)
    assert same(general.load(data), state)


@dataclasses.dataclass
class Row:
    number: int
    note: Note


def each_way(read, items):
    """What `read` makes of a long list, and of its items one at a time."""

    def attempt(lists):
        try:
            return [value for part in lists for value in read(part)]
        except ValueError:
            return None

    return attempt([items]), attempt([item] for item in items)


@given(st.lists(NOTES, min_size=1, max_size=2), st.integers(0, MANY), st.data())
def test_a_long_list_of_records_loads_as_its_items_do(notes, at, data):
    codec = codec_for(list[Row])
    usual = Row(1, Note(amount=0.5, tags=["a"]))
    stored = codec.dump([usual] * MANY + [Row(2, Note(amount=1.5))])
    note = stored[at]["note"]
    odd = [None, {}, {**note, "more": 1}, {**note, "amount": "x"}, dict(reversed(note.items()))]
    odd += [data for data in map(codec_for(Note).dump, notes) if "$" not in data]
    stored[at] = {
        "number": data.draw(st.sampled_from([3, 3, True, "x", 2**70])),
        "note": data.draw(st.sampled_from([note, *odd])),
    }
    before = repr(stored)
    together, apart = each_way(codec.load, stored)
    assert same(together, apart)
    for row in together or ():
        row.note.tags.append("b")
        row.note.text = "set"
    assert repr(stored) == before
    assert all(row.note.tags.count("b") == 1 for row in together or ())


@pytest.mark.parametrize("odd", [{"role": "user"}, {"text": "a"}, {"role": "user", "more": 1}, 5])
@pytest.mark.parametrize("replies", [1, MANY])
def test_a_long_list_of_messages_loads_as_its_items_do(odd, replies):
    codec = codec_for(list[Message])
    calls = [ToolCall("look", {"at": [1]})]
    reply = Message.assistant(tool_calls=calls, usage=Usage(3), metadata={"a": {}})
    stored = [*codec.dump([Message.user("hi")] * MANY + [reply] * replies), odd]
    together, apart = each_way(codec.load, stored)
    assert same(together, apart)
    assert together is None or together[0].metadata is not together[1].metadata


@dataclasses.dataclass
class Held:
    part: Any


class HeldByModel(BaseModel):
    part: Any
    unset: int = 0


@pytest.mark.parametrize("cls", [dict, Held, HeldByModel])
@pytest.mark.parametrize("oddity", [None, "twice", "met before", "service", "itself", "attribute"])
def test_a_long_list_of_records_is_copied_as_a_tuple_of_them_is(cls, oddity):
    def shape(value):
        """Which parts are one object, and which are still the original's."""
        parts = [part for item in (*value[0], *value[1]) for part in (item, fields(item)["part"])]
        ids = list(map(id, parts))
        return [(ids.index(id(part)), id(part) in originals) for part in parts]

    def fields(item):
        return item if cls is dict else vars(item)

    shared = []
    items = [cls(part=shared if number % 2 else [number]) for number in range(MANY)]
    others = (items[3],) if oddity == "met before" else ()
    if oddity == "twice":
        items.append(items[0])
    elif oddity == "attribute":
        fields(items[1])["more"] = []
    elif oddity in ("service", "itself"):
        fields(items[1])["part"] = object() if oddity == "service" else items[1]
    originals = {id(part) for item in items for part in (item, fields(item)["part"])}
    quick, general = copy_data((items, others)), copy_data((tuple(items), others))
    assert shape(quick) == shape(general)
    assert oddity == "itself" or same(quick[0], items)
    if cls is HeldByModel:
        quick[0][0].unset = 1
        assert items[0].model_fields_set == quick[0][2].model_fields_set == {"part"}


@dataclasses.dataclass(frozen=True)
class Frozen:
    part: Any


class FrozenModel(BaseModel, frozen=True):
    part: Any


@pytest.mark.parametrize("cls", [Frozen, FrozenModel])
def test_frozen_records_are_copied_only_if_they_hold_what_can_change(cls):
    items = [cls(part=number) for number in range(MANY)]
    copied = copy_data(items)
    assert copied is not items
    assert copied[0] is items[0]
    items.append(cls(part=[]))
    copy_data(items)[-1].part.append(1)
    assert items[-1].part == []


@given(JSON, JSON, st.sampled_from([1, 1.0, True]), st.booleans())
def test_long_lists_are_identical_if_their_json_is(shared, copied, number, reorder):
    old = [{"a": shared, "b": [{"c": 1, "d": copied}]} for _ in range(MANY)]
    new = [{"a": shared, "b": copy_data(row["b"])} for row in old]
    new[-1]["b"] = [{"d": copied, "c": number} if reorder else {"c": number, "d": copied}]
    assert identical(old, new) == (json.dumps(old) == json.dumps(new))


class Sorted(BaseModel):
    items: list[str]

    @model_validator(mode="after")
    def sort(self):
        self.items = sorted(self.items)
        return self


class Stripped(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    items: list[str]


@dataclasses.dataclass
class Deduplicated:
    items: list[str]

    def __post_init__(self):
        self.items = list(dict.fromkeys(self.items))


def holder(declared):
    return create_model("Holder", items=declared)


@pytest.mark.parametrize(
    ("cls", "stored", "loaded"),
    [
        (Sorted, ["b", "a"], ["a", "b"]),
        (Stripped, [" a"], ["a"]),
        (Deduplicated, ["a", "a"], ["a"]),
        (holder(Annotated[list[str], AfterValidator(sorted)]), ["b", "a"], ["a", "b"]),
    ],
)
def test_a_class_with_code_or_settings_of_its_own_is_loaded_through_them(cls, stored, loaded):
    assert codec_for(list[cls]).load([{"items": stored}])[0].items == loaded


def test_a_fields_constraint_serializer_and_exclusion_still_count():
    with pytest.raises(ValueError, match="at most 1"):
        codec_for(holder((list[str], Field(max_length=1)))).load({"items": ["a", "b"]})
    as_text = holder(Json[list[str]])
    assert codec_for(as_text).dump(as_text(items='["a"]')) == {"items": '["a"]'}
    as_tuple = holder(Annotated[list[int], PlainSerializer(lambda items: list(map(str, items)))])
    assert codec_for(as_tuple).dump(as_tuple(items=[1])) == {"items": ["1"]}
    secret = holder((list[str], Field(exclude=True)))
    with pytest.raises(UnstorableValueError):
        codec_for(secret).dump(secret(items=["a"]))


def new_class():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Sample:
        first: Any
        second: Any = 2
        _: dataclasses.KW_ONLY
        items: Any = dataclasses.field(default_factory=list)

    return Sample


Slow, Quick = new_class(), quick_init(new_class())


@given(
    st.lists(JSON, max_size=3),
    st.dictionaries(st.sampled_from(["first", "second", "items", "other"]), JSON, max_size=2),
)
def test_a_quick_constructor_builds_what_the_dataclass_one_does(args, kwargs):
    try:
        expected = Slow(*args, **kwargs)
    except TypeError:
        with pytest.raises(TypeError):
            Quick(*args, **kwargs)
    else:
        assert repr(Quick(*args, **kwargs)) == repr(expected)


def test_a_quick_constructor_keeps_its_signature_and_shares_no_default():
    assert inspect.signature(Quick) == inspect.signature(Slow)
    assert Quick(1).items is not Quick(1).items
