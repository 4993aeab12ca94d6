"""Answers and events: checked against a run's open interrupts, and made into stored data."""

import os
from collections.abc import Mapping
from typing import Any

from graphflow.base.clock import from_millis
from graphflow.errors import InvalidAnswerError, UnstorableValueError
from graphflow.journal.inbox import digest_answer
from graphflow.journal.log import RunLog
from graphflow.journal.records import AnswerMessage, EventMessage, ResumeRequest
from graphflow.runtime.core.answers import AnswerSet, contradicted
from graphflow.runtime.works.interrupts import invalid_answer
from graphflow.values.described import value_violation
from graphflow.values.loaded import validator_violation
from graphflow.values.sent import Sent


def checked_answers(log: RunLog, answers: Mapping[str, Any], now: int) -> dict[str, Sent]:
    """The answers as data, without those that the run has already.

    Raise InvalidAnswerError unless each of the others fits an open interrupt.
    """
    if not isinstance(answers, Mapping):
        raise InvalidAnswerError(
            "Answers go by the ids of their interrupts, as in {interrupt.id: answer}. "
            + _list_open(log)
        )
    checked = {}
    for id, answer in answers.items():
        if id in log.answer_digests or id in log.queued_answers:
            if not _is_repeat(log, id, answer):
                raise contradicted(id, log.checkpoint_id)
            continue
        if (asked := log.open_interrupts.get(id)) is None:
            state = "is no longer open" if log.was_asked(id) else "does not exist"
            if id in log.withdrawn_interrupts:
                state += ", because the run was cancelled. A resume without answers asks again"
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
        if isinstance(answer, Sent):  # It has been checked before, as by a parent run.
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
    and none can take it. The check is exact, since the sender is gone when the run takes it.
    """
    refusal = f"Run {log.checkpoint_id!r} cannot take this value as the event {name!r}"
    try:
        sent = Sent.of(value, "it")
    except UnstorableValueError as error:
        raise InvalidAnswerError(f"{refusal}: {error}") from None
    waits = [
        asked
        for asked in log.open_interrupts.values()
        if asked["kind"] == "event" and asked["info"]["event"] == name
    ]
    reasons = [
        value_violation(value, asked["schema"], exact=True)
        or validator_violation(sent, asked["schema"])
        for asked in waits
    ]
    if reasons and all(reasons):
        raise InvalidAnswerError(
            f"{refusal}: {reasons[0]}. Send one that fits the interrupt's answer_schema."
        )
    message: EventMessage = {"event": name, "value": sent.data, "at": now}
    if sent.classes is not None:
        message["classes"] = sent.classes
    if len(waits) == 1:  # Of several, one that it does not fit must leave it to the others.
        message["waits"] = [waits[0]["id"]]
    return message


def answer_message(answers: Mapping[str, Sent], actor: str | None) -> AnswerMessage:
    """The inbox message for answers that have been checked."""
    data = {id: sent.data for id, sent in answers.items()}
    message: AnswerMessage = {"id": os.urandom(8).hex(), "answers": data, "actor": actor}
    if classes := _classes_in(answers):
        message["classes"] = classes
    return message


def queued_request(answers: AnswerSet, timeout: float | None) -> ResumeRequest:
    """What a queued run keeps of the resume that queued it."""
    pending = answers.pending.items()
    request: ResumeRequest = {
        "answers": {id: sent.data for id, sent in pending},
        "actor": answers.actor,
        "timeout": timeout,
    }
    if classes := _classes_in(answers.pending):
        request["classes"] = classes
    return request


def queued_answers(log: RunLog) -> AnswerSet:
    """The answers that a queued run has kept, less those that a segment has taken since."""
    if not (request := log.request):
        return AnswerSet()
    answers = AnswerSet.of(log.queued_answers, request.get("classes", {}))
    answers.actor = request["actor"]
    return answers


def _classes_in(answers: Mapping[str, Sent]) -> dict[str, list[str]]:
    return {id: sent.classes for id, sent in answers.items() if sent.classes is not None}


def _is_repeat(log: RunLog, id: str, answer: Any) -> bool:
    try:
        data = (answer if isinstance(answer, Sent) else Sent.of(answer, "it")).data
    except UnstorableValueError:
        return False
    if id in log.answer_digests:
        return log.has_taken(id, data)
    return digest_answer(data, "") == digest_answer(log.queued_answers[id], "")


def _list_open(log: RunLog) -> str:
    if not log.open_interrupts:
        return "The run has no open interrupt: resume it without answers."
    return f"The open interrupts are {', '.join(map(repr, list(log.open_interrupts)[:20]))}."
