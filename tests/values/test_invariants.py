import json
from datetime import date
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st

from graphflow.values.codec import codec_for
from graphflow.values.delta import diff, patch
from graphflow.values.display import untagged
from graphflow.values.parts import named_parts
from tests.values.test_stored_values import Animal, Box, Color, Dog

KEYS = st.sampled_from(["$", "value", "parts", "pairs", "a", ""])
SCALARS = (
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, -0.0, 0.0, "", "a", "ab", "\ud800"])
)
JSON = st.recursive(
    SCALARS, lambda each: st.lists(each, max_size=3) | st.dictionaries(KEYS, each), max_leaves=6
)

LEAVES = [
    (int, st.integers()),
    (float, st.floats()),
    (str, st.sampled_from(["red", "1", "2030-01-02", "$"])),
    (bytes, st.binary(max_size=2)),
    (date, st.just(date(2030, 1, 2))),
    (Color, st.just(Color.RED)),
    (Animal, st.sampled_from([Animal("a"), Dog("b")])),
    (Any, JSON),
]
COMBINE = [
    lambda a, _: (list[a[0]], st.lists(a[1], max_size=2)),
    lambda a, _: (Box[a[0]], st.builds(Box, a[1])),
    lambda a, _: (dict[str, a[0]], st.dictionaries(KEYS, a[1], max_size=2)),
    lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])),
    lambda a, b: (a[0] | b[0], a[1] | b[1]),
]
TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda each: st.builds(lambda f, a, b: f(a, b), st.sampled_from(COMBINE), each, each),
    max_leaves=5,
)


@given(TYPES.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1])))
def test_a_value_of_its_declared_type_comes_back(typed):
    declared, value = typed
    codec = codec_for(declared)
    assert repr(codec.load(json.loads(json.dumps(codec.dump(value))))) == repr(value)


@given(TYPES.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1])))
def test_a_loaded_value_shares_no_container_with_its_data(typed):
    codec = codec_for(typed[0])
    data = codec.dump(typed[1])
    before = repr(data)
    empty(codec.load(data))
    assert repr(data) == before


def empty(value):
    for part in list(value if isinstance(value, list | tuple) else named_parts(value).values()):
        empty(part)
    if isinstance(value, list | dict):
        value.clear()


@settings(max_examples=50)
@given(JSON)
def test_json_without_its_tags_is_as_it_was(value):
    assert repr(untagged(codec_for(Any).dump(value))) == repr(value)


@given(JSON, JSON)
def test_a_delta_leads_from_one_value_to_the_other_and_harms_neither(old, new):
    before = repr(old)
    delta = json.loads(json.dumps(diff(old, new)))
    assert repr(patch(old, delta) if delta else old) == repr(new)
    assert repr(old) == before
