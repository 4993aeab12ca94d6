"""What the compiler reports. Each code is explained in docs/compile-errors.md."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from graphflow.errors import DefinitionError

Code = Literal[
    "unknown-node",
    "duplicate-name",
    "reserved-name",
    "bad-node",
    "bad-edge",
    "unreachable",
    "dead-end",
    "endless-loop",
    "timing",
    "too-deep",
    "type-mismatch",
    "unchecked-edge",
    "unresolved-type",
    "unfit-input",
    "route-mismatch",
    "missing-merge",
    "merge-conflict",
    "missing-concat",
    "bad-state",
    "state-mismatch",
    "deps-mismatch",
    "unknown-field",
    "field-conflict",
    "missing-field",
    "unordered-input",
    "cycle",
]
_MAX_SHOWN = 50


Site = tuple[str, int]
"""A file and a line of the user's code."""


def calling_site() -> Site:
    """The file and line from which the calling function was itself called."""
    frame = sys._getframe(2)  # noqa: SLF001 (It is documented, and makes only that one frame.)
    return frame.f_code.co_filename, frame.f_lineno


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """One wiring mistake, with the line that made it."""

    code: Code
    message: str
    hint: str
    nodes: tuple[str, ...]
    types: tuple[Any, ...]
    """For a value that does not fit: its type, and then the type that is asked for."""
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: [{self.code}] {self.message}\n    {self.hint}"


class CompileError(DefinitionError):
    """A Chain, Graph or Workflow is wired wrongly. `problems` has every mistake."""

    def __init__(self, name: str, problems: Sequence[Problem]) -> None:
        super().__init__(name, problems)
        self.name = name
        self.problems = tuple(problems)

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.name!r} has {count} problem{'s' * (count > 1)}:"]
        lines += map(str, self.problems[:_MAX_SHOWN])
        if count > _MAX_SHOWN:
            lines.append(f"... and {count - _MAX_SHOWN} more, in this error's .problems")
        return "\n".join(lines)


class ProblemReport:
    """Collects a compile's problems, so that the user gets all of them at once."""

    def __init__(self, *, strict: bool) -> None:
        self.strict = strict
        self.problems: list[Problem] = []

    def add(
        self,
        code: Code,
        site: Site,
        message: str,
        hint: str,
        nodes: Iterable[str] = (),
        types: Iterable[Any] = (),
    ) -> None:
        """Note a problem."""
        self.problems.append(
            Problem(
                code=code,
                message=message,
                hint=hint,
                nodes=tuple(nodes),
                types=tuple(types),
                file=site[0],
                line=site[1],
            )
        )

    def raise_if_any(self, name: str) -> None:
        """Raise all the problems, in the order of the user's code."""
        if self.problems:
            distinct = {str(problem): problem for problem in self.problems}.values()
            raise CompileError(name, sorted(distinct, key=attrgetter("file", "line")))
