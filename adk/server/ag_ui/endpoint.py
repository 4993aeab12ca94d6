"""The AG-UI route. AG-UI's thread is our conversation."""

import logging
from typing import Annotated, Any

from ag_ui import core as ui
from fastapi import APIRouter, Path, Response

from adk.server.ag_ui.inputs import input_of, session_of
from adk.server.ag_ui.translation import EventTranslator
from adk.server.errors import ApiError
from adk.server.http.dependencies import STREAM_SLOT, Actor, PathPart, ServiceDep
from adk.server.http.responses import EVENT_STREAM, event_stream, sse_message
from adk.server.service.service import Service, StreamEnd
from adk.server.service.target import ServedTarget
from adk.stores.store import UNFINISHED
from adk.wire.runs import RunJson
from graphflow.runtime.observe.events import Event, RunInterrupted
from graphflow.values.delta import to_text

logger = logging.getLogger("graphflow")
router = APIRouter()


@router.post(
    "/ag-ui/{target}",
    dependencies=[STREAM_SLOT],
    response_class=Response,
    responses=EVENT_STREAM,
)
async def run_ag_ui(
    service: ServiceDep,
    actor: Actor,
    name: Annotated[PathPart, Path(alias="target")],
    request: ui.RunAgentInput,
) -> Response:
    """Run a target for an AG-UI client, or resume the thread's paused run."""
    target = service.target(name)
    id, earlier = await _begin(service, target, request, actor)
    translator = EventTranslator(request, id, earlier)

    def encode(event: Event | StreamEnd) -> bytes:
        return b"".join(map(_message, translator.of(event)))

    events = service.follow(target, id, earlier[-1].seq if earlier else 0)
    return event_stream(events, encode, first=_message(translator.first()))


async def _begin(
    service: Service, target: ServedTarget, request: ui.RunAgentInput, actor: str | None
) -> tuple[str, list[Event]]:
    """Return the id of the run to follow, and those of its events that the client has had."""
    thread = request.thread_id
    runs = (await service.page(target=target.name, conversation_id=thread, limit=100)).runs
    if any(run.checkpoint_id == request.run_id for run in runs) and not request.resume:
        return request.run_id, []  # The request is being repeated.
    unfinished = [run for run in runs if run.status in UNFINISHED]
    if not (unfinished or (runs and request.resume)):
        value, id = await input_of(target, request), request.run_id
        session = session_of(request)
        await service.start(
            target, value, checkpoint_id=id, conversation_id=thread, session=session
        )
        return id, []
    id = (unfinished or runs)[0].checkpoint_id
    run = await service.run(target, id)
    if not run.settled:
        message = f"Run {id!r} of this thread is still going on. Wait for it, or cancel it."
        raise ApiError(409, "RunConflictError", message)
    earlier = [event async for event in (await service.handle(target, id)).events()]
    if run.status == "interrupted":
        await _answer(service, target, run, request.resume or [], actor)
    else:  # It was answered elsewhere, so the client has not seen the events since it paused.
        while earlier and not isinstance(earlier[-1], RunInterrupted):
            earlier.pop()
    return id, earlier


async def _answer(
    service: Service,
    target: ServedTarget,
    run: RunJson,
    entries: list[ui.ResumeEntry],
    actor: str | None,
) -> None:
    """Resume with the client's answers. An interrupt that has no entry stays open."""
    kinds = {interrupt.id: interrupt.kind for interrupt in run.for_a_person}
    answers: dict[str, Any] = {}
    for entry in entries:
        if (id := entry.interrupt_id) not in kinds:
            logger.warning("Run %r has no open interrupt %.80r", run.checkpoint_id, id)
        elif entry.status == "resolved":
            answers[id] = entry.payload
        elif kinds[id] == "approval":
            answers[id] = False
        else:  # The client has declined to give an answer that the run needs.
            await target.runner.cancel(run.checkpoint_id)
            return
    if answers:
        await service.resume(target, run.checkpoint_id, answers, actor)


def _message(event: ui.BaseEvent) -> bytes:
    return sse_message(to_text(event.model_dump(mode="json", by_alias=True)))
