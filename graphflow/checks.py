"""Checks that the options of many classes share. Each option is passed under its own name."""

from graphflow.errors import DefinitionError
from graphflow.runtime.waits import Duration, checked_seconds


def check_counts(least: int = 1, /, **counts: object) -> None:
    """Refuse what is no whole number from `least` up."""
    for name, count in counts.items():
        if type(count) is not int or count < least:
            raise DefinitionError(f"{name}= must be a whole number from {least} up, not {count!r}.")


def check_limits(**limits: object) -> None:
    """Refuse what is neither a whole number from 1 up nor None, which stands for no limit."""
    check_counts(**{name: limit for name, limit in limits.items() if limit is not None})


def positive_seconds(duration: Duration, what: str) -> float:
    """A duration in seconds, which cannot be zero."""
    if not (amount := checked_seconds(duration, what)):
        raise DefinitionError(f"{what} must be above zero.")
    return amount
