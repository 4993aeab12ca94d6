"""Routes that tell what runs wait for: their interrupts, or a choice after a deploy."""

from dataclasses import dataclass
from typing import Annotated, get_args

from fastapi import APIRouter, Query
from pydantic import Field

from adk.server.errors import ApiError
from adk.server.http.dependencies import PathPart, RunDep, StaffService, ViewDep
from adk.server.rest.listings import Paging
from adk.wire.interrupts import InterruptStateJson, state_of
from adk.wire.refusals import MismatchJson
from adk.wire.runs import InterruptJson
from graphflow.journal.interrupts import needs_a_person
from graphflow.journal.records import InterruptKind

router = APIRouter()

_MISMATCH_SECONDS = 0.5
"""For how long to listen for a worker's refusal. A run that is going on never gives one."""


class _InterruptFilter(Paging):
    kind: list[InterruptKind] = Field(list(filter(needs_a_person, get_args(InterruptKind))))


@dataclass
class InterruptPageJson:
    """Open interrupts: those of stopped runs and then the others, the newest run first."""

    interrupts: list[InterruptJson]
    next_cursor: str | None


@dataclass
class BlockerJson:
    """Why the workers refuse a run that is due, if they do."""

    mismatch: MismatchJson | None


@router.get("/interrupts")
async def list_interrupts(
    view: ViewDep, query: Annotated[_InterruptFilter, Query()]
) -> InterruptPageJson:
    """The open interrupts of `limit` runs that have any. Without `kind`, those for a person."""
    page = await view.interrupts(query.kind, limit=query.limit, cursor=query.cursor)
    return InterruptPageJson(*page)


@router.get("/runs/{checkpoint_id}/interrupts/{interrupt_id}")
async def read_interrupt(
    service: StaffService, run: RunDep, interrupt_id: PathPart
) -> InterruptStateJson:
    """Whether an interrupt is open, or else what has become of it."""
    log = await service.log(*run)
    if not log.was_asked(interrupt_id):
        message = f"Run {run.id!r} has never had the interrupt {interrupt_id!r:.80}."
        raise ApiError(404, "UnknownInterrupt", message)
    return state_of(log, interrupt_id)


@router.get("/runs/{checkpoint_id}/mismatch")
async def read_mismatch(service: StaffService, run: RunDep) -> BlockerJson:
    """Where a worker has found that the run no longer fits its code. Resume with `on_changed`."""
    refusal = await service.wait(*run, _MISMATCH_SECONDS)
    error = refusal and refusal.error
    return BlockerJson(error if isinstance(error, MismatchJson) else None)
