"""Routes that read targets, runs, steps, pauses and conversations."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from adk.errors import CheckpointNotFoundError
from adk.server.errors import ApiError
from adk.server.http.dependencies import PathPart, RunId, ServiceDep
from adk.server.service.service import Service
from adk.server.service.timeline import NodeTotalsJson, Timeline
from adk.stores.store import Status
from adk.wire.runs import FOR_A_PERSON, MAX_PAGE, PAGE, InterruptJson, RunPageJson, interrupts_of
from adk.wire.steps import StepJson
from graphflow.compose.drawing import Outline
from graphflow.journal.log import RunLog
from graphflow.journal.records import InterruptKind
from graphflow.values.display import to_display_json

router = APIRouter()


# A misspelt filter that was ignored would list everybody's runs.
class _Paging(BaseModel, extra="forbid"):
    limit: int = Field(default=PAGE, ge=1, le=MAX_PAGE)
    cursor: str | None = None


class _RunFilter(_Paging):
    status: list[Status] | None = None
    target: str | None = None
    conversation_id: str | None = None


class _InterruptFilter(_Paging):
    kind: list[InterruptKind] = list(FOR_A_PERSON)


@dataclass
class TargetJson:
    """An agent, graph or function."""

    name: str
    kind: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    graph: Outline | None


@dataclass
class TargetsJson:
    """All that the server runs."""

    targets: list[TargetJson]


@dataclass
class ConversationJson:
    """All that the completed runs of a conversation have said."""

    messages: list[dict[str, Any]]


@dataclass
class InterruptPageJson:
    """Open pauses, those of the newest runs first."""

    interrupts: list[InterruptJson]
    next_cursor: str | None


@dataclass
class StepPageJson:
    """Some of a run's `total` steps, and all that are under way."""

    steps: list[StepJson]
    total: int
    running: list[StepJson]


@dataclass
class NodesJson:
    """A run's steps, summed up."""

    nodes: list[NodeTotalsJson]


@router.get("/targets")
async def list_targets(service: ServiceDep) -> TargetsJson:
    """The targets, with their schemas and graphs."""
    return TargetsJson(
        [
            TargetJson(t.name, t.kind, t.description, t.input_schema, t.output_schema, t.outline)
            for t in service.targets.values()
        ]
    )


@router.get("/runs")
async def list_runs(service: ServiceDep, query: Annotated[_RunFilter, Query()]) -> RunPageJson:
    """A page of runs. Go on until `next_cursor` is null."""
    return await service.page(**query.model_dump())


@router.get("/interrupts")
async def list_interrupts(
    service: ServiceDep, query: Annotated[_InterruptFilter, Query()]
) -> InterruptPageJson:
    """The open pauses of `limit` interrupted runs. Without `kind`, those for a person."""
    page = await service.page(status=["interrupted"], limit=query.limit, cursor=query.cursor)
    pauses = []
    for run in page.runs:
        with suppress(CheckpointNotFoundError):
            stored = await RunLog.read(service.archive.store, run.checkpoint_id)
            pauses += interrupts_of(run, stored)
    return InterruptPageJson(
        [pause for pause in pauses if pause.kind in query.kind], page.next_cursor
    )


@router.get("/conversations/{conversation_id}/messages")
async def list_messages(service: ServiceDep, conversation_id: PathPart) -> ConversationJson:
    """A conversation's messages, oldest first. One that is new has none."""
    runs = await service.archive.list_runs(conversation_id=conversation_id)
    if runs and not any(run.target in service.targets for run in runs):
        return ConversationJson([])
    return ConversationJson(to_display_json(await service.archive.messages(conversation_id)))


@router.get("/runs/{checkpoint_id}/steps")
async def list_steps(
    service: ServiceDep,
    id: RunId,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 200,
) -> StepPageJson:
    """A page of steps, in the order in which they were stored. Long values are clipped."""
    timeline = await _timeline(service, id)
    page = timeline.steps[offset : offset + limit]
    page, running = (list(map(timeline.shortened, each)) for each in (page, timeline.running))
    return StepPageJson(page, len(timeline.steps), running)


@router.get("/runs/{checkpoint_id}/step")
async def read_step(service: ServiceDep, id: RunId, address: str) -> StepJson:
    """One step, with its whole output."""
    timeline = await _timeline(service, id)
    for step in timeline.steps + timeline.running:
        if step.address == address:
            return timeline.whole(step)
    raise ApiError(404, "UnknownStep", f"Run {id!r} has no step at {address!r:.200}.")


@router.get("/runs/{checkpoint_id}/nodes")
async def list_nodes(service: ServiceDep, id: RunId) -> NodesJson:
    """For each node, how often it ran, for how long, and how it stands."""
    return NodesJson((await _timeline(service, id)).nodes())


async def _timeline(service: Service, id: str) -> Timeline:
    target, _ = await service.find(id)
    return Timeline((await service.journals.read(target, id)).steps, service.notes.of(id))
