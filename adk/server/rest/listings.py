"""Routes that list targets and runs."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, BaseModel, Field

from adk.runner.feedback import Rating
from adk.server.http.dependencies import ViewDep
from adk.stores.store import Status
from adk.wire.runs import MAX_PAGE, PAGE, RunPageJson
from graphflow.compose.drawing import Outline, OutlineLayout

router = APIRouter()


class Paging(BaseModel, extra="forbid"):
    """Unknown parameters are refused: ignoring a misspelt filter would list everybody's runs."""

    limit: int = Field(default=PAGE, ge=1, le=MAX_PAGE)
    cursor: str | None = None


class CommonFilter(Paging):
    """What both runs and conversations are found by."""

    id_contains: str | None = None
    target: str | None = None
    user: str | None = None
    since: AwareDatetime | None = None
    before: AwareDatetime | None = None


class _RunFilter(CommonFilter):
    status: list[Status] | None = None
    conversation_id: str | None = None
    origin_id: str | None = None
    feedback: Rating | None = None
    label: list[Annotated[str, Field(pattern="^[^=]+=")]] = []


@dataclass
class TargetJson:
    """An agent, graph or function."""

    name: str
    kind: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    graph: Outline | None
    layout: OutlineLayout | None


@dataclass
class TargetsJson:
    """All that the server runs."""

    targets: list[TargetJson]


@router.get("/targets")
async def list_targets(view: ViewDep) -> TargetsJson:
    """The targets, with their schemas and, for staff, their graphs."""
    is_staff = view.caller.is_staff
    return TargetsJson(
        [
            TargetJson(
                name=target.name,
                kind=target.kind,
                description=target.description,
                input_schema=target.input_schema,
                output_schema=target.output_schema,
                graph=target.outline if is_staff else None,
                layout=target.layout if is_staff else None,
            )
            for target in view.targets.values()
        ]
    )


@router.get("/runs")
async def list_runs(view: ViewDep, query: Annotated[_RunFilter, Query()]) -> RunPageJson:
    """A page of runs. Follow `next_cursor` until it is null."""
    labels = dict(label.split("=", 1) for label in query.label)
    return await view.runs(**query.model_dump(exclude={"label"}), labels=labels)
