"""Interrupts: steps that wait for an answer, an event or a time.

The first time, such a step stores an "asked" record and raises Paused. A resume comes to the same
step again, which now finds its answer, and stores that as its result like any other step.
"""

import hashlib
import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import TypeAdapter

from graphflow.base.validate import Duration, checked_seconds
from graphflow.errors import DefinitionError, InvalidAnswerError, UnstorableValueError, UsageError
from graphflow.journal.interrupts import interrupt_of
from graphflow.journal.records import Annotations, AskedRecord, InterruptKind, SkippedRecord
from graphflow.journal.shown import add_shown
from graphflow.runtime.core.durability import Durability
from graphflow.runtime.core.replay import mismatch
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort, Paused
from graphflow.typecheck import describe, misfit, type_adapter, union
from graphflow.values.classes import UnknownClassError, register_own_types, why_unstorable
from graphflow.values.codec import codec_for
from graphflow.values.parts import LostFieldError
from graphflow.values.schema import explain, fail_fast_validator
from graphflow.values.sent import Sent, why_not_admitted

logger = logging.getLogger("graphflow")


@dataclass(frozen=True)
class TimedOut:
    """The result of an interrupt whose deadline came first."""

    time_is_up: Literal[True] = True


register_own_types(TimeIsUp=TimedOut)


@dataclass(frozen=True, slots=True)
class Resolution:
    """What closes an interrupt: its value, and who or which event gave that."""

    value: Any
    source: Annotations


class InterruptWork(Work[Any, Any]):
    """Opens an interrupt, with its input as the `info`, and pauses until that is due.

    `check` may refuse a value of the right type, by raising ValueError. `for_user` says whether
    the run's user may answer, who by default answers an input and nothing else.
    """

    observed = False
    reaches_context = False

    def __init__(
        self,
        kind: InterruptKind,
        answer_type: Any = None,
        timeout: Duration | None = None,
        check: Callable[[Any], object] | None = None,
        *,
        for_user: bool | None = None,
    ) -> None:
        if timeout is not None or kind == "timer":
            timeout = checked_seconds(timeout, "An interrupt's time", past=True)  # type: ignore[arg-type]
        self.kind = self._interrupt_kind = kind
        self._timeout, self._check = timeout, check
        self._for_user = kind == "input" if for_user is None else for_user
        self.output_type = union([answer_type, TimedOut])
        self._answer_type, self._adapter = answer_type, _adapter_for(answer_type)

    async def perform(self, step: Step, info: Any, /) -> Any:
        resolution = await self.resolve(step, info)
        step.annotate(**resolution.source)
        return resolution.value

    async def resolve(self, step: Step, info: Any) -> Resolution:
        """Open the interrupt unless it is open. Return what closes it, or else pause."""
        if (durability := step.run.durability) is None:
            raise Abort(
                UsageError(
                    f"Step {step.address!r} pauses, but a bare invoke() or stream() stores nothing "
                    "to resume from. Run it with adk.Runner."
                )
            )
        asked = step.replay.asked or self.open(step, durability, info)
        return await self.resolve_open(step, durability, asked)

    async def resolve_open(
        self, step: Step, durability: Durability, asked: AskedRecord
    ) -> Resolution:
        """Return what closes an open interrupt, or else pause."""
        if asked["id"] in durability.withdrawn:
            # It gets a new id, so that an answer from before the cancel is never taken.
            asked = {**asked, "id": hashlib.sha256(asked["id"].encode()).hexdigest()[:16]}
            _record(step, durability, asked)
        now = step.run.now()  # Read first: an event sent by now is in the inbox that we read next.
        resolution = await self._take_answer(step, durability, asked)
        if resolution is None and self.kind == "event":
            resolution = await self._take_event(step, durability, asked)
        if resolution is None and asked.get("wake_at", math.inf) <= now:
            resolution = Resolution(TimedOut(), {})
        if resolution is not None:
            durability.answers.close(asked["id"], resolution.source.get("answered"))
            return resolution
        await step.commit()
        raise Paused([interrupt_of(step.replay.asked or asked)])  # It may have a new schema.

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the answers."""
        schema: dict[str, Any] = json.loads(_schema_text(self._adapter))
        return schema

    def open(self, step: Step, durability: Durability, info: Any) -> AskedRecord:
        """Record the interrupt. It is durable after the next commit."""
        try:
            data = codec_for(Any).dump(info, "the interrupt's info")
        except UnstorableValueError as error:
            raise Abort(error) from None
        asked: AskedRecord = {
            "type": "asked",
            "address": step.address,
            "id": step.key[:16],
            "kind": self._interrupt_kind,
            "at": step.run.now(),
            "info": data,
        }
        add_shown(asked, codec_for(Any), info, data)
        if self.kind != "timer":
            asked["schema"] = self.schema()
        if self._for_user:
            asked["for_user"] = True
        if self._timeout is not None:
            asked["wake_at"] = asked["at"] + round(self._timeout * 1000)
        _record(step, durability, asked)
        return asked

    def accept(self, sent: Sent) -> Any:
        """An answer's or event's value. Raise ValueError or UnstorableValueError to refuse it."""
        types = self._answer_type, *self.inferred_types
        value = fail_fast_validator(self._adapter).validate_python(sent.value(*types), strict=False)
        if sent.classes is not None:
            # Validators may refuse an object of the declared type, but must not change it.
            original = sent.value(*types)
            if misfit(original, self._answer_type) is None and self._can_store(original):
                value = original
        if self._check is not None:
            self._check(value)
        self.codec.dump(value, "it")
        return value

    def _can_store(self, value: Any) -> bool:
        try:
            self.codec.dump_exactly(value)
        except UnstorableValueError:  # Such as an OrderedDict for a dict, which pydantic converts.
            return False
        return True

    def _why_refused(self, error: Exception) -> str:
        if isinstance(error, UnknownClassError):
            return why_not_admitted(error.name, describe(self._answer_type))
        return explain(error).rstrip(".")

    async def _take_answer(
        self, step: Step, durability: Durability, asked: AskedRecord
    ) -> Resolution | None:
        answers, id = durability.answers, asked["id"]
        while (given := answers.first_for(id)) is not None:
            sent = given.pending[id]
            try:
                value = self.accept(sent)
            except (ValueError, UnstorableValueError) as error:
                # Raising here would cancel siblings, perhaps in the middle of an approved call.
                answers.refuse(given, invalid_answer(asked, self._why_refused(error)))
                # A deploy may have changed the type. The Runner checks answers against the stored
                # schema first, so unless that is brought up to date, no answer might pass both.
                if asked["schema"] != self.schema():
                    asked = {**asked, "schema": self.schema()}
                    _record(step, durability, asked)
                continue
            if not await answers.accept(given, id):
                return None
            if id in given.pending:  # Or else the set was refused meanwhile.
                source: Annotations = {"answered": answers.digest(sent)}
                if given.actor is not None:
                    source["actor"] = given.actor
                return Resolution(value, source)
        return None

    async def _take_event(
        self, step: Step, durability: Durability, asked: AskedRecord
    ) -> Resolution | None:
        try:
            await durability.inbox.refresh()
        except Exception as error:
            raise Abort(error) from None
        while (index := durability.next_event(asked)) is not None:
            event = durability.inbox.events[index]
            try:
                value = self.accept(Sent(event["value"], event.get("classes")))
            except (ValueError, UnstorableValueError) as error:
                reason = self._why_refused(error)
                # In these two cases the event is right, and is kept for code that can take it.
                if isinstance(error, LostFieldError):
                    raise mismatch(step.address, f"its event cannot be loaded: {reason}") from None
                if self._answer_type is Any:
                    message = f"Step {step.address!r} cannot take its event: {reason}. Then resume."
                    raise Abort(UnstorableValueError(message)) from None
                _skip_event(step, durability, asked, index, reason)
            else:
                durability.use_event(index)
                return Resolution(value, {"letter": index})
        return None


def _skip_event(
    step: Step, durability: Durability, asked: AskedRecord, index: int, reason: str
) -> None:
    """Pass over an event that its sender could not check. Failing would fail every resume too."""
    event = durability.inbox.events[index]
    if not any(index in passed for passed in durability.restored.passed_events.values()):
        logger.warning("%s skips an ill-typed event: %s", step.address, reason)
    record: SkippedRecord = {
        "type": "skipped",
        "address": step.address,
        "letter": index,
        "at": step.run.now(),
        "reason": reason,
        "value": event["value"],
        "shown": None,  # Without its type, it is unknown which parts a client may see.
    }
    if asked["id"] in event.get("waits", ()):
        durability.use_event(index)
    else:
        record["kept"] = True
        durability.pass_event(index, asked)
    step.append(record)


def _record(step: Step, durability: Durability, asked: AskedRecord) -> None:
    step.append(asked)
    durability.note_asked(asked)


def invalid_answer(asked: AskedRecord, reason: str) -> InvalidAnswerError:
    """The error for an answer that an interrupt cannot take."""
    hint = _HINTS.get(asked["kind"], "Give a value that fits its answer_schema.")
    return InvalidAnswerError(
        f"The interrupt {asked['id']!r} at {asked['address']!r} cannot take this answer: "
        f"{reason}. {hint} The interrupt is still open."
    )


_HINTS = {
    "approval": "Answer True, False, Reject(reason) or Edit(arguments).",
    "unknown_outcome": "Answer Rerun() or Completed(result).",
    "timer": "Resume without an answer once it is due.",
}


@lru_cache(maxsize=1024)
def _adapter_for(answer_type: Any) -> TypeAdapter[Any]:
    if reason := why_unstorable(answer_type, "The answer"):
        raise DefinitionError(reason)
    return type_adapter(answer_type)


@lru_cache(maxsize=1024)
def _schema_text(adapter: TypeAdapter[Any]) -> str:
    return json.dumps(adapter.json_schema())
