"""A run whose events are read as they happen."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic

from adk.runner.result import Out_co, RunResult
from adk.runner.segment import Host, Segment
from graphflow.base.concurrency import task_group
from graphflow.errors import UsageError
from graphflow.runtime.observe.events import Event
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Reader, Subscription


class RunStream(Generic[Out_co]):
    """Iterate it for the run's events. A failure is raised after the last one, and by `result`."""

    def __init__(
        self, checkpoint_id: str, pipe: Pipe, get_result: Callable[[], RunResult[Out_co]]
    ) -> None:
        self.checkpoint_id = checkpoint_id
        self._events, self._get_result = Subscription(pipe), get_result

    def __aiter__(self) -> AsyncIterator[Event]:
        return Reader(self._events)

    async def result(self) -> RunResult[Out_co]:
        """Wait until the run ends or pauses. Events not read yet can still be read afterwards."""
        await self._events.settled()
        return self._get_result()


@asynccontextmanager
async def streaming(
    open: Callable[[Host], Awaitable[Segment | RunResult[Any]]],
    drive: Callable[[Segment | RunResult[Any]], Awaitable[RunResult[Any]]],
) -> AsyncIterator[RunStream[Any]]:
    """Drive a segment in the background for as long as the block lasts."""
    pipe = Pipe()
    opened = await open(Host(EventFeed(pipe.put, pipe.wait_for_room)))
    result: RunResult[Any]

    async def run() -> None:
        nonlocal result
        try:
            result = await drive(opened)
        except Exception as error:
            pipe.end(error)
        except BaseException:
            pipe.end(UsageError("The run was cancelled with its block, and has no result."))
            raise
        else:
            pipe.end()

    stream = RunStream(opened.checkpoint_id, pipe, lambda: result)
    async with task_group() as group:
        group.start_soon(run)
        try:
            yield stream
        finally:
            if isinstance(opened, Segment):
                opened.keeper.stop()
