"""Routes that start a run, steer it, and reply with where it stands."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from adk.runner.options import When
from adk.server.core.refusal import Refusal
from adk.server.core.served import Served
from adk.server.core.service import MAX_WAIT, Service, taken
from adk.server.http.needs import Actor, RunId, Segment, TheService
from adk.wire.runs import Run
from graphflow.base.concurrency import task_group
from graphflow.errors import InvalidAnswerError

router = APIRouter()


class Start(BaseModel, extra="forbid"):
    """A new run. Its `input` has to fit the target's `input_schema`."""

    input: Any = None
    target: str | None = None
    checkpoint_id: str | None = None
    conversation_id: str | None = None
    if_paused: Literal["raise", "continue", "cancel"] = "raise"
    session: dict[str, Any] | None = None


class Resume(BaseModel, extra="forbid"):
    """Answers, by the ids of their pauses."""

    answers: dict[str, Any] = {}


class Cancel(BaseModel, extra="forbid"):
    """Where to stop, and for how many seconds to wait for that point."""

    when: When = "now"
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Fork(BaseModel, extra="forbid"):
    """A copy of a run, up to just before the step whose address is `at`."""

    at: str | None = Field(default=None, min_length=1)
    new_id: str | None = None


@dataclass
class _Waiter:
    service: Service
    request: Request
    seconds: float

    async def reply(self, target: Served, id: str, *, resumed: bool = False) -> Run:
        """The run, once it has settled, the time is up or the client has left."""
        if self.seconds and (refusal := await self._wait(target, id)) and resumed:
            raise refusal
        return await self.service.run(target, id)

    async def _wait(self, target: Served, id: str) -> Refusal | None:
        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        refusal = None
        async with task_group() as group:
            group.start_soon(watch)
            refusal = await self.service.settle(target, id, self.seconds)
            group.cancel_scope.cancel()
        return refusal


async def _waiter(
    service: TheService,
    request: Request,
    wait: Annotated[
        float,
        Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the run to end or to ask."),
    ] = 0,
) -> AsyncIterator[_Waiter]:
    with service.stream_slot() if wait else nullcontext():
        yield _Waiter(service, request, wait)


Waiter = Annotated[_Waiter, Depends(_waiter)]
_EXISTS: dict[int | str, Any] = {200: {"model": Run, "description": "It was started already."}}


@router.post("/runs", status_code=201, responses=_EXISTS)
async def start_run(
    service: TheService, waiter: Waiter, response: Response, start: Start | None = None
) -> Run:
    """Start a run. With a `checkpoint_id`, the request can be repeated and starts only one."""
    start = start or Start()
    target = service.target(start.target)
    id, is_new = await service.start(
        target,
        target.input_from(start.input),
        checkpoint_id=start.checkpoint_id,
        conversation_id=start.conversation_id,
        if_paused=start.if_paused,
        session=start.session,
    )
    if not is_new:
        if not target.began_with((await service.journals.read(target, id)).stored, start.input):
            raise taken(id, "input")
        response.status_code = 200
    return await waiter.reply(target, id)


@router.get("/runs/{checkpoint_id}")
async def get_run(service: TheService, waiter: Waiter, id: RunId) -> Run:
    """A run's status, pauses and result."""
    target, _ = await service.find(id)
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/resume")
async def resume_run(
    service: TheService, waiter: Waiter, actor: Actor, id: RunId, resume: Resume | None = None
) -> Run:
    """Answer pauses, or go on after a failure or a cancel."""
    (target, info), answers = await service.find(id), (resume or Resume()).answers
    if answers and info.status == "completed":  # Or a late rejection would seem to have counted.
        raise InvalidAnswerError(f"Run {id!r} has completed, and waits for no answer.")
    await service.resume(target, id, answers, actor)
    return await waiter.reply(target, id, resumed=True)


@router.post("/runs/{checkpoint_id}/events/{name}", status_code=202)
async def send_event(
    service: TheService,
    waiter: Waiter,
    id: RunId,
    name: Segment,
    value: Annotated[Any, Body()] = None,
) -> Run:
    """Send an event to `ctx.wait_for_event`. The body is its value, so this takes a webhook."""
    target, _ = await service.find(id)
    await target.runner.send_event(id, name, value)
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/cancel")
async def cancel_run(
    service: TheService, waiter: Waiter, id: RunId, cancel: Cancel | None = None
) -> Run:
    """Ask a run to stop. One that has ended stays as it is."""
    target, _ = await service.find(id)
    await target.runner.cancel(id, **(cancel or Cancel()).model_dump())
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/fork", status_code=201)
async def fork_run(service: TheService, id: RunId, fork: Fork | None = None) -> Run:
    """Copy a run. Resume the copy to go on from there."""
    (target, _), fork = await service.find(id), fork or Fork()
    return await service.run(target, await service.fork(target, id, fork.new_id, fork.at))
