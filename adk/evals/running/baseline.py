"""Comparing a report with a saved one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from pydantic_evals.evaluators import EvaluatorSpec
from pydantic_evals.reporting import EvaluationReportAdapter, ReportCase

from adk.evals.files import write_whole
from adk.evals.running.rehearsing import Report
from graphflow.errors import InvalidValueError

_ROUNDING = 1e-9


def regressions(
    report: Report, baseline: Report | None = None, *, tolerance: float = 0
) -> list[str]:
    """What is worse than in the baseline, a line for each. Without one, all that has failed.

    A crash always counts, and so does a case or an evaluation that only the baseline has.
    A score counts if it has fallen by more than `tolerance`.
    """
    if not tolerance >= 0:
        raise InvalidValueError(f"The tolerance is a number of 0 or more, not {tolerance!r}.")
    found = crashes(report)
    earlier = {case.name: case for case in baseline.cases} if baseline else {}
    for case in report.cases:
        found += (
            f"{case.name}: {what}" for what in _worse(case, earlier.get(case.name), tolerance)
        )
    ran = {case.name for case in report.cases} | {case.name for case in report.failures}
    return found + [f"{name}: the case is missing" for name in earlier if name not in ran]


def crashes(report: Report) -> list[str]:
    """The cases and the evaluators that gave no result."""
    found = [f"{case.name}: {case.error_message}" for case in report.failures]
    for case in report.cases:
        found += (
            f"{case.name}: {failure.name} crashed: {failure.error_message}"
            for failure in case.evaluator_failures
        )
    return found + [
        f"{failure.name} crashed: {failure.error_message}"
        for failure in report.report_evaluator_failures
    ]


def read_baseline(path: Path) -> Report:
    """Read what `write_baseline` has written."""
    try:
        return EvaluationReportAdapter.validate_python(json.loads(path.read_bytes()))
    except OSError as error:
        raise InvalidValueError(f"Cannot read the baseline {path}: {error.strerror}.") from None
    except ValueError:
        raise InvalidValueError(
            f"{path} is no baseline, or is damaged. Restore it, or delete it and save a new one."
        ) from None


def write_baseline(path: Path, report: Report) -> None:
    """Save a report as pydantic-evals' own JSON."""
    # pydantic's own writer refuses half a surrogate pair, which a model can write.
    data = EvaluationReportAdapter.dump_python(report, mode="json")
    write_whole(path, json.dumps(data, ensure_ascii=False, indent=2) + "\n")


def _worse(
    case: ReportCase[Any, Any, Any], earlier: ReportCase[Any, Any, Any] | None, tolerance: float
) -> Iterator[str]:
    assertions, scores = (earlier.assertions, earlier.scores) if earlier else ({}, {})
    for name, result in case.assertions.items():
        was = assertions.get(name)
        is_known = was is not None and not was.value and _same(was.source, result.source)
        if not (result.value or is_known):
            yield f"{name} failed{f': {result.reason}' if result.reason else ''}"
    for name, score in case.scores.items():
        if name in scores and scores[name].value - score.value > tolerance + _ROUNDING:
            yield f"{name} fell from {scores[name].value:g} to {score.value:g}"
    if not case.evaluator_failures:  # Those are named already.
        missing = (assertions.keys() - case.assertions) | (scores.keys() - case.scores)
        yield from (f"{name} is missing" for name in sorted(missing))


def _same(saved: EvaluatorSpec, current: EvaluatorSpec) -> bool:
    """Whether an evaluator is the one of the baseline, whose arguments have been through JSON."""
    return to_json(saved, serialize_unknown=True) == to_json(current, serialize_unknown=True)
