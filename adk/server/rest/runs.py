"""Routes that start, read, follow and control one run."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, Query, Request, Response
from pydantic import BaseModel, Field

from adk.runner.options import IfPaused, When
from adk.server.errors import ApiError
from adk.server.http.dependencies import STREAM_SLOT, PathPart, RunDep, StaffService, ViewDep
from adk.server.http.responses import EVENT_STREAM, event_stream, sse_message
from adk.server.service.comparison import ComparisonJson, compare
from adk.server.service.service import MAX_WAIT, StreamEnd
from adk.server.service.view import FoundRun, View
from adk.wire.runs import RunJson
from graphflow.base.concurrency import task_group
from graphflow.journal.records import Choice
from graphflow.runtime.observe.events import Event
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json

router = APIRouter()


class StartJson(BaseModel, extra="forbid"):
    """A new run. Its `input` has to fit the target's `input_schema`."""

    input: Any = None
    target: str | None = None
    checkpoint_id: str | None = None
    conversation_id: str | None = None
    if_paused: IfPaused = "raise"
    session: dict[str, Any] | None = None
    labels: Annotated[dict[str, str], Field(fail_fast=True)] | None = None


class ResumeJson(BaseModel, extra="forbid"):
    """Answers, by the ids of their interrupts, and what to do with steps that no longer match."""

    answers: dict[str, Any] = {}
    on_changed: Choice | Annotated[dict[str, Choice], Field(fail_fast=True)] | None = None


class CancelJson(BaseModel, extra="forbid"):
    """At which point to stop, and for how many seconds to wait for it."""

    when: When = "now"
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class ForkJson(BaseModel, extra="forbid"):
    """A copy of a run, up to just before the step whose address is `at`."""

    at: str | None = Field(default=None, min_length=1)
    new_id: str | None = None


@dataclass
class _Waiter:
    """Holds a response back for as long as `?wait=` allows."""

    view: View
    request: Request
    seconds: float

    async def reply(self, run: FoundRun, *, resumed: bool = False) -> RunJson:
        """The run, once it has settled, the time is up or the client has left."""
        if self.seconds and (rejection := await self._wait(run)) and resumed:
            raise rejection
        return await self.view.run(run)

    async def _wait(self, run: FoundRun) -> ApiError | None:
        async def cancel_on_disconnect() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        rejection = None
        async with task_group() as group:
            group.start_soon(cancel_on_disconnect)
            rejection = await self.view.wait(run, self.seconds)
            group.cancel_scope.cancel()
        return rejection


async def _waiter(
    view: ViewDep,
    request: Request,
    wait: Annotated[
        float,
        Query(
            ge=0, le=MAX_WAIT, description="Seconds to wait for the run to end or need a person."
        ),
    ] = 0,
) -> AsyncIterator[_Waiter]:
    with view.stream_slot() if wait else nullcontext():
        yield _Waiter(view, request, wait)


Waiter = Annotated[_Waiter, Depends(_waiter)]
_EXISTS: dict[int | str, Any] = {200: {"model": RunJson, "description": "It was started already."}}


@router.post("/runs", status_code=201, responses=_EXISTS)
async def start_run(
    view: ViewDep, waiter: Waiter, response: Response, start: StartJson | None = None
) -> RunJson:
    """Start a run. With a `checkpoint_id`, the request can be repeated and starts only one."""
    start = start or StartJson()
    target = view.target(start.target)
    run, is_new = await view.start(
        target,
        target.input_from(start.input),
        checkpoint_id=start.checkpoint_id,
        conversation_id=start.conversation_id,
        if_paused=start.if_paused,
        session=start.session,
        labels=start.labels,
    )
    if not is_new:
        await view.check_same_input(run, start.input)
        response.status_code = 200
    return await waiter.reply(run)


@router.get("/runs/{checkpoint_id}")
async def get_run(waiter: Waiter, run: RunDep) -> RunJson:
    """A run's status, open interrupts and result."""
    return await waiter.reply(run)


@router.post("/runs/{checkpoint_id}/resume")
async def resume_run(
    view: ViewDep, waiter: Waiter, run: RunDep, resume: ResumeJson | None = None
) -> RunJson:
    """Answer interrupts, even of a running run, or continue after a failure or a cancel."""
    resume = resume or ResumeJson()
    await view.resume(run, resume.answers, resume.on_changed)
    return await waiter.reply(run, resumed=True)


@router.post("/runs/{checkpoint_id}/events/{name}", status_code=202)
async def send_event(
    service: StaffService,
    waiter: Waiter,
    run: RunDep,
    name: PathPart,
    value: Annotated[Any, Body()] = None,
) -> RunJson:
    """Send an event to `ctx.wait_for_event`. The body is its value, so this takes a webhook."""
    await service.send_event(*run, name, value)
    return await waiter.reply(run)


@router.post("/runs/{checkpoint_id}/cancel")
async def cancel_run(
    view: ViewDep, waiter: Waiter, run: RunDep, cancel: CancelJson | None = None
) -> RunJson:
    """Ask a run to stop. One that has ended stays as it is."""
    await view.cancel(run, **(cancel or CancelJson()).model_dump())
    return await waiter.reply(run)


@router.post("/runs/{checkpoint_id}/fork", status_code=201)
async def fork_run(service: StaffService, run: RunDep, fork: ForkJson | None = None) -> RunJson:
    """Copy a run. Resume the copy to go on from there."""
    fork = fork or ForkJson()
    return await service.run(run.target, await service.fork(*run, fork.new_id, fork.at))


@router.get("/runs/{checkpoint_id}/comparison")
async def compare_runs(
    service: StaffService,
    view: ViewDep,
    run: RunDep,
    to: str,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> ComparisonJson:
    """This run on the left and the run `to` on the right, with what differs marked."""
    return await compare(service, run, await view.find(to), offset, limit)


@router.get(
    "/runs/{checkpoint_id}/events",
    dependencies=[STREAM_SLOT],
    response_class=Response,
    responses=EVENT_STREAM,
)
async def stream_events(
    view: ViewDep,
    run: RunDep,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
    kind: Annotated[list[str] | None, Query(description="Send only events of these kinds.")] = None,
) -> Response:
    """The events after the given one. The last, of the kind "end", has the run as it then is."""
    items = view.follow(run, last_event_id or after)
    return event_stream(_of_kinds(items, kind) if kind else items, _message)


async def _of_kinds(
    items: AsyncGenerator[Event | StreamEnd, None], kinds: list[str]
) -> AsyncGenerator[Event | StreamEnd, None]:
    async with aclosing(items):
        async for item in items:
            if isinstance(item, StreamEnd) or item.kind in kinds:
                yield item


def _message(item: Event | StreamEnd) -> bytes:
    if isinstance(item, StreamEnd):
        return sse_message(to_text({"kind": "end", **to_display_json(item)}))
    return sse_message(item.to_json(), item.seq)
