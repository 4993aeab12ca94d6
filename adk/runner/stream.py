"""A run whose events are read as they happen."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Generic

from adk.runner.result import Out_co, RunResult
from adk.runner.segment import Segment
from graphflow.base.concurrency import task_group
from graphflow.errors import UsageError
from graphflow.runtime.observe.events import Event
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Reader, Subscription


class RunStream(Generic[Out_co]):
    """Iterate it for the run's events. A failure is raised after the last one, and by `result`."""

    def __init__(self, checkpoint_id: str, pipe: Pipe) -> None:
        self.checkpoint_id = checkpoint_id
        self._events = Subscription(pipe)
        self._result: RunResult[Out_co]

    def __aiter__(self) -> AsyncIterator[Event]:
        return Reader(self._events)

    async def result(self) -> RunResult[Out_co]:
        """Wait until the run ends or pauses. Events not read yet can still be read afterwards."""
        await self._events.settled()
        return self._result


@asynccontextmanager
async def streamed(
    open: Callable[[EventFeed], Awaitable[Segment | RunResult[Any]]],
    drive: Callable[[Segment | RunResult[Any]], Awaitable[RunResult[Any]]],
) -> AsyncIterator[RunStream[Any]]:
    """Drive a segment in the background for as long as the block lasts."""
    pipe = Pipe()
    feed = EventFeed(pipe.put, pipe.wait_for_room)
    opened = await open(feed)
    stream: RunStream[Any] = RunStream(opened.checkpoint_id, pipe)

    async def run() -> None:
        try:
            stream._result = await drive(opened)
        except Exception as error:
            pipe.end(error)
        except BaseException:
            pipe.end(UsageError("The run was cancelled with its block, and has no result."))
            raise
        else:
            pipe.end()

    async with task_group() as group:
        group.start_soon(run)
        try:
            yield stream
        finally:
            if isinstance(opened, Segment):
                opened.control.stop()
