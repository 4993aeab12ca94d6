import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from typing import Any

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from adk import Runner
from graphflow import Context
from graphflow.values.codec import codec_for
from graphflow.values.delta import diff, patch
from graphflow.values.display import untagged
from graphflow.values.parts import named_parts
from tests.values.kinds import BERLIN, DELAYED, Patch, Payment, Taxed, exactly
from tests.values.test_stored_values import Animal, Box, Color, Dog

KEYS = st.sampled_from(["$", "value", "parts", "pairs", "$:set", "$:time", "a", ""])
SCALARS = (
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, -0.0, 0.0, "", "a", "ab", "\ud800"])
)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6
)

NUMBERS = count()
NAMES = st.sampled_from([None, "a"])
ZONES = st.sampled_from(
    [None, UTC, BERLIN, timezone(timedelta(minutes=-90)), timezone(timedelta(0), "GMT")]
)


def patch_of(fields):
    return Patch(**fields)


def models_of(declared, values):
    """A model with one field of a type, and one that may be left unset."""
    model = create_model(f"Holder{next(NUMBERS)}", held=declared, note=(str, ""))
    fields = st.fixed_dictionaries({"held": values}, optional={"note": st.just("")})
    return model, fields.map(lambda given: model.model_construct(**given))


LEAVES = [
    (int, st.integers()),
    (float, st.floats()),
    (str, st.sampled_from(["red", "1", "2030-01-02", "$"])),
    (bytes, st.binary(max_size=2)),
    (date, st.just(date(2030, 1, 2))),
    (Color, st.just(Color.RED)),
    (Animal, st.sampled_from([Animal("a"), Dog("b")])),
    (Any, JSON),
    (Decimal, st.sampled_from(["1.0", "1.00", "-0", "1E+2"]).map(Decimal)),
    (datetime, st.datetimes(timezones=ZONES)),
    (time, st.times(timezones=ZONES)),
    (Patch, st.fixed_dictionaries({}, optional={"name": NAMES, "email": NAMES}).map(patch_of)),
    (Payment, st.sampled_from([Payment(cents=1), DELAYED])),
    (Taxed, st.just(Taxed(gross=1))),
]
COMBINE = [
    lambda a, _: (list[a[0]], st.lists(a[1], max_size=2)),
    lambda a, _: (Box[a[0]], st.builds(Box, a[1])),
    lambda a, _: (dict[str, a[0]], st.dictionaries(KEYS, a[1], max_size=2)),
    lambda a, _: (dict[int, a[0]], st.dictionaries(st.integers(0, 2), a[1], max_size=2)),
    lambda a, _: models_of(*a),
    lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])),
    lambda a, b: (a[0] | b[0], a[1] | b[1]),
]
TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(lambda f, a, b: f(a, b), st.sampled_from(COMBINE), inner, inner),
    max_leaves=5,
)


TYPED = TYPES.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1]))


def as_stored(data):
    return json.loads(json.dumps(data))


@settings(max_examples=300)
@given(TYPED)
def test_a_value_of_its_declared_type_comes_back(typed):
    declared, value = typed
    codec = codec_for(declared)
    assert exactly(codec.load(as_stored(codec.dump(value)))) == exactly(value)


@given(TYPED)
async def test_an_answer_and_an_event_of_their_declared_type_arrive(typed):
    declared, value = typed
    got = []

    async def job(ctx: Context) -> None:
        got.append(await ctx.interrupt("which?", declared))
        got.append(await ctx.wait_for_event("it", declared))

    runner = Runner(job)
    (interrupt,) = (await runner.run(checkpoint_id="a")).interrupts
    await runner.resume("a", {interrupt.id: value})
    await runner.send_event("a", "it", value)
    await runner.resume("a")
    assert exactly(got) == exactly([value] * 3)  # The answer is replayed once.


@given(TYPED)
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


@st.composite
def rearranged(draw):
    """A value, and one that is made of its slices and of new parts."""
    items = st.tuples(st.sampled_from("abc"), SCALARS).map(lambda pair: [pair[0] * 60, pair[1]])
    old, new = draw(st.lists(items, max_size=8)), []
    for piece in draw(st.lists(st.slices(len(old)) | items, max_size=4)):
        new += old[piece] if isinstance(piece, slice) else [piece]
    kind = draw(st.sampled_from([list, dict, repr]))
    return kind(old), kind(new)


@given(rearranged())
def test_a_delta_of_pieces_leads_to_the_other_value(values):
    old, new = values
    delta = json.loads(json.dumps(diff(old, new)))
    assert repr(patch(old, delta) if delta else old) == repr(new)


def test_format_1s_delta_of_a_list_still_applies():
    assert patch(["a", "b", "c"], ["[", {"1": ["+", "!"]}, 2, ["d"]]) == ["a", "b!", "d"]
