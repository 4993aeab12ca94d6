"""A refused resume as JSON, and in the words of a caller who does not write Python."""

from collections.abc import Callable
from dataclasses import dataclass

from adk.wire.runs import ErrorJson
from graphflow.errors import CheckpointMismatchError, InvalidAnswerError

Spelling = Callable[[str | None, str], str]
"""Writes a choice of `on_changed=` for an address, or for all steps if that is None."""


@dataclass(frozen=True)
class MismatchJson(ErrorJson):
    """The step at which a run no longer fits the code, and what each choice would do there."""

    address: str
    reason: str
    choices: dict[str, str]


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
