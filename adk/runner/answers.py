"""Answers and events: checked against a run's open interrupts, and made into stored data."""

from collections.abc import Mapping
from typing import Any

from graphflow.base.clock import from_millis
from graphflow.errors import InvalidAnswerError, UnstorableValueError
from graphflow.journal.log import RunLog
from graphflow.journal.records import EventMessage, ResumeRequest
from graphflow.runtime.core.run import Answers
from graphflow.runtime.works.interrupts import invalid_answer
from graphflow.values.described import value_violation
from graphflow.values.sent import Sent


def checked_answers(log: RunLog, answers: Mapping[str, Any], now: int) -> dict[str, Sent]:
    """The answers as data. Raise InvalidAnswerError unless each fits an open interrupt."""
    if not isinstance(answers, Mapping):
        raise InvalidAnswerError(
            "Answers go by the ids of their interrupts, as in {interrupt.id: answer}. "
            + _list_open(log)
        )
    checked = {}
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
        if isinstance(answer, Sent):  # A parent run passes it on, and has checked it.
            checked[id] = answer
            continue
        try:
            checked[id] = Sent.of(answer, "it")
        except UnstorableValueError as error:
            raise invalid_answer(asked, str(error).rstrip(".")) from None
        if reason := value_violation(answer, asked["schema"], exact=False):
            raise invalid_answer(asked, reason)
    return checked


def checked_event(log: RunLog, name: str, value: Any, now: int) -> EventMessage:
    """An event's inbox message.

    Raise InvalidAnswerError if the value cannot be stored, or if interrupts wait for this event
    and none can take it. The check is exact, since nobody is told if the run skips the event.
    """
    refusal = f"Run {log.checkpoint_id!r} cannot take this value as the event {name!r}"
    try:
        sent = Sent.of(value, "it")
    except UnstorableValueError as error:
        raise InvalidAnswerError(f"{refusal}: {error}") from None
    reasons = [
        value_violation(value, asked["schema"], exact=True)
        for asked in log.open_interrupts.values()
        if asked["kind"] == "event" and asked["info"]["event"] == name
    ]
    if reasons and all(reasons):
        raise InvalidAnswerError(
            f"{refusal}: {reasons[0]}. Send one that fits the interrupt's answer_schema."
        )
    message: EventMessage = {"event": name, "value": sent.data, "at": now}
    if sent.classes is not None:
        message["classes"] = sent.classes
    return message


def queued_request(answers: Answers, timeout: float | None) -> ResumeRequest:
    """What a queued run keeps of the resume that queued it."""
    pending = answers.pending.items()
    request: ResumeRequest = {
        "answers": {id: sent.data for id, sent in pending},
        "actor": answers.actor,
        "timeout": timeout,
    }
    if classes := {id: sent.classes for id, sent in pending if sent.classes is not None}:
        request["classes"] = classes
    return request


def queued_answers(log: RunLog) -> Answers:
    """The answers that a queued run has kept, less those that a segment has taken since."""
    if not (request := log.request) or not request["answers"]:
        return Answers()
    classes, unanswered = request.get("classes", {}), log.unanswered()
    by_id = {
        id: Sent(data, classes.get(id))
        for id, data in request["answers"].items()
        if id in unanswered
    }
    return Answers(by_id, request["actor"])


def _list_open(log: RunLog) -> str:
    if not log.open_interrupts:
        return "The run has no open interrupt: resume it without answers."
    return f"The open interrupts are {', '.join(map(repr, list(log.open_interrupts)[:20]))}."
