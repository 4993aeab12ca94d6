"""From case files to a data set."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_evals import Dataset
from pydantic_evals.evaluators import ReportEvaluator

from adk.evals.files import case_files, read_data
from graphflow.errors import InvalidValueError
from graphflow.values.schema import explain

Cases = Dataset[Any, Any, Any]


def load_cases(path: str | PathLike[str], *, evaluators: Sequence[Any] = ()) -> Cases:
    """Read a YAML or JSON file of cases, or all those in a folder.

    `evaluators` are your own classes and functions, which the files refer to by name.
    """
    path = Path(path)
    parts = [_load_file(file, evaluators) for file in case_files(path)]
    for part in parts:
        for case in part.cases:  # A file's evaluators are for its own cases only.
            case.evaluators += part.evaluators
    try:
        return Cases(
            name=path.resolve().stem,
            cases=[case for part in parts for case in part.cases],
            report_evaluators=[found for part in parts for found in part.report_evaluators],
        )
    except ValueError as error:
        raise InvalidValueError(f"{path}: {error}. Rename one of the two.") from None


def _load_file(path: Path, evaluators: Sequence[Any]) -> Cases:
    data = read_data(path)
    of_reports = [kind for kind in evaluators if _is_for_reports(kind)]
    of_cases = [kind for kind in evaluators if kind not in of_reports]
    try:
        return Cases.from_dict(data, of_cases, of_reports, default_name=path.stem)
    except ValidationError as error:
        reason = explain(error)
    except ExceptionGroup as group:
        reason = str(group.exceptions[0]).partition(" If you are trying")[0]
    except ValueError as error:
        reason = str(error)
    raise InvalidValueError(f"{path}: {reason}")


def _is_for_reports(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, ReportEvaluator)
