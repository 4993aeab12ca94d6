"""Routes that start a run, steer it, and reply with where it stands."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from adk.runner.options import When
from adk.server.errors import ApiError
from adk.server.http.dependencies import Actor, PathPart, RunId, ServiceDep
from adk.server.service.service import MAX_WAIT, Service, taken
from adk.server.service.target import ServedTarget
from adk.wire.runs import RunJson
from graphflow.base.concurrency import task_group
from graphflow.errors import InvalidAnswerError

router = APIRouter()


class StartJson(BaseModel, extra="forbid"):
    """A new run. Its `input` has to fit the target's `input_schema`."""

    input: Any = None
    target: str | None = None
    checkpoint_id: str | None = None
    conversation_id: str | None = None
    if_paused: Literal["raise", "continue", "cancel"] = "raise"
    session: dict[str, Any] | None = None


class ResumeJson(BaseModel, extra="forbid"):
    """Answers, by the ids of their pauses."""

    answers: dict[str, Any] = {}


class CancelJson(BaseModel, extra="forbid"):
    """Where to stop, and for how many seconds to wait for that point."""

    when: When = "now"
    timeout: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class ForkJson(BaseModel, extra="forbid"):
    """A copy of a run, up to just before the step whose address is `at`."""

    at: str | None = Field(default=None, min_length=1)
    new_id: str | None = None


@dataclass
class _Waiter:
    service: Service
    request: Request
    seconds: float

    async def reply(self, target: ServedTarget, id: str, *, resumed: bool = False) -> RunJson:
        """The run, once it has settled, the time is up or the client has left."""
        if self.seconds and (rejection := await self._wait(target, id)) and resumed:
            raise rejection
        return await self.service.run(target, id)

    async def _wait(self, target: ServedTarget, id: str) -> ApiError | None:
        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        rejection = None
        async with task_group() as group:
            group.start_soon(watch)
            rejection = await self.service.settle(target, id, self.seconds)
            group.cancel_scope.cancel()
        return rejection


async def _waiter(
    service: ServiceDep,
    request: Request,
    wait: Annotated[
        float,
        Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the run to end or to ask."),
    ] = 0,
) -> AsyncIterator[_Waiter]:
    with service.stream_slot() if wait else nullcontext():
        yield _Waiter(service, request, wait)


Waiter = Annotated[_Waiter, Depends(_waiter)]
_EXISTS: dict[int | str, Any] = {200: {"model": RunJson, "description": "It was started already."}}


@router.post("/runs", status_code=201, responses=_EXISTS)
async def start_run(
    service: ServiceDep, waiter: Waiter, response: Response, start: StartJson | None = None
) -> RunJson:
    """Start a run. With a `checkpoint_id`, the request can be repeated and starts only one."""
    start = start or StartJson()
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
async def get_run(service: ServiceDep, waiter: Waiter, id: RunId) -> RunJson:
    """A run's status, pauses and result."""
    target, _ = await service.find(id)
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/resume")
async def resume_run(
    service: ServiceDep, waiter: Waiter, actor: Actor, id: RunId, resume: ResumeJson | None = None
) -> RunJson:
    """Answer pauses, or go on after a failure or a cancel."""
    (target, info), answers = await service.find(id), (resume or ResumeJson()).answers
    if answers and info.status == "completed":  # Or a late rejection would seem to have counted.
        raise InvalidAnswerError(f"Run {id!r} has completed, and waits for no answer.")
    await service.resume(target, id, answers, actor)
    return await waiter.reply(target, id, resumed=True)


@router.post("/runs/{checkpoint_id}/events/{name}", status_code=202)
async def send_event(
    service: ServiceDep,
    waiter: Waiter,
    id: RunId,
    name: PathPart,
    value: Annotated[Any, Body()] = None,
) -> RunJson:
    """Send an event to `ctx.wait_for_event`. The body is its value, so this takes a webhook."""
    target, _ = await service.find(id)
    await target.runner.send_event(id, name, value)
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/cancel")
async def cancel_run(
    service: ServiceDep, waiter: Waiter, id: RunId, cancel: CancelJson | None = None
) -> RunJson:
    """Ask a run to stop. One that has ended stays as it is."""
    target, _ = await service.find(id)
    await target.runner.cancel(id, **(cancel or CancelJson()).model_dump())
    return await waiter.reply(target, id)


@router.post("/runs/{checkpoint_id}/fork", status_code=201)
async def fork_run(service: ServiceDep, id: RunId, fork: ForkJson | None = None) -> RunJson:
    """Copy a run. Resume the copy to go on from there."""
    (target, _), fork = await service.find(id), fork or ForkJson()
    return await service.run(target, await service.fork(target, id, fork.new_id, fork.at))
