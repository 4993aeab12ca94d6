"""Steps that wait: for an answer, an event or a time."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter

from graphflow.base.validate import Duration, checked_seconds
from graphflow.errors import DefinitionError, InvalidAnswerError, UnstorableValueError, UsageError
from graphflow.journal.records import Record
from graphflow.runtime.replay import interrupt_of
from graphflow.runtime.signals import Abort, Paused, PauseKind
from graphflow.runtime.step import Step
from graphflow.runtime.work import Work
from graphflow.typecheck import union
from graphflow.values.classes import register_own_types, why_unstorable
from graphflow.values.codec import codec_for
from graphflow.values.schema import explain

logger = logging.getLogger("graphflow")


@dataclass(frozen=True)
class TimeIsUp:
    """The result of a wait whose deadline came first."""

    time_is_up: Literal[True] = True


register_own_types(TimeIsUp=TimeIsUp)


@lru_cache(maxsize=1024)
def _adapter(answer_type: Any) -> TypeAdapter[Any]:
    if reason := why_unstorable(answer_type, "The answer"):
        raise DefinitionError(reason)
    return TypeAdapter(answer_type)


@lru_cache(maxsize=1024)
def _schema_text(adapter: TypeAdapter[Any]) -> str:
    return json.dumps(adapter.json_schema())


class Wait(Work[Any, Any]):
    """Asks once, with its input as the pause's `info`, and then pauses until something is due."""

    observed = False

    def __init__(
        self,
        kind: PauseKind,
        answer_type: Any = None,
        timeout: Duration | None = None,
        check: Callable[[Any], object] | None = None,
    ) -> None:
        if timeout is not None or kind == "timer":
            timeout = checked_seconds(timeout, "A wait's time", past=True)  # type: ignore[arg-type]
        self.kind, self._timeout, self._check = kind, timeout, check
        self.output_type = union([answer_type, TimeIsUp])
        self._answers = _adapter(answer_type)

    async def perform(self, step: Step, info: Any, /) -> Any:
        run = step.run
        if run.journal is None:
            raise Abort(
                UsageError(
                    f"Step {step.address!r} pauses, but a bare invoke() or stream() stores nothing "
                    "to resume from. Run it with adk.Runner."
                )
            )
        question = (step.past and step.past.asked) or self._ask(step, info)
        now = run.now()  # Read first: an event sent by now is in the inbox that we read next.
        if question["id"] in run.answers:
            for answer in self._take_answer(step, question):
                return answer
        if self.kind == "event":
            try:
                await run.inbox.refresh()
            except Exception as error:  # If the code caught it, it would be the wait's outcome.
                raise Abort(error) from None
            for event in self._take_event(step, question):
                return event
        if question.get("wake_at", float("inf")) <= now:
            return TimeIsUp()
        await step.commit()
        raise Paused([interrupt_of(question)])

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the answers."""
        schema: dict[str, Any] = json.loads(_schema_text(self._answers))
        return schema

    def _ask(self, step: Step, info: Any) -> Record:
        now = step.run.now()
        try:
            fields = {"info": codec_for(Any).dump(info, "the pause's info")}
        except UnstorableValueError as error:
            raise Abort(error) from None
        if self.kind != "timer":
            fields["schema"] = self.schema()
        if self._timeout is not None:
            fields["wake_at"] = now + round(self._timeout * 1000)
        question = step.write("asked", id=step.key[:16], kind=self.kind, at=now, **fields)
        step.run.questions[question["id"]] = question
        return question

    def _validate(self, answer: Any) -> Any:
        value = self._answers.validate_python(answer, strict=False)
        if self._check is not None:
            self._check(value)
        self.codec.dump(value, "it")
        return value

    def _take_answer(self, step: Step, question: Record) -> list[Any]:
        try:
            value = self._validate(step.run.answers.pop(question["id"]))
        except (ValueError, UnstorableValueError) as error:
            # Raising here would cut off siblings, perhaps in the middle of an approved call.
            step.run.refusal = refusal(question, explain(error).rstrip("."))
            if question["schema"] != self.schema():  # Or no answer might fit both, after a deploy.
                question["schema"] = self.schema()
                step.write(**question)
            return []
        if step.run.actor is not None:
            step.notes = {"actor": step.run.actor}
        return [value]

    def _take_event(self, step: Step, question: Record) -> list[Any]:
        inbox = step.run.inbox
        while (index := inbox.find(question)) is not None:
            inbox.taken.add(index)
            try:
                value = self._validate(inbox.letters[index]["value"])
            except (ValueError, UnstorableValueError) as error:
                # It came before its type was known. Failing on it would fail every resume too.
                logger.warning("%s skips an ill-typed event: %s", step.address, explain(error))
                step.write("skipped", letter=index)
            else:
                step.notes = {"letter": index}
                return [value]
        return []


def refusal(question: Record, reason: str) -> InvalidAnswerError:
    """The error for an answer that a pause cannot take."""
    hint = _HINTS.get(question["kind"], "Give a value that fits its answer_schema.")
    return InvalidAnswerError(
        f"The pause {question['id']!r} at {question['address']!r} cannot take this answer: "
        f"{reason}. {hint} The pause is still open."
    )


_HINTS = {
    "approval": "Answer True, False, Reject(reason) or Edit(arguments).",
    "unknown_outcome": "Answer Rerun() or Completed(result).",
    "timer": "Resume without an answer once it is due.",
}
