"""What the compiler reports. Each code is explained in docs/compile-errors.md."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Literal, NamedTuple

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
    "unfit-input",
    "route-mismatch",
    "missing-merge",
    "merge-conflict",
    "missing-concat",
    "bad-state",
    "state-mismatch",
    "unknown-field",
    "field-conflict",
    "missing-field",
    "unordered-input",
    "cycle",
]
_MAX_SHOWN = 50


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


def calling_site() -> Site:
    """The line that called into the builders."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("graphflow.compose."):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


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


class Report:
    """Collects problems."""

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
                file=site.file,
                line=site.line,
            )
        )

    def raise_if_any(self, name: str) -> None:
        """Raise all the problems, in the order of the user's code."""
        if self.problems:
            distinct = {str(problem): problem for problem in self.problems}.values()
            raise CompileError(name, sorted(distinct, key=lambda each: (each.file, each.line)))


def closest(name: object, known: Iterable[object]) -> str | None:
    """The known name that was most likely meant."""
    by_folded = {each.casefold(): each for each in known if isinstance(each, str)}
    guesses = get_close_matches(str(name).casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[guesses[0]] if guesses else None


def suggest(name: object, known: Iterable[object], what: str) -> str:
    """A hint for an unknown name. `what` introduces the known ones, as in "Its fields are"."""
    known = list(known)
    guess = closest(name, known)
    return f"Did you mean {guess!r}?" if guess else f"{what} {listed(known)}."


def listed(names: Iterable[object]) -> str:
    """Names for a sentence, cut short if there are many."""
    shown = [repr(name) for name in names]
    if len(shown) > 9:
        shown[8:] = [f"{len(shown) - 8} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]])) or "none"
