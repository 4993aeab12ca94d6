"""One attempt at a typed reply: the events for its partial value, and an answer in its text."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from graphflow.messages.answers import shown_by
from graphflow.messages.chunks import call_from_text
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Message, new_id
from graphflow.models.answer_tool import AnswerTool
from graphflow.models.structured_output import StructuredOutput, json_values, without_thinking
from graphflow.runtime.core.step import Step
from graphflow.runtime.observe import events
from graphflow.values.answers import FINAL_ANSWER, MAY_START_JSON
from graphflow.values.partial_json import PartialJson

_STARTS_OBJECT = re.compile(r"""\{\s*(["'}]|$)""")


class TypedReply:
    """Sends the partial value as events of `owner`, the step whose output it would be.

    They have an id of their own, since a value may be refused while its reply's text stands.
    `tool` is None for a model node, which reads the value from the text itself.
    """

    def __init__(
        self, owner: Step, output: StructuredOutput[Any], tool: AnswerTool | None = None
    ) -> None:
        self.output, self.tool = output, tool
        self.schema = output.schema if tool is None else tool.parameters
        self.in_schema_mode = False
        self._is_wrapped = tool is not None and not tool.arguments.is_record
        self._owner, self._id = owner, new_id()
        self._source: object = None
        self._parser: PartialJson | None = None
        self._pieces: list[str] = []
        self._is_shown = self._holds_text = False

    def read_text(self, text: str) -> str:
        """Read a piece of the reply's text. Return what is sure to be no part of an answer."""
        if not self._reads_text():
            return text
        before = ""
        if not self._holds_text:
            if (start := MAY_START_JSON.search(text)) is None:
                return text
            before, text, self._holds_text = text[: start.start()], text[start.start() :], True
            if text.startswith(("{", "[")) and (self.in_schema_mode or self.tool is None):
                self.read_json(self, "")
        if self._source is self:
            self.read_json(self, text)
        return before

    def read_json(self, source: object, text: str) -> None:
        """Read a piece of an answer, which comes from the text or from one of the calls."""
        if source is not self._source:
            self.discard()  # Of two answers in a reply, the later one counts.
            self._source, self._pieces = source, []
            within = "value" if self._is_wrapped else None
            self._parser = PartialJson(self.output.shown, within=within)
        self._pieces.append(text)
        feed, address = self._owner.run.events, self._owner.address
        if feed is not None and self._parser is not None:
            for change in self._parser.feed(text):
                self._is_shown = True
                feed.emit(events.OutputDelta, address, *change, self._id)

    def with_answer_as_call(self, reply: Message) -> Message:
        """The reply as a history holds it: with its answer as a call, and what that may show."""
        reply = self._text_as_call(reply)
        if not self.output.hides_parts:
            return reply
        if self.tool is None:
            return shown_by(self.output.shown.root, reply)
        is_answer = any(call.name == FINAL_ANSWER for call in reply.tool_calls)
        return shown_by(self.tool.shown_by, reply) if is_answer else reply

    def _text_as_call(self, reply: Message) -> Message:
        """The reply, with the answer in its text as a call of the tool."""
        if self.tool is None or not self._reads_text():
            return reply
        start = MAY_START_JSON.search(reply.text)
        text = without_thinking(reply.text)
        is_bare = self._is_wrapped and not self.in_schema_mode
        answers = json_values(text, ("{", "[") if is_bare else ("{",))
        if start is None or not (answers or _STARTS_OBJECT.search(text)):
            return reply
        said = reply.text[: start.start()]
        reply = replace(reply, text=said, citations=for_other_text(reply.citations, said))
        if reply.tool_calls:  # A vendor's mode forces JSON even on what is said before a call.
            if self._source is self:
                self.discard()
            return reply
        answer = answers[0] if len(answers) == 1 else text
        call = call_from_text(FINAL_ANSWER, f'{{"value":{answer}}}' if is_bare else answer)
        reason = "tool_calls" if reply.finish_reason == "stop" else reply.finish_reason
        return replace(reply, tool_calls=(replace(call, id=new_id()),), finish_reason=reason)

    def keep_only_if(self, accepted: str | None) -> None:
        """Take the partial value back, unless it is that of the JSON that became the output."""
        with suppress(ValueError, LookupError, TypeError):
            if self._is_shown and accepted is not None:
                value = from_json("".join(self._pieces))
                if from_json(accepted) == (value["value"] if self._is_wrapped else value):
                    return
        self.discard()

    def discard(self) -> None:
        """Tell clients to drop the partial value."""
        if self._is_shown and (feed := self._owner.run.events) is not None:
            feed.emit(events.AttemptDiscarded, self._owner.address, self._id)
            self._id, self._is_shown = new_id(), False

    def _reads_text(self) -> bool:
        """JSON in the text of a reply would give away the fields that its type hides."""
        return self.in_schema_mode or self.tool is None or self.output.hides_parts
