"""A clock that tests move by hand."""

from datetime import UTC, datetime, timedelta

from graphflow.base.validate import Duration, seconds


class FakeClock:
    """Pass it as a Runner's `clock=`. Timers and interrupts' timeouts fall due as it advances."""

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self._now = start

    def __call__(self) -> datetime:
        return self._now

    def advance(self, duration: Duration) -> None:
        """Move the time forward."""
        self._now += timedelta(seconds=seconds(duration))
