"""Each shortcut in graphflow/values/fast.py gives what the general way does."""

import dataclasses
import inspect
import json
from typing import Annotated, Any, Literal

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import BaseModel, TypeAdapter

from graphflow import Message, ToolCall, Usage
from graphflow.messages.history import Splice
from graphflow.values.codec import codec_for
from graphflow.values.fast import is_native, quick_init
from tests.values.test_invariants import JSON, KEYS

DICTS = st.dictionaries(KEYS, JSON, max_size=2)
MESSAGES = st.builds(
    Message,
    st.sampled_from(["user", "tool"]),
    st.sampled_from(["", "é", "\ud800"]),
    is_error=st.booleans(),
    usage=st.none() | st.builds(Usage, st.integers(0, 2**70)),
    metadata=DICTS,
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
