"""Checking answers and events against the stored questions, before anything runs."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from graphflow.base.clock import from_millis
from graphflow.errors import InvalidAnswerError
from graphflow.journal.log import RunLog
from graphflow.runtime.works.interrupts import invalid_answer
from graphflow.values.delta import Data
from graphflow.values.schema import schema_violation


def check_answers(stored: RunLog, answers: Mapping[str, Any], now: int) -> None:
    """Raise InvalidAnswerError unless every answer fits an open pause."""
    if not isinstance(answers, Mapping):
        raise InvalidAnswerError(
            f"Answers go by the ids of their pauses, as in {{pause.id: answer}}. {_open(stored)}"
        )
    for id, answer in answers.items():
        if (question := stored.open_interrupts.get(id)) is None:
            was_asked = stored.was_asked(id)
            state = "is no longer open" if was_asked else "does not exist"
            raise InvalidAnswerError(
                f"The pause {id!r:.80} of run {stored.checkpoint_id!r} {state}. {_open(stored)}"
            )
        if "schema" not in question:
            raise invalid_answer(question, "a timer takes none")
        if question.get("wake_at", now + 1) <= now:
            raise InvalidAnswerError(
                f"The pause {id!r} timed out at {from_millis(question['wake_at']):%F %T} UTC, so "
                "this answer is too late. Resume without it."
            )
        if reason := schema_violation(as_data(answer), question["schema"]):
            raise invalid_answer(question, reason)


def check_event(stored: RunLog, name: str, value: Data) -> None:
    """Raise InvalidAnswerError if the run waits for this event, and no such wait can take it."""
    waits = [q for q in stored.open_interrupts.values() if q["kind"] == "event"]
    reasons = [schema_violation(value, q["schema"]) for q in waits if q["info"]["event"] == name]
    if reasons and all(reasons):
        raise InvalidAnswerError(
            f"Run {stored.checkpoint_id!r} cannot take this value as the event {name!r}: "
            f"{reasons[0]}. Send one that fits the pause's answer_schema."
        )


def as_data(value: Any) -> Data:
    """An answer's or an event's JSON form."""
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, ValueError):
        raise InvalidAnswerError(
            f"This {type(value).__name__} has no JSON form. Give data, a dataclass or a model."
        ) from None


def _open(stored: RunLog) -> str:
    if not stored.open_interrupts:
        return "The run has no open pause: resume it without answers."
    return f"The open pauses are {', '.join(map(repr, list(stored.open_interrupts)[:20]))}."
