"""A model call whose result is a value of a Python type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from graphflow.base.validate import check_counts
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message
from graphflow.models.structured_output import OutputRetries, StructuredOutput, retry_prompt
from graphflow.models.typed_reply import TypedReply
from graphflow.runtime.core.step import Step, Work
from graphflow.values.schema import explain


class TypedCallWork(Work[Any, Any]):
    """Tells a model the type, and parses its reply. Each request is a child step."""

    name = "model"
    input_type = str | Message | Sequence[Message]
    container = True
    reaches_context = False

    def __init__(
        self,
        call: Callable[[TypedReply | None], Work[Any, Message]],
        output_type: Any,
        max_output_retries: int,
    ) -> None:
        check_counts(0, max_output_retries=max_output_retries)
        self.call, self._limit, self.output_type = call, max_output_retries, output_type
        self._output = StructuredOutput.storable(output_type, "output_type")

    async def perform(self, step: Step, prompt: Any, /) -> Any:
        if step.run.events is not None:  # The raw JSON may be invalid, and has the hidden fields.
            step.run.events.hide_beneath(step.address)
        messages = self._with_instructions(as_messages(prompt))
        retries = OutputRetries(self._limit, f"The model of {step.address!r}")
        while True:
            typed = None if self.output_type is str else TypedReply(step, self._output)
            call = step.child("model", self.call(typed))
            is_new = call.replay.outcome is None
            reply = await call.execute(messages)
            accepted = None
            try:
                output, accepted = self._output.parse(reply), reply.text
                return output
            except ValueError as error:
                reason = explain(error)
            finally:
                if typed is not None:
                    typed.keep_only_if(accepted)
            if is_new:  # Or a resume would fail on the stored replies, without asking again.
                retries.count(reason)
            messages = [*messages, reply, Message.user(retry_prompt(reason))]

    def _with_instructions(self, messages: list[Message]) -> list[Message]:
        """Some servers refuse a second system message, or two of the user's in a row."""
        if self.output_type is str:
            return messages
        if messages and (last := messages[-1]).role == "user":
            text = f"{last.text}\n\n{self._output.instructions}"
            return [*messages[:-1], replace(last, text=text)]
        return [*messages, Message.user(self._output.instructions)]
