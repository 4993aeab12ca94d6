"""What agents and the Runner both have to know, so that neither imports the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from graphflow.base.language import Phrase
from graphflow.messages.message import Message, ToolCall
from graphflow.values.fast import quick_init

SafePoint = Literal["after_model", "after_tools"]
"""Where in its loop an agent can stop without cutting off a call."""

FOR_STAFF = "graphflow.for_staff"
"""The key of the metadata that marks a message which was neither said by the user nor to them: a
team's reply that is not its answer, or what a handler has added. A server shows it only to staff.
"""

UNCHECKED = "graphflow.unchecked"
"""The key of the metadata that marks an input which no guard had seen when its turn stopped.
Only code that calls agents itself leaves one, and a Guardrail checks it in later turns."""

NO_RESULT = Phrase(
    "The call was cut off, and its outcome is unknown.",
    "该调用被中断，结果未知。",
)


def cut_off_result(call: ToolCall) -> Message:
    """What a history has in place of the result of a call that never returned."""
    return Message("tool", NO_RESULT(), name=call.name, tool_call_id=call.id, is_error=True)


def without_unchecked(message: Message) -> Message:
    """The message, without the mark `UNCHECKED`."""
    if UNCHECKED not in message.metadata:
        return message
    metadata = {key: value for key, value in message.metadata.items() if key != UNCHECKED}
    return replace(message, metadata=metadata)


def for_staff(message: Message) -> Message:
    """The message, with the mark `FOR_STAFF`."""
    return replace(message, metadata={**message.metadata, FOR_STAFF: True})


@quick_init
@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """A run's messages, and why it ended."""

    messages: Sequence[Message]
    """The history as the agent last held it."""
    own: Sequence[Message]
    """What the run adds to its conversation."""
    stop_reason: str = "completed"
    condensed: bool = False
    """The conversation's next run is to start from `messages`."""
    private: Sequence[Message] = ()
    """What its members remember. That is not in `messages`, and outlasts a condensed history."""
    handed_over: bool = False
    """The output is only a note for the agent that takes over."""
