"""The time, as a datetime and as the milliseconds since 1970 that records hold."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]


def system_clock() -> datetime:
    """The time now."""
    return datetime.now(UTC)


def in_millis(clock: Clock) -> Callable[[], int]:
    """The same clock in milliseconds. Every step asks, so the real clock makes no datetime."""
    return _system_millis if clock is system_clock else lambda: to_millis(clock())


def _system_millis() -> int:
    return time.time_ns() // 10**6


def now_millis(clock: Clock) -> int:
    """A clock's time in milliseconds."""
    return in_millis(clock)()


def to_millis(moment: datetime) -> int:
    """A datetime in milliseconds since 1970."""
    return int(moment.timestamp() * 1000)


def from_millis(millis: int) -> datetime:
    """The datetime, in UTC, of milliseconds since 1970."""
    return datetime.fromtimestamp(millis / 1000, UTC)
