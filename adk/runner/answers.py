"""Checking answers and events against a run's open interrupts, before anything runs."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from graphflow.base.clock import from_millis
from graphflow.errors import InvalidAnswerError
from graphflow.journal.log import RunLog
from graphflow.runtime.works.interrupts import invalid_answer
from graphflow.values.delta import Data
from graphflow.values.schema import schema_violation


def check_answers(log: RunLog, answers: Mapping[str, Any], now: int) -> None:
    """Raise InvalidAnswerError unless every answer fits an open interrupt."""
    if not isinstance(answers, Mapping):
        raise InvalidAnswerError(
            "Answers go by the ids of their interrupts, as in {interrupt.id: answer}. "
            + _list_open(log)
        )
    for id, answer in answers.items():
        if (asked := log.open_interrupts.get(id)) is None:
            state = "is no longer open" if log.was_asked(id) else "does not exist"
            raise InvalidAnswerError(
                f"The interrupt {id!r:.80} of run {log.checkpoint_id!r} {state}. {_list_open(log)}"
            )
        if "schema" not in asked:
            raise invalid_answer(asked, "a timer takes none")
        if asked.get("wake_at", now + 1) <= now:
            raise InvalidAnswerError(
                f"The interrupt {id!r} timed out at {from_millis(asked['wake_at']):%F %T} UTC, "
                "so this answer is too late. Resume without it."
            )
        if reason := schema_violation(as_data(answer), asked["schema"]):
            raise invalid_answer(asked, reason)


def check_event(log: RunLog, name: str, value: Data) -> None:
    """Raise InvalidAnswerError if interrupts wait for this event, and none can take the value."""
    reasons = [
        schema_violation(value, asked["schema"])
        for asked in log.open_interrupts.values()
        if asked["kind"] == "event" and asked["info"]["event"] == name
    ]
    if reasons and all(reasons):
        raise InvalidAnswerError(
            f"Run {log.checkpoint_id!r} cannot take this value as the event {name!r}: "
            f"{reasons[0]}. Send one that fits the interrupt's answer_schema."
        )


def as_data(value: Any) -> Data:
    """An answer's or an event's JSON form."""
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, ValueError):
        raise InvalidAnswerError(
            f"This {type(value).__name__} has no JSON form. Give data, a dataclass or a model."
        ) from None


def _list_open(log: RunLog) -> str:
    if not log.open_interrupts:
        return "The run has no open interrupt: resume it without answers."
    return f"The open interrupts are {', '.join(map(repr, list(log.open_interrupts)[:20]))}."
