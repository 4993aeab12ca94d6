"""Routes that read targets, runs, steps and pauses."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query

from adk.errors import CheckpointNotFoundError
from adk.server.core.refusal import Refusal
from adk.server.core.service import Service
from adk.server.core.shapes import (
    FOR_A_PERSON,
    NodeTotals,
    Pause,
    RunSummary,
    Step,
    read_run,
    summary_of,
)
from adk.server.core.timeline import Timeline, shortened
from adk.server.http.needs import Segment, TheService
from adk.stores.store import Status
from graphflow.compose.drawing import Outline
from graphflow.runtime.signals import PauseKind

router = APIRouter()
RunLimit = Annotated[int, Query(ge=1, le=500)]


@dataclass
class Target:
    """An agent, graph or function."""

    name: str
    kind: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    graph: Outline | None


@dataclass
class Targets:
    """All that the server runs."""

    targets: list[Target]


@dataclass
class RunPage:
    """Runs, newest first."""

    runs: list[RunSummary]
    next_cursor: str | None


@dataclass
class PausePage:
    """Open pauses, those of the newest runs first."""

    pauses: list[Pause]
    next_cursor: str | None


@dataclass
class StepPage:
    """Some of a run's `total` steps, and all that are under way."""

    steps: list[Step]
    total: int
    running: list[Step]


@dataclass
class Nodes:
    """A run's steps, summed up."""

    nodes: list[NodeTotals]


@router.get("/targets")
async def list_targets(service: TheService) -> Targets:
    """The targets, with their schemas and graphs."""
    return Targets(
        [
            Target(t.name, t.kind, t.description, t.input_schema, t.output_schema, t.outline)
            for t in service.targets.values()
        ]
    )


@router.get("/runs")
async def list_runs(
    service: TheService,
    status: Annotated[list[Status] | None, Query()] = None,
    target: str | None = None,
    conversation_id: str | None = None,
    limit: RunLimit = 50,
    cursor: str | None = None,
) -> RunPage:
    """A page of runs. Go on until `next_cursor` is null."""
    runs, cursor = await service.page(
        status=status, target=target, conversation_id=conversation_id, limit=limit, cursor=cursor
    )
    return RunPage(list(map(summary_of, runs)), cursor)


@router.get("/pauses")
async def list_pauses(
    service: TheService,
    kind: Annotated[list[PauseKind] | None, Query()] = None,
    limit: RunLimit = 50,
    cursor: str | None = None,
) -> PausePage:
    """The open pauses of `limit` interrupted runs. Without `kind`, those for a person."""
    runs, cursor = await service.page(status=["interrupted"], limit=limit, cursor=cursor)
    pauses = []
    for run in runs:
        with suppress(CheckpointNotFoundError):
            pauses += (await read_run(service.targets[run.target], run.checkpoint_id)).pauses
    return PausePage([pause for pause in pauses if pause.kind in (kind or FOR_A_PERSON)], cursor)


@router.get("/runs/{id}/steps")
async def list_steps(
    service: TheService,
    id: Segment,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> StepPage:
    """A page of steps, in the order in which they were stored. Long values are clipped."""
    timeline = await _timeline(service, id)
    page = timeline.steps[offset : offset + limit]
    return StepPage(list(map(shortened, page)), len(timeline.steps), timeline.running)


@router.get("/runs/{id}/step")
async def read_step(service: TheService, id: Segment, address: str) -> Step:
    """One step, with its whole output."""
    timeline = await _timeline(service, id)
    for step in timeline.steps + timeline.running:
        if step.address == address:
            return step
    raise Refusal(404, "UnknownStep", f"Run {id!r} has no step at {address!r:.200}.")


@router.get("/runs/{id}/nodes")
async def list_nodes(service: TheService, id: Segment) -> Nodes:
    """For each node, how often it ran, for how long, and how it stands."""
    return Nodes((await _timeline(service, id)).nodes())


async def _timeline(service: Service, id: str) -> Timeline:
    target, _ = await service.find(id)
    return Timeline(await target.runner.history(id), service.notes.of(id))
