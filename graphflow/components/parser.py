"""From a model's reply to a typed value."""

from typing import Any, Generic, TypeVar

from pydantic_core import to_json
from typing_extensions import TypeForm

from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.message import Message
from graphflow.models.structured_output import StructuredOutput
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.spec import Commit
from graphflow.runtime.core.step import Step, Work
from graphflow.typecheck import describe, fields_of
from graphflow.values.schema import explain

T = TypeVar("T")


class ParseError(InvalidValueError):
    """A reply does not hold a value of the wanted type. `reply` is the whole of it."""

    stored_attributes = ("reply",)

    def __init__(self, message: str, reply: Message) -> None:
        super().__init__(message, reply)
        self.reply = reply

    def __str__(self) -> str:
        return str(self.args[0])


class MessageParser(Component[Message | str, T], Generic[T]):
    """Reads a value of any type that pydantic validates out of a reply."""

    def __init__(self, output_type: TypeForm[T], /, *, tool: str | None = None) -> None:
        """With `tool`, it reads the arguments of the reply's call of that tool, not the text."""
        self._tool = tool
        if not isinstance(output_type, type) and fields_of(type(output_type)) is not None:
            name = type(output_type).__name__
            raise DefinitionError(f"A MessageParser takes the class {name}, not an instance of it.")
        self._output = StructuredOutput(output_type)

    @property
    def instructions(self) -> str:
        """A text for the prompt, which asks for a reply that this parser can read."""
        return self._output.instructions

    def parse(self, reply: Message | str, /) -> T:
        """The value in a reply. Raises ParseError."""
        if isinstance(reply, str):
            reply = Message.assistant(reply)
        if not isinstance(reply, Message):
            raise InvalidValueError(
                f"A MessageParser takes a Message or text, not a {type(reply).__name__}."
            )
        try:
            return self._output.parse(reply) if self._tool is None else self._from_call(reply)
        except ValueError as error:
            reason = explain(error)
        wanted = describe(self._output.declared)
        raise ParseError(f"Cannot read {wanted} from the reply: {reason}.", reply)

    def __work__(self) -> Work[Message | str, T]:
        return _ParseWork(self, self._output.declared)

    def _from_call(self, reply: Message) -> T:
        calls = [call for call in reply.tool_calls if call.name == self._tool]
        if len(calls) != 1:
            raise ValueError(f"it calls {self._tool!r} {len(calls)} times, not once")
        return self._output.adapter.validate_json(calls[0].unparsed or to_json(calls[0].arguments))


class _ParseWork(Work[Message | str, T]):
    name = "parse"
    input_type = Message | str
    commit: Commit = "later"
    reruns = True

    def __init__(self, parser: MessageParser[T], output_type: Any) -> None:
        self._parser, self.output_type = parser, output_type

    async def perform(self, step: Step, reply: Message | str, /) -> T:
        return self._parser.parse(reply)
