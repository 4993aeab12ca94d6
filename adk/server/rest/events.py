"""A run's events, as server-sent events."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from adk.server.http.dependencies import STREAM_SLOT, RunId, ServiceDep
from adk.server.http.responses import EVENT_STREAM, event_stream, message
from adk.server.service.following import StreamEnd, follow
from graphflow.runtime.observe.events import Event
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json

router = APIRouter()


@router.get(
    "/runs/{checkpoint_id}/events",
    dependencies=[STREAM_SLOT],
    response_class=Response,
    responses=EVENT_STREAM,
)
async def stream_events(
    service: ServiceDep,
    id: RunId,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
) -> Response:
    """The events after the given one. The last, of the kind "end", has the run as it then is."""
    target, _ = await service.find(id)
    return event_stream(follow(service, target, id, last_event_id or after), _message)


def _message(item: Event | StreamEnd) -> bytes:
    if isinstance(item, StreamEnd):
        return message(to_text({"kind": "end", **to_display_json(item)}))
    return message(item.to_json(), item.seq)
