"""A refused start or resume as JSON, and in the words of a caller who does not write Python."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from adk.wire.runs import ErrorJson
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError
from graphflow.values.schema import reasons_in

Spelling = Callable[[str | None, str], str]
"""Writes a choice of `on_changed=` for an address, or for all steps if that is None."""

# Only its text is left of a refusal that has come through a journal, a fleet or a child run.
_INVALID = re.compile(
    r"The interrupt .*? cannot take this answer: (?P<answer>.*)\. [^.]*\. [^.]* still open\."
    r"|The input must be .*?\. (?P<input>.*?)\.(?: \S+ is not a known key\..*)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class MismatchJson(ErrorJson):
    """The step at which a run no longer fits the code, and what each choice would do there."""

    address: str
    reason: str
    choices: dict[str, str]


@dataclass(frozen=True)
class ProblemJson:
    """What is wrong with one part of a value. A `path` also names the members of unions."""

    path: list[str]
    message: str


@dataclass(frozen=True)
class InvalidJson(ErrorJson):
    """The parts of an input or an answer that its type has refused, for a form to mark."""

    problems: list[ProblemJson]


def with_problems(error: ErrorJson) -> ErrorJson:
    """The error with its `problems`, if it is about a value that does not fit its type."""
    if (found := _INVALID.fullmatch(error.message)) is None:
        return error
    problems = [ProblemJson(*reason) for reason in reasons_in(found["answer"] or found["input"])]
    return InvalidJson(error.type_name, error.message, problems)


def mismatch_of(error: CheckpointMismatchError, spell: Spelling) -> MismatchJson:
    """The JSON form of a mismatch."""
    name = CheckpointMismatchError.__name__
    return MismatchJson(name, error.worded(spell), error.address, error.reason, error.choices)


def message_of(error: BaseException, spell: Spelling) -> str:
    """An error's message, with any advice on `on_changed=` in the caller's spelling."""
    if isinstance(error, CheckpointMismatchError):
        return error.worded(spell)
    if isinstance(error, InvalidAnswerError):
        return str(error).replace("on_changed='keep'", spell(None, "keep"))
    return str(error)
