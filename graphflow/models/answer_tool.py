"""The tool by which a model gives a typed answer.

A history and a journal always hold such an answer as a call of this tool. A vendor's JSON Schema
mode is only another way to send one request, so that any model can go on from any other's replies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from graphflow.base.language import Phrase
from graphflow.messages.message import Message
from graphflow.models.structured_output import StructuredOutput, TypedArguments
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.tool import TypedTool
from graphflow.values.answers import FINAL_ANSWER as FINAL_ANSWER
from graphflow.values.schema_parts import Schema

_GIVE_THE_ANSWER = Phrase(
    "Give your final answer. Call this once you have all that you need.",
    "给出最终答案。掌握全部所需信息后调用此工具。",
)


class AnswerTool(TypedTool):
    """Takes a value of the output's type, and returns it as JSON."""

    def __init__(self, output: StructuredOutput[Any]) -> None:
        self.output = output
        self.arguments = answer = TypedArguments(FINAL_ANSWER, output)
        super().__init__(
            answer,
            name=FINAL_ANSWER,
            description=_GIVE_THE_ANSWER,
            fn=pure(lambda **arguments: answer.to_text(arguments)),
            return_directly=True,
            inline=True,
        )

    @cached_property
    def shown_by(self) -> Schema:
        """The schema that says what may be shown of its arguments."""
        if self.arguments.is_record:
            return self.output.shown.root
        value = dict(self.output.shown.root)
        return {"$defs": value.pop("$defs", {}), "properties": {"value": value}}


def with_answers_as_text(messages: Sequence[Message]) -> Sequence[Message]:
    """A history for a model that answers in text, and would otherwise imitate the earlier calls."""
    if not any(message.name == FINAL_ANSWER for message in messages):
        return messages
    return list(_as_text(messages))


def _as_text(messages: Sequence[Message]) -> Iterator[Message]:
    answers: set[str] = set()
    refusals: list[Message] = []
    for message in messages:
        if message.role == "tool":
            if message.tool_call_id not in answers:
                yield message
            elif message.is_error:
                refusals.append(Message("user", message.text))
            continue
        yield from refusals  # Nothing may come between the other calls and their results.
        calls = [call for call in message.tool_calls if call.name == FINAL_ANSWER]
        answers, refusals = {call.id for call in calls}, []
        if calls:
            texts = [call.unparsed or to_json(call.arguments).decode() for call in calls]
            others = tuple(call for call in message.tool_calls if call.name != FINAL_ANSWER)
            message = replace(message, text="".join([message.text, *texts]), tool_calls=others)
        yield message
    yield from refusals
