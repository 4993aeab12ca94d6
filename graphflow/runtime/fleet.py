"""What steps need of a fleet, when their run is one of many on many machines."""

from collections.abc import Awaitable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from graphflow.runtime.step import Step
from graphflow.runtime.work import Work


class Fleet(Protocol):
    """A worker gives one to each run that it drives."""

    def slot(
        self, name: str, concurrency: int | None, rate_limit: float | None
    ) -> AbstractAsyncContextManager[None]:
        """Wait until an attempt may start, counting all that have this name on any machine."""

    def elsewhere(self, step: Step, work: Work[Any, Any], value: Any) -> Awaitable[Any] | None:
        """Do an agent's or tool's work on another machine, or return None if it belongs here."""
