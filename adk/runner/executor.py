"""What a Runner needs of whatever drives its segments."""

from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from adk.runner.client import Waker
from adk.runner.opener import RunOpener
from adk.runner.result import RunResult
from adk.runner.segment import Segment

if TYPE_CHECKING:
    from adk.runner.worker import Dispatcher, WorkerSetup


class Executor(Protocol):
    """Decides where one target's segments run: in this process, or on a fleet's workers."""

    @property
    def opener(self) -> RunOpener:
        """Makes the segments."""

    @property
    def waker(self) -> Waker | None:
        """Tells the workers about events and cancels, unless they poll the store."""

    async def prepare(self, options: Mapping[str, Any]) -> None:
        """Raise if a call with these options cannot be served. Nothing is stored before this."""

    def drive(self, segment: Segment) -> Awaitable[RunResult[Any]]:
        """Have the run go on, and wait as `Runner.run` does.

        Its events go to `segment.events`, and `segment.keeper.stop()` cancels it.
        """

    async def open_dispatcher(self, setup: "WorkerSetup") -> "Dispatcher":
        """Begin to take runs for a new worker."""
