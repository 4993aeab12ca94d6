"""From a model's reply to a typed value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from typing_extensions import TypeForm

from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.message import Message
from graphflow.runtime.step import Step
from graphflow.runtime.work import Commit, Component, Work
from graphflow.typecheck import describe, fields_of
from graphflow.values.schema import explain

T = TypeVar("T")

ANSWER_IN_JSON = Phrase(
    "Answer with one JSON value that fits this JSON Schema, and nothing else:\n{schema}",
    "请只回答一个符合以下 JSON Schema 的 JSON 值，不要包含其他内容：\n{schema}",
)
_FENCED = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)(?:^[ \t]*```|\Z)", re.M | re.S)
_OPENING = re.compile(r"[\[{]")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.S)


class ParseError(InvalidValueError):
    """A reply does not hold a value of the wanted type. `reply` is the whole of it."""

    def __init__(self, message: str, reply: Message) -> None:
        super().__init__(message, reply)
        self.reply = reply

    def __str__(self) -> str:
        return str(self.args[0])


class MessageParser(Component[Message | str, T], Generic[T]):
    """Reads a value of any type that pydantic validates out of a reply."""

    def __init__(self, output_type: TypeForm[T], /, *, tool: str | None = None) -> None:
        """With `tool`, it reads the arguments of the reply's call of that tool, not the text."""
        self._type: Any = output_type
        self._tool = tool
        if not isinstance(output_type, type) and fields_of(type(output_type)) is not None:
            name = type(output_type).__name__
            raise DefinitionError(f"A MessageParser takes the class {name}, not an instance of it.")
        try:
            self._adapter: TypeAdapter[T] = TypeAdapter(self._type)
        except PydanticUserError as error:
            raise DefinitionError(
                f"A {describe(output_type)} cannot be read from JSON: "
                f"{error.message.partition('. ')[0]}."
            ) from None

    @property
    def instructions(self) -> str:
        """A text for the prompt, which asks for a reply that this parser can read."""
        return ANSWER_IN_JSON(schema=self._schema)

    def parse(self, reply: Message | str, /) -> T:
        """The value in a reply. Raises ParseError."""
        if isinstance(reply, str):
            reply = Message.assistant(reply)
        if not isinstance(reply, Message):
            raise InvalidValueError(
                f"A MessageParser takes a Message or text, not a {type(reply).__name__}."
            )
        try:
            return self._from_text(reply) if self._tool is None else self._from_call(reply)
        except ValueError as error:
            reason = explain(error)
        raise ParseError(f"Cannot read {describe(self._type)} from the reply: {reason}.", reply)

    def __work__(self) -> Work[Message | str, T]:
        return _Parsing(self)

    @cached_property
    def _schema(self) -> str:
        return to_json(self._adapter.json_schema()).decode()

    def _from_call(self, reply: Message) -> T:
        calls = [call for call in reply.tool_calls if call.name == self._tool]
        if len(calls) != 1:
            raise ValueError(f"it calls {self._tool!r} {len(calls)} times, not once")
        return self._adapter.validate_json(calls[0].unparsed or to_json(calls[0].arguments))

    def _from_text(self, reply: Message) -> T:
        if self._type is str:
            return self._adapter.validate_python(reply.text)
        if reply.finish_reason == "length":  # What is left may well parse, as 12 does of 123.
            raise ValueError("the output limit cut it off, so raise max_tokens")
        text = without_thoughts(reply.text)
        found = [text] if _is_json(text) else _json_within(text)
        values: list[T] = []
        failures: list[tuple[int, ValidationError]] = []
        for candidate in dict.fromkeys(found):
            try:
                values.append(self._adapter.validate_json(candidate))
            except ValidationError as error:
                failures.append((len(candidate), error))
        if any(value != values[0] for value in values[1:]):
            raise ValueError("it holds several that differ, so ask the model for one only")
        if values:
            return values[0]
        try:  # A bare word, as for a Literal or an Enum.
            return self._adapter.validate_json(to_json(text))
        except ValidationError as error:
            failures.append((0, error))
        raise max(failures, key=lambda failure: failure[0])[1]


class _Parsing(Work[Message | str, T]):
    name = "parse"
    input_type = Message | str
    commit: Commit = "later"
    reruns = True

    def __init__(self, parser: MessageParser[T]) -> None:
        self._parser, self.output_type = parser, parser._type

    async def perform(self, step: Step, reply: Message | str, /) -> T:
        return self._parser.parse(reply)


def without_thoughts(text: str) -> str:
    """A reply without the `<think>` block with which some servers let it start."""
    text = text.strip()
    return text.partition("</think>")[2].strip() if text.startswith("<think>") else text


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        from_json(text)
        return True
    return False


def _json_within(text: str) -> list[str]:
    fenced = [block for block in _FENCED.findall(text) if _is_json(block)]
    return fenced or list(_bracketed(text))


def _bracketed(text: str) -> Iterator[str]:
    """The outermost bracketed spans. A part of a broken value must never pass for the whole."""
    end = 0
    while opening := _OPENING.search(text, end):
        depth, end = 0, len(text)
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if not depth:
                end = token.end()
                break
        yield text[opening.start() : end]
