"""The stores' cursors: a row's number, with its time in front if a list is sorted by time."""

import re
from datetime import UTC, datetime, timedelta

from graphflow.errors import InvalidValueError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[0-9]{1,18}")
_TIMED = re.compile(r"(-?[0-9]{1,18})_([0-9]{1,18})")


def to_micros(time: datetime) -> int:
    """Return the microseconds since 1970."""
    return (time - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """Return the time that lies so many microseconds after 1970."""
    return _EPOCH + micros * _MICROSECOND


def timed_cursor(time: datetime, number: int) -> str:
    """Return the cursor of a row in a list that is sorted by time, and then by number."""
    return f"{to_micros(time)}_{number}"


def parse_cursor(cursor: str) -> int:
    """Return the number that a cursor stands for."""
    if not _NUMBER.fullmatch(cursor):
        raise _not_a_cursor(cursor)
    return int(cursor)


def parse_timed_cursor(cursor: str) -> tuple[datetime, int]:
    """Return the time and the number that a `timed_cursor` stands for."""
    if not (match := _TIMED.fullmatch(cursor)):
        raise _not_a_cursor(cursor)
    try:
        return from_micros(int(match[1])), int(match[2])
    except OverflowError:
        raise _not_a_cursor(cursor) from None


def _not_a_cursor(cursor: str) -> InvalidValueError:
    return InvalidValueError(
        f"{cursor!r} is not a cursor. Pass the `cursor` of the last one that was listed."
    )
