"""What a user sees of runs, events, messages and errors, and what a user may send.

Each function builds its result from the parts that are allowed, so that a field or a kind of event
that is added later stays with staff until it is listed here.
"""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from adk.errors import (
    CheckpointExistsError,
    CheckpointNotFoundError,
    ConversationNotFoundError,
    RunConflictError,
)
from adk.mcp.data import MCPProgress
from adk.report import FOR_STAFF
from adk.server.errors import ApiError, staff_only
from adk.server.service.callers import Caller
from adk.server.service.target import ServedTarget
from adk.wire.runs import ErrorJson, InterruptJson, RunJson, RunSummaryJson
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError, UsageError
from graphflow.journal.interrupts import Interrupt, interrupt_of
from graphflow.journal.log import RunLog
from graphflow.messages.message import INSTRUCTION_ID, Message
from graphflow.models.errors import CUT_OFF
from graphflow.runtime.observe import events
from graphflow.values.delta import Data
from graphflow.values.parts import walk

_FAILURE = ErrorJson("RunFailed", "The run failed. Staff can see the cause.")
# The errors' own texts name steps, other runs and stored ids.
_REFUSALS = {
    CheckpointExistsError.__name__: "Another run has this id. Choose another.",
    CheckpointMismatchError.__name__: "The run no longer fits the application. Start a new one.",
    CheckpointNotFoundError.__name__: "No run has this id.",
    ConversationNotFoundError.__name__: "No conversation has this id.",
    InvalidAnswerError.__name__: (
        "The answer does not fit an open interrupt. Read the run for its interrupts and their "
        "answer_schema."
    ),
    RunConflictError.__name__: (
        "The run or its conversation is busy, or has moved on. Read it again, and wait for any "
        "unfinished run or cancel it."
    ),
    UsageError.__name__: "The server cannot take this now. Try again soon.",
}
_MESSAGE_FIELDS = {field.name for field in fields(Message)}
_PROGRESS_FIELDS = {field.name for field in fields(MCPProgress)}
_SHOWN_FIELDS = ("role", "text", "id", "name", "attachments", "citations")


def summary(run: RunSummaryJson, caller: Caller) -> RunSummaryJson:
    """A run in a list."""
    return RunSummaryJson(
        checkpoint_id=caller.shown_id(run.checkpoint_id),
        target=run.target,
        status=run.status,
        conversation_id=run.conversation_id and caller.shown_id(run.conversation_id),
        user=run.user,
        labels={},
        origin_id=None,
        created_at=run.created_at,
        updated_at=run.updated_at,
        wake_at=run.wake_at,
    )


def run(whole: RunJson, caller: Caller) -> RunJson:
    """A run's status, output and interrupts."""
    return RunJson(
        **vars(summary(whole, caller)),
        input=None,
        output=_output(whole.output),
        stop_reason=whole.stop_reason,
        usage=None,
        interrupts=[interrupt(asked, caller) for asked in whole.interrupts],
        error=whole.error and _FAILURE,
    )


def interrupt(whole: InterruptJson, caller: Caller) -> InterruptJson:
    """An interrupt. Of one that is not theirs to answer, a user sees only that the run waits."""
    return InterruptJson(
        id=whole.id,
        checkpoint_id=caller.shown_id(whole.checkpoint_id),
        target=whole.target,
        user=whole.user,
        kind=whole.kind,
        info=whole.info if whole.for_user else None,
        address="",
        answer_schema=_answer_schema(whole),
        wake_at=whole.wake_at,
        for_user=whole.for_user,
    )


def event(whole: events.Event, target: ServedTarget) -> events.Event | None:
    """An event without its address, or None if it is for staff."""
    seq = whole.seq
    match whole:
        case events.TextDelta(text=text, attempt_id=id) if target.speaks_at(whole.address):
            return events.TextDelta(seq, "", text, id)
        case events.Cited(citation=citation, attempt_id=id) if target.speaks_at(whole.address):
            return events.Cited(seq, "", citation, id)
        case events.OutputDelta() if target.speaks_at(whole.address):
            return events.OutputDelta(
                seq, "", whole.path, whole.value, whole.append, whole.attempt_id
            )
        case events.AttemptDiscarded(attempt_id=id) if target.speaks_at(whole.address):
            return events.AttemptDiscarded(seq, "", id)
        case events.ModelReplied(message=reply) if target.speaks_at(whole.address) and reply.text:
            return events.ModelReplied(seq, "", _said(reply))
        case events.OutputChunk(chunk=chunk):
            return events.OutputChunk(seq, "", _output(chunk))
        case events.Emitted(value=value):
            return events.Emitted(seq, "", _emitted(value))
        case events.RunInterrupted(interrupts=interrupts):
            return events.RunInterrupted(seq, "", tuple(map(_live_interrupt, interrupts)))
    return None


def messages(whole: Iterable[Message]) -> list[Message]:
    """What the user has said, and what was said to them."""
    return [_said(message) for message in whole if _is_shown(message)]


def error(whole: ErrorJson) -> ErrorJson:
    """Why a request was refused."""
    return ErrorJson(whole.type_name, _REFUSALS.get(whole.type_name, whole.message))


def check_input(value: Any) -> None:
    """Refuse an input that holds a message in another's name, wherever in it that is."""
    for part in walk(value):
        if isinstance(part, Message) and (
            part != Message("user", part.text, attachments=part.attachments)
            or part.id == INSTRUCTION_ID
        ):
            raise staff_only('send more than a message\'s text, attachments and id, as "user"')


def check_answers(log: RunLog, answers: dict[str, Any]) -> None:
    """Refuse all but answers to what the user has been asked by now."""
    asked = {record["id"]: record for record in log.records if record["type"] == "asked"}
    for id, answer in answers.items():
        if id not in asked:
            raise ApiError.of(InvalidAnswerError(id))
        if not (found := interrupt_of(asked[id])).for_user:
            raise staff_only("answer this interrupt")
        if found.kind == "approval" and isinstance(answer, dict) and answer.keys() - {"reason"}:
            raise staff_only('edit a call. Answer true, false or {"reason": ...}')


def _answer_schema(whole: Interrupt | InterruptJson) -> dict[str, Any] | None:
    if not whole.for_user or whole.answer_schema is None:
        return None
    if whole.kind == "approval":  # Without the Edit.
        return {"anyOf": [{"type": "boolean"}, whole.answer_schema["$defs"]["Reject"]]}
    return dict(whole.answer_schema)


def _live_interrupt(whole: Interrupt) -> Interrupt:
    return Interrupt(
        id=whole.id,
        kind=whole.kind,
        info=whole.info if whole.for_user else None,
        address="",
        answer_schema=_answer_schema(whole),
        wake_at=whole.wake_at,
        for_user=whole.for_user,
    )


def _is_shown(message: Message) -> bool:
    if message.role == "user":  # A user cannot send metadata.
        return not message.metadata
    has_content = bool(message.text or message.attachments)
    return message.role == "assistant" and has_content and FOR_STAFF not in message.metadata


def _said(message: Message) -> Message:
    shown = {name: getattr(message, name) for name in _SHOWN_FIELDS}
    if message.finish_reason in (*CUT_OFF, "cancelled"):  # Or it would pass for a whole reply.
        shown["finish_reason"] = message.finish_reason
    return Message(**shown)


def _emitted(value: Any) -> Any:
    """An MCP server's text is a tool's, and so for staff. From a worker it comes as JSON data."""
    match value:
        case MCPProgress():
            return replace(value, message="")
        case dict() if value.keys() == _PROGRESS_FIELDS:
            return {**value, "message": ""}
    return value


def _output(value: Message | Data) -> Any:
    """A graph that ends in a model gives its whole reply, with the reasoning and the tool calls."""
    match value:
        case Message():
            return _said(value)
        case {"role": "assistant"} if value.keys() <= _MESSAGE_FIELDS:
            return {name: part for name, part in value.items() if name in _SHOWN_FIELDS}
    return value
