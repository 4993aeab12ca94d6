"""Laws that hold for all types, tried on random ones."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal

from hypothesis import given, settings
from hypothesis import strategies as st

from graphflow.typecheck import Fit, bind, describe, fits, misfit, substitute, union
from tests.typecheck import zoo

VALUES = {
    "None": None,
    "bool": True,
    "Literal[True, False]": False,
    "Literal[1]": 1,
    "AdminId": 4,
    "UserId": 3,
    "int": 2,
    "float": 0.5,
    "complex": 1j,
    "Literal['a']": "a",
    "Size": zoo.Size.SMALL,
    "str": "b",
    "Sequence[str]": ["a"],
    "Dog": zoo.Dog(),
    "Animal": zoo.Cat(),
    "Point": zoo.Point(1, 2),
    "tuple[int, ...]": (1, 2, 3),
    "Nest": [1, (2,)],
    "WideNest": [zoo.Rock(), [1]],
    "Rated": {"title": "a", "stars": 1},
    "Movie": {"title": "a"},
    "MovieView": {"title": "a"},
    "DraftView": {},
    "Mapping[str, object]": {"a": None},
    "Person": zoo.Person("a"),
    "NamedSpeaker": zoo.Person("b"),
    "Named": zoo.Ticket(name="a"),
    "HasName": zoo.Statue("a"),
    "IntBox": zoo.IntBox(item=1),
    "Box[int]": zoo.Box[int](item=1),
    "object": zoo.Rock(),
}
LEAVES = [(zoo.parse(text), value) for text, value in VALUES.items()]

# Each wraps a type, and a value of it, in one more layer.
LAYERS = [
    (lambda t: t, lambda v: v),
    (lambda t: Annotated[t, []], lambda v: v),
    (lambda t: union([t, None]), lambda v: v),
    (lambda t: union([t, None, Literal["z"]]), lambda v: "z"),
    (lambda t: list[t], lambda v: [v]),
    (lambda t: tuple[t, t], lambda v: (v, v)),
    (lambda t: tuple[t, ...], lambda v: (v, v, v)),
    (lambda t: Sequence[t], lambda v: [v, v]),
    (lambda t: Iterable[t], lambda v: (v,)),
    (lambda t: dict[str, t], lambda v: {"key": v}),
    (lambda t: zoo.Holder[t], lambda v: {"item": v}),
    (lambda t: Mapping[str, t], lambda v: {"key": v}),
]
layer_lists = st.lists(st.sampled_from(LAYERS), max_size=3)


def build(leaf, layers):
    tp, value = leaf
    for wrap_type, wrap_value in layers:
        tp, value = wrap_type(tp), wrap_value(value)
    return tp, value


@st.composite
def families(draw):
    """Types with a value each, alike enough that many of them fit one another."""
    start = draw(st.integers(0, len(LEAVES) - 1))
    leaves = [*LEAVES[start : start + 3], draw(st.sampled_from(LEAVES))]
    inner = draw(st.lists(st.sampled_from(LAYERS), max_size=2))
    at = draw(st.integers(0, len(LAYERS) - 1))
    return [build(leaf, [*inner, outer]) for leaf in leaves for outer in LAYERS[at : at + 3]]


@given(st.sampled_from(LEAVES), layer_lists)
def test_a_type_fits_itself_and_takes_its_own_values(leaf, layers):
    tp, value = build(leaf, layers)
    # With a wrapper at the core the two are not equal, so no shortcut answers.
    twin, _ = build((Annotated[leaf[0], "twin"], None), layers)
    assert fits(tp, twin) is fits(twin, tp) is Fit.YES
    assert misfit(value, tp) is None


@settings(max_examples=60)
@given(families())
def test_yes_is_transitive_and_its_values_pass(family):
    wider = [
        {n for n, (target, _) in enumerate(family) if fits(source, target) is Fit.YES}
        for source, _ in family
    ]
    for (source, value), targets in zip(family, wider, strict=True):
        for n in targets:
            assert wider[n] <= targets
            assert misfit(value, family[n][0], source=source) is None


@given(st.sampled_from(LEAVES), layer_lists)
def test_a_description_reads_back_as_the_type(leaf, layers):
    tp, _ = build(leaf, layers)
    again = zoo.parse(describe(tp))
    assert fits(tp, again) is fits(again, tp) is Fit.YES


@given(st.sampled_from(LEAVES), layer_lists)
def test_a_source_fits_the_target_that_it_binds(leaf, layers):
    source, _ = build(leaf, layers)
    target, _ = build((zoo.T, None), layers)
    assert fits(source, target) is Fit.YES
    assert fits(source, substitute(target, bind(source, target))) is Fit.YES
