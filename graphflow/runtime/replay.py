"""Answering a step from its past, and noticing when the past no longer fits."""

import math
from typing import TYPE_CHECKING, Any

from graphflow.base.clock import from_millis
from graphflow.errors import CheckpointMismatchError, StepError
from graphflow.journal.records import Record
from graphflow.messages.usage import Usage
from graphflow.runtime.past import Past
from graphflow.runtime.signals import Abort, Interrupt, Paused
from graphflow.typecheck import describe
from graphflow.values.codec import Codec, codec_for
from graphflow.values.delta import Data
from graphflow.values.display import untagged
from graphflow.values.parts import same
from graphflow.values.schema import explain

if TYPE_CHECKING:
    from graphflow.runtime.step import Step

NOT_RECALLED = object()


def recall(step: "Step") -> Any:
    """Return or raise what the step came to before, or return NOT_RECALLED if it has to run."""
    run, work, past = step.run, step.work, step.past
    if past is not None and past.outcome is not None:
        enters = run.checking == "rerun" or (run.checking and step.parent is None)
        if enters and _reruns(step, past.outcome):
            return NOT_RECALLED
        return _replay(step, past.outcome)
    if run.checking:
        if not (work.container or (work.reruns and past is not None)):
            run.checked_to = run.checked_to or step.address
            raise Paused
    elif past is not None and past.waiting is not None:
        questions = [run.questions.get(id) for id in past.waiting["ids"]]
        if all(question and not run.is_due(question) for question in questions):
            _count(step, past.waiting)
            raise Paused(interrupt_of(question) for question in questions if question)
        past.waiting = None  # A second try in this process must get in too.
    elif run.stop_at and not step.scope.in_agent and not (past and past.stored):
        raise Paused
    return NOT_RECALLED


def load(codec: Codec, data: Data, address: str) -> Any:
    """Load a stored value, or end the run because its type has changed."""
    try:
        return codec.load(data)
    except (ValueError, TypeError) as error:
        reason = f"its stored value is no {describe(codec.declared)} ({explain(error)})"
        raise mismatch(address, reason) from None


def mismatch(address: str, reason: str) -> Abort:
    """The signal that ends a run whose journal no longer fits."""
    return Abort(CheckpointMismatchError(address, reason))


def expect_no_more(step: "Step", instead: str, *, before: float = math.inf) -> None:
    """End the run if the journal has a step here that the code has passed over."""
    for name, past in (step.unreached or {}).items():
        if past.order >= before:
            return
        if past.stored and not name.startswith(":"):
            raise mismatch(f"{step.address}/{name}", f"the run took it, but the code {instead}")


def compare(step: "Step", result: Any) -> None:
    """End a check if the step's result is not the stored one."""
    outcome = step.past.outcome if step.past else None
    if outcome is None:
        raise Paused  # The stored run got no further.
    stored = load(step.work.codec, outcome["value"], step.address)
    if result != stored and not same(result, stored):
        raise mismatch(step.address, f"it gave {stored!r:.200}, and now gives {result!r:.200}")


def interrupt_of(question: Record) -> Interrupt:
    """The public form of an "asked" record."""
    return Interrupt(
        id=question["id"],
        kind=question["kind"],
        info=_info_of(question["info"]),
        address=question["address"],
        answer_schema=question.get("schema"),
        wake_at=from_millis(question["wake_at"]) if "wake_at" in question else None,
    )


def _info_of(data: Data) -> Any:
    try:
        return codec_for(Any).load(data)
    except ValueError:  # A process that only lists pauses need not know the run's own types.
        return untagged(data)


def _reruns(step: "Step", outcome: Record) -> bool:
    if outcome.get("given") != step.notes.get("given"):
        raise mismatch(step.address, "it is now given other input than it was")
    return outcome["type"] == "done" and (step.work.container or step.work.reruns)


def _replay(step: "Step", outcome: Record) -> Any:
    _count(step, outcome)
    if outcome["type"] == "failed":
        raise StepError(*outcome["error"])
    if step.run.journal is None:  # A retry in a bare invoke keeps the values themselves.
        return outcome["value"]
    return load(step.work.codec, outcome["value"], step.address)


def count_passed_over(step: "Step", pasts: dict[str, Past]) -> None:
    """Count the tokens and updates of finished steps that this attempt had no need to replay."""
    for past in pasts.values():
        if past.outcome is not None:
            _count(step, past.outcome)
        else:
            count_passed_over(step, past.children)


def _count(step: "Step", record: Record) -> None:
    if "usage" in record:  # Taken out, so that a second try does not count it again.
        step.spend(Usage(*record.pop("usage")))
    if "updated" in record:
        step.see(record["updated"])
