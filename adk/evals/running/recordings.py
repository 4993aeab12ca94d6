"""The recording that a case is rehearsed from."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from pydantic_evals import Case

from adk.evals.saving import shown_input
from adk.runner.recording import INTERRUPTS, VERSION, RecordedCall, Recording, comparable
from adk.runner.target import Target
from adk.wire.inputs import InputReader
from graphflow.errors import InvalidValueError
from graphflow.values.display import to_display_json
from graphflow.values.schema import explain


def recording_for(case: Case[Any, Any, Any], target: Target) -> Recording:
    """The case's own recording with the case's input, or an empty one if it was typed by hand."""
    given = case.metadata.get("recording") if isinstance(case.metadata, dict) else None
    if given is None:
        return Recording(
            version=VERSION,
            checkpoint_id="",
            target=target.name,
            kind=target.work.kind,
            input=_stored_input(case, target),
            status="completed",
        )
    try:
        recording = Recording.model_validate(given)
    except ValidationError as error:
        raise InvalidValueError(f"Its recording cannot be read. {explain(error)}.") from None
    if comparable(to_display_json(case.inputs)) == comparable(shown_input(recording)):
        return recording
    calls = [*filter(_goes_by_its_input, recording.calls)]
    edited = {"input": _stored_input(case, target), "calls": calls, "checksums": {}}
    return recording.model_copy(update=edited)


def _stored_input(case: Case[Any, Any, Any], target: Target) -> Any:
    reader = InputReader(target.work.input_type)
    try:
        return target.inputs.dump(reader.load(to_json(case.inputs)))
    except InvalidValueError as error:
        if reader.takes_text and not isinstance(case.inputs, list):
            raise InvalidValueError(f"{error} If it is text, put it in quotes.") from None
        raise


def _goes_by_its_input(call: RecordedCall) -> bool:
    """Others, such as nodes, are found by their place, which holds only for the recorded input."""
    marks = call.arguments, call.digest, call.fingerprint
    return call.kind in INTERRUPTS or any(mark is not None for mark in marks)
