"""The executor that runs segments in this process."""

from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

from adk.runner.opener import RunOpener
from adk.runner.result import RunResult
from adk.runner.segment import Segment

if TYPE_CHECKING:
    from adk.runner.worker import Dispatcher, WorkerSetup


class LocalExecutor:
    """A call drives its own segment, and a worker drives those that it starts or finds."""

    waker = None

    def __init__(self, opener: RunOpener) -> None:
        self.opener = opener

    async def prepare(self, options: Mapping[str, Any]) -> None:
        """Do nothing, since this process can serve any call."""

    def drive(self, segment: Segment) -> Awaitable[RunResult[Any]]:
        """Run the segment in the caller's task."""
        return segment.drive()

    async def open_dispatcher(self, setup: "WorkerSetup") -> "Dispatcher":
        """Make the dispatcher of a new worker."""
        from adk.runner.local_dispatcher import LocalDispatcher

        return LocalDispatcher(self.opener, setup)
