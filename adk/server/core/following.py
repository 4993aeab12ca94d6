"""Following a run to the point at which it ends or needs an answer."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from adk.server.core.refusal import Refusal
from adk.server.core.served import Served
from adk.server.core.service import Service
from adk.wire.runs import Error, Run
from graphflow.runtime.observe.events import Event


@dataclass(frozen=True)
class End:
    """The run as it then stands, and why it cannot go on or be read, if that is so."""

    run: Run | None
    error: Error | None


async def follow(
    service: Service, target: Served, id: str, after: int
) -> AsyncGenerator[Event | End, None]:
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
            refusal = await service.settle(target, id, 1)
            run = await service.run(target, id)
            if refusal or run.settled:
                end = End(run, refusal.error if refusal else None)
    except Exception as error:
        end = End(None, Refusal.of(error).error)
    yield end
