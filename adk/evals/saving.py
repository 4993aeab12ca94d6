"""From a stored run to a case, in the form that pydantic-evals reads."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from adk.errors import RunConflictError
from adk.evals.files import add_case
from adk.runner.client import RunClient
from adk.runner.feedback import rating_of
from adk.runner.recorder import record
from adk.runner.recording import Recording
from graphflow.base.validate import checked_id
from graphflow.messages.as_data import text_if_reply
from graphflow.values.delta import Data
from graphflow.values.display import untagged

SPAN_PREFIX = "graphflow.rehearsal."
"""The prefix of the span attributes that say how a rehearsal compares with its recording."""


async def save_case(
    runner: RunClient, checkpoint_id: str, path: str | PathLike[str], *, name: str | None = None
) -> None:
    """Add a stored run, with its recording, to a YAML or JSON file of cases, or make that file.

    The case is named after the run, unless you give a `name`.
    """
    add_case(Path(path), await case_of(runner, checkpoint_id, name))


async def case_of(runner: RunClient, checkpoint_id: str, name: str | None = None) -> dict[str, Any]:
    """A stored run as a case. It passes if a good run is repeated, or a bad one is not."""
    recording = await record(runner.store, checked_id(checkpoint_id), {})
    if recording.status in ("queued", "running"):
        raise RunConflictError(
            f"Run {checkpoint_id!r} is {recording.status}. Save it once it stops."
        )
    feedback = await runner.feedback(checkpoint_id)
    case: dict[str, Any] = {"name": name or checkpoint_id, "inputs": shown_input(recording)}
    not_empty = _expect("not_empty", empty=False)
    if recording.status not in ("completed", "interrupted"):
        case["evaluators"] = [_expect("completes", completed=True), not_empty]
    elif feedback and rating_of(feedback) == "negative":
        case["evaluators"] = [_expect("not_repeated", repeated=False), not_empty]
    else:
        output = text_if_reply(recording.output)
        case["evaluators"] = [
            _expect("same_calls", same_calls=True),
            _expect("same_session", same_session=True),
        ]
        # A model words its answer anew each time.
        has_model = (
            recording.kind == "agent" or recording.model_calls or recording.usage.total_tokens
        )
        if isinstance(output, int) or (output is not None and not has_model):
            case["expected_output"] = output
            case["evaluators"].append("EqualsExpected")
        elif not has_model and recording.status == "completed":  # None stands for no expectation.
            case["evaluators"].append({"Equals": {"value": None}})
        elif recording.status == "completed":
            case["evaluators"].append(_expect("same_answer", same_answer=True))
    scores = [{"score": given.score, "comment": given.comment} for given in feedback]
    case["metadata"] = {"feedback": scores} if scores else {}
    case["metadata"]["recording"] = recording.model_dump()
    plain: dict[str, Any] = json.loads(json.dumps(case))  # No tuples, and no shared parts.
    return plain


def shown_input(recording: Recording) -> Data:
    """A recorded input as a person would type it."""
    return untagged(recording.input)


def _expect(name: str, **facts: bool) -> dict[str, Any]:
    query = {"has_attributes": {SPAN_PREFIX + fact: value for fact, value in facts.items()}}
    return {"HasMatchingSpan": {"evaluation_name": name, "query": query}}
