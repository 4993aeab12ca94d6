import json
import pickle
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from graphflow import DefinitionError, InvalidValueError, Message, ToolCall
from graphflow.components import MessageParser, ParseError


class Verdict(BaseModel):
    score: int
    note: str = ""


@dataclass
class Point:
    x: float


class Mood(Enum):
    GLAD = "glad"


@pytest.mark.parametrize(
    "text",
    [
        '{"score": 3}',
        '```json\n{"score": 3}\n```',
        'Sure :-[\r\n```JSON\r\n{"score": 3}\r\n```\r\nAnything else?',
        '```\n{"score": 3}',
        '```json {"score": 3} ```',
        'As [1] and {this} say, it\'s {"score": 3}. So: {"score":3}',
        '<think>Maybe {"score": 1}?</think>\n{"score": 3}',
    ],
)
def test_the_value_is_found_however_the_model_wraps_it(text):
    assert MessageParser(Verdict).parse(Message.assistant(text)) == Verdict(score=3)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str, ' "as it is" ', ' "as it is" '),
        (int, " 42\n", 42),
        (bool, "True", True),
        (Literal["yes", "no"], "yes\n", "yes"),
        (Literal["1", "2"], "1", "1"),
        (Mood, '"glad"', Mood.GLAD),
        (list[Point], 'Here: [{"x": 1}]', [Point(1.0)]),
        (Verdict | None, "null", None),
    ],
)
def test_any_type(kind, text, value):
    assert MessageParser(kind).parse(text) == value


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('See [1]: {"score": "high"}', "score: Input should be a valid integer"),
        ('{"score": 1} or {"score": 2}', "several"),
        ('{"best": {"score": 1}, "score": ', "Invalid JSON"),
        ('{"score": oops, "earlier": {"score": 1}}', "Invalid JSON"),
        ("I cannot say.", "Input should be an object"),
        ("", "Input should be an object"),
        ("[" * 50_000, "Invalid JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_reply_is_refused_and_kept(text, reason):
    with pytest.raises(ParseError, match=reason) as caught:
        MessageParser(Verdict).parse(text)
    assert pickle.loads(pickle.dumps(caught.value)).reply.text == text


def test_a_reply_that_was_cut_off_is_refused():
    with pytest.raises(ParseError, match="max_tokens"):
        MessageParser(int).parse(Message.assistant("12", finish_reason="length"))


def test_from_a_tool_call():
    parser, call = MessageParser(Verdict, tool="judge"), ToolCall("judge", {"score": 2})
    assert parser.parse(Message.assistant("9", tool_calls=[ToolCall("x"), call])).score == 2
    for calls in ([], [call, call], [ToolCall("judge", unparsed='{"score": ')]):
        with pytest.raises(ParseError):
            parser.parse(Message.assistant(tool_calls=calls))


def test_the_instructions_hold_the_schema():
    schema = MessageParser(Verdict).instructions.splitlines()[-1]
    assert json.loads(schema) == Verdict.model_json_schema()


def test_misuse():
    with pytest.raises(DefinitionError, match="cannot be read from JSON"):
        MessageParser(json.JSONDecoder)
    with pytest.raises(InvalidValueError, match="not a dict"):
        MessageParser(Verdict).parse({"score": 1})


@given(st.text('{}[]"\\`\n a'), st.sampled_from(["{}", "So: {} Done.", "```json\n{}\n```"]))
def test_text_within_the_value_never_misleads(note, wrapping):
    verdict = Verdict(score=1, note=note)
    assert MessageParser(Verdict).parse(wrapping.format(verdict.model_dump_json())) == verdict
