import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphflow import Attachment, InvalidValueError, Message, ToolCall, Usage, concat_messages
from graphflow.messages.message import Citation, HostedResult
from graphflow.models import ToolCallFragment as Fragment


def chunk(text="", **fields):
    return Message("assistant", text, **fields)


def calls_of(*fragments, finish_reason=""):
    chunks = [chunk(tool_call_fragments=(fragment,)) for fragment in fragments]
    joined = concat_messages([*chunks, chunk(finish_reason=finish_reason)])
    assert joined.tool_call_fragments == ()
    return joined.tool_calls


def test_every_field_joins():
    image = Attachment("data:image/png;base64,AA==", media_type="image/png")
    joined = concat_messages(
        [
            chunk(reasoning="Let me ", usage=Usage(10, 1, 4), finish_reason="length"),
            chunk("Hel", reasoning="think", id="m1", name="bot", attachments=(image,)),
            chunk("lo", id="m2", finish_reason="stop", is_error=True),
            chunk(usage=Usage(0, 7, 0, 2)),
        ]
    )
    assert joined.id == "m1"
    assert joined == chunk(
        "Hello",
        name="bot",
        attachments=(image,),
        reasoning="Let me think",
        finish_reason="stop",
        is_error=True,
        usage=Usage(10, 7, 4, 2),
    )


def test_mappings_merge_and_leave_the_chunks_alone():
    first = {"p": {"blocks": [1], "field": "a"}, "id": "x"}
    second = {"p": {"blocks": [2], "field": "b"}, "id": "x"}
    joined = concat_messages([chunk(metadata=data, provider_data=data) for data in (first, second)])
    expected = {"p": {"blocks": [1, 2], "field": "b"}, "id": "x"}
    assert joined.metadata == joined.provider_data == expected
    assert first == {"p": {"blocks": [1], "field": "a"}, "id": "x"}


@pytest.mark.parametrize(
    ("field", "other"),
    [
        ("role", Message("user")),
        ("name", Message("tool", name="b")),
        ("tool_call_id", Message("tool", tool_call_id="b")),
    ],
)
def test_chunks_of_different_messages_are_refused(field, other):
    with pytest.raises(InvalidValueError, match=f"same {field}"):
        concat_messages([Message("tool", name="a", tool_call_id="a"), other])


def test_no_chunks_make_an_empty_reply():
    joined = concat_messages([])
    assert joined == chunk()
    assert joined.id


def test_a_single_chunk_is_assembled():
    fragment = Fragment(id="a", name="f", arguments='{"x": 1}')
    joined = concat_messages([chunk(tool_call_fragments=(fragment,))])
    assert joined == chunk(tool_calls=(ToolCall("f", {"x": 1}, id="a"),))
    assert joined.id


@pytest.mark.parametrize("index", [0, 1, None])
def test_a_new_id_starts_a_new_call_whatever_the_index(index):
    assert calls_of(
        Fragment(index=index, id="a", name="f", arguments='{"x"'),
        Fragment(index=index, arguments=": 1}"),
        Fragment(index=index, id="b", name="f", arguments='{"x"'),
        Fragment(index=index, arguments=": 2}"),
    ) == (ToolCall("f", {"x": 1}, id="a"), ToolCall("f", {"x": 2}, id="b"))


def test_without_an_index_a_fragment_follows_its_id_then_the_open_call():
    assert calls_of(
        Fragment(index=0, id="a", name="f", arguments='{"x"'),
        Fragment(index=1, id="b", name="g", arguments='{"y"'),
        Fragment(arguments=": 2}"),
        Fragment(id="a", arguments=": 1}"),
    ) == (ToolCall("f", {"x": 1}, id="a"), ToolCall("g", {"y": 2}, id="b"))


@pytest.mark.parametrize("id", ["a", ""])
def test_an_id_and_name_repeated_on_each_fragment_make_one_call(id):
    pieces = ['{"x": ', '{"y": "}', '{"}', "}"]
    (call,) = calls_of(*[Fragment(index=0, id=id, name="f", arguments=text) for text in pieces])
    assert (call.name, call.arguments) == ("f", {"x": {"y": "}{"}})


def test_whole_calls_with_no_id_and_one_index_stay_apart():
    sent = [("f", {"x": 1}), ("f", {"x": 2}), ("g", {})]
    calls = calls_of(*[Fragment(index=0, name=n, arguments=json.dumps(a)) for n, a in sent])
    assert [(call.name, call.arguments) for call in calls] == sent


@pytest.mark.parametrize("id", ["", "same"])
def test_missing_and_duplicate_ids_become_distinct(id):
    first, second = calls_of(Fragment(index=0, id=id, name="f"), Fragment(index=1, id=id, name="f"))
    assert len({first.id, second.id, ""}) == 3
    assert not id or first.id == id


@pytest.mark.parametrize("text", ["", " ", "null", "{}"])
def test_empty_arguments_are_an_empty_object(text):
    assert calls_of(Fragment(id="a", name="f", arguments=text)) == (ToolCall("f", id="a"),)


@pytest.mark.parametrize(
    "text",
    [
        '{"x": "cu',
        "[1]",
        "0",
        '"{x}"',
        "{'x': 1}",
        '{"x": NaN}',
        '{"x": 1e999}',
        "{}{}",
        "\ud800",
        "[" * 100_000,
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_what_is_no_json_object_is_kept_and_not_repaired(text):
    assert calls_of(Fragment(id="a", name="f", arguments=text)) == (
        ToolCall("f", id="a", unparsed=text),
    )


def test_an_object_that_was_encoded_twice_is_read():
    fragment = Fragment(id="a", name="f", arguments=r'"{\"x\": 1}"')
    assert calls_of(fragment) == (ToolCall("f", {"x": 1}, id="a"),)


def test_a_call_cut_before_its_arguments_is_not_runnable():
    whole, cut = calls_of(
        Fragment(index=0, name="f"), Fragment(index=1, name="g"), finish_reason="length"
    )
    assert not whole.unparsed
    assert cut.unparsed


def test_a_long_stream():
    assert concat_messages([chunk("ab")] * 100_000).text == "ab" * 100_000


@given(st.lists(st.dictionaries(st.text(), st.integers() | st.text()), max_size=4), st.randoms())
def test_any_cutting_and_interleaving_gives_the_same_calls(arguments, random):
    queues = []
    for index, value in enumerate(arguments):
        text, size = json.dumps(value), random.randint(1, 9)
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        queues.append(
            [Fragment(index=index, id=f"c{index}", name="f")]
            + [Fragment(index=index, arguments=piece) for piece in pieces]
        )
    chunks = [chunk(metadata={"seen": [1]})]
    while queues := [queue for queue in queues if queue]:
        chunks.append(chunk(tool_call_fragments=(random.choice(queues).pop(0),)))

    joined = concat_messages(chunks)

    assert list(joined.tool_calls) == [
        ToolCall("f", value, id=f"c{index}") for index, value in enumerate(arguments)
    ]
    again = concat_messages([joined])
    assert (again, again.id) == (joined, joined.id)


@pytest.mark.parametrize(
    "field",
    [
        {"name": "ann"},
        {"attachments": (Attachment("https://example.com/a.png", media_type="image/png"),)},
        {"tool_calls": (ToolCall("find"),)},
        {"tool_call_id": "c1"},
        {"is_error": True},
        {"reasoning": "Hm."},
        {"hosted_calls": (ToolCall("web_search"),)},
        {"hosted_results": (HostedResult(text="found"),)},
        {"citations": (Citation(title="A page"),)},
        {"finish_reason": "stop"},
        {"usage": Usage(1)},
        {"metadata": {"a": 1}},
        {"provider_data": {"a": 1}},
    ],
    ids=lambda field: next(iter(field)),
)
def test_a_field_that_is_alone_in_its_chunk_is_kept(field):
    chunks = [Message("assistant", "a"), Message("assistant", **field), Message("assistant", "b")]
    assert concat_messages(chunks) == Message("assistant", "ab", **field)
