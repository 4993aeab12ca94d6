"""Routes that read a run's steps, and try one again. They are for staff."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from adk.server.errors import ApiError
from adk.server.http.dependencies import STREAM_SLOT, RunDep, StaffService
from adk.server.service.timeline import NodeTotalsJson, StepPageJson, Timeline
from adk.server.service.try_again import TrialJson, try_again
from adk.wire.requests import read_request
from adk.wire.steps import StepJson

router = APIRouter()


@dataclass
class NodesJson:
    """A run's steps, summed up."""

    nodes: list[NodeTotalsJson]


class TryJson(BaseModel, extra="forbid"):
    """A model step, and the instruction to send in place of its own."""

    address: str
    attempt: int | None = Field(default=None, ge=1)
    instruction: str | None = None


@router.get("/runs/{checkpoint_id}/steps")
async def list_steps(
    service: StaffService,
    run: RunDep,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
    after: Annotated[int, Query(ge=0, description="An earlier page's `next_after`.")] = 0,
) -> StepPageJson:
    """A page of steps, in the order in which they were stored. Long values are clipped."""
    return (await service.timeline(*run)).page(after=after, offset=offset, limit=limit)


@router.get("/runs/{checkpoint_id}/step")
async def read_step(
    service: StaffService,
    run: RunDep,
    address: str,
    attempt: Annotated[int | None, Query(ge=1, description="Whose request to give.")] = None,
) -> StepJson:
    """One step with its whole input and output, and for a model step what was sent."""
    timeline = await service.timeline(*run)
    step = _step_at(timeline, address)
    if step.has_request or attempt is not None:
        position = _request_of(timeline, address, attempt)
        store, log = service.client.store, timeline.stored.log
        step.request = await read_request(store, log, position, is_attempt=attempt is not None)
    return step


@router.post("/runs/{checkpoint_id}/step/try", dependencies=[STREAM_SLOT])
async def try_step(service: StaffService, run: RunDep, trial: TryJson) -> TrialJson:
    """Send a model step's request again. No tool runs, and the run stays as it is."""
    timeline = await service.timeline(*run)
    position = _request_of(timeline, _step_at(timeline, trial.address).address, trial.attempt)
    return await try_again(
        run.target, service.deps, timeline.stored.log, position, trial.instruction
    )


@router.get("/runs/{checkpoint_id}/nodes")
async def list_nodes(service: StaffService, run: RunDep) -> NodesJson:
    """For each node, how often it ran, for how long, and its status."""
    return NodesJson((await service.timeline(*run)).nodes())


def _step_at(timeline: Timeline, address: str) -> StepJson:
    if (step := timeline.step(address)) is None:
        id = timeline.stored.log.checkpoint_id
        raise ApiError(404, "UnknownStep", f"Run {id!r} has no step at {address!r:.200}.")
    return step


def _request_of(timeline: Timeline, address: str, attempt: int | None) -> int:
    if (position := timeline.stored.request_position(address, attempt)) is None:
        subject = "The step" if attempt is None else f"Attempt {attempt} of the step"
        message = f"{subject} {address!r:.200} has no stored request to a model."
        raise ApiError(404, "UnknownRequest", message)
    return position
