"""Following a run to the point at which it ends or needs an answer."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from adk.server.errors import ApiError
from adk.server.service.service import Service
from adk.server.service.target import ServedTarget
from adk.wire.runs import ErrorJson, RunJson
from graphflow.runtime.observe.events import Event


@dataclass(frozen=True)
class StreamEnd:
    """The run as it then stands, and why it cannot go on or be read, if that is so."""

    run: RunJson | None
    error: ErrorJson | None


async def follow(
    service: Service, target: ServedTarget, id: str, after: int
) -> AsyncGenerator[Event | StreamEnd, None]:
    """Yield the events whose `seq` is above `after`, and then an End."""
    handle, end = await service.handle(target, id), None
    try:
        # Someone may resume the run while it is being read, so an End stands only if no event
        # has come after it.
        while True:
            async for event in handle.events(after=after):
                after, end = event.seq, None
                yield event
            if end is not None:
                break
            rejection = await service.settle(target, id, 1)
            run = await service.run(target, id)
            if rejection or run.settled:
                end = StreamEnd(run, rejection.error if rejection else None)
    except Exception as error:
        end = StreamEnd(None, ApiError.of(error).error)
    yield end
