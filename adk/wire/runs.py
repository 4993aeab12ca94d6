"""Runs and interrupts as JSON. The fields are named as in RunInfo, RunResult and Interrupt."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from adk.runner.handle import Outcome
from adk.runner.replay import result_of
from adk.runner.runner import Runner
from adk.stores.store import RunInfo, Status
from graphflow.errors import StepError
from graphflow.journal.interrupts import Interrupt, is_settled, needs_a_person
from graphflow.journal.log import RunLog
from graphflow.journal.records import InterruptKind
from graphflow.messages.usage import Usage
from graphflow.values.display import to_display_json

PAGE, MAX_PAGE = 50, 500


@dataclass(frozen=True)
class ErrorJson:
    """Why a request, a run or a step failed."""

    type_name: str
    message: str

    @classmethod
    def of(cls, error: StepError | None) -> Self | None:
        """A stored failure, if there is one."""
        return None if error is None else cls(error.type_name, error.message)

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class InterruptJson:
    """Something that a run waits for."""

    id: str
    checkpoint_id: str
    target: str
    user: str | None
    kind: InterruptKind
    info: Any
    address: str
    answer_schema: dict[str, Any] | None
    wake_at: datetime | None
    for_user: bool


@dataclass(frozen=True, kw_only=True)
class RunSummaryJson:
    """A run in a list."""

    checkpoint_id: str
    target: str
    status: Status
    conversation_id: str | None
    user: str | None
    labels: dict[str, str]
    origin_id: str | None
    created_at: datetime
    updated_at: datetime
    wake_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class RunJson(RunSummaryJson):
    """A run, with its result or its open interrupts."""

    input: Any
    output: Any
    stop_reason: str
    usage: Usage | None
    interrupts: list[InterruptJson]
    error: ErrorJson | None

    @property
    def for_a_person(self) -> list[InterruptJson]:
        """The open interrupts that a person has to answer."""
        return [interrupt for interrupt in self.interrupts if needs_a_person(interrupt.kind)]

    @property
    def settled(self) -> bool:
        """Whether it has ended or needs a person."""
        return is_settled(self.status, (interrupt.kind for interrupt in self.interrupts))


@dataclass(frozen=True)
class RunPageJson:
    """Runs, newest first."""

    runs: list[RunSummaryJson]
    next_cursor: str | None


def new_run_id() -> str:
    """An id for a run whose caller has chosen none."""
    return os.urandom(12).hex()


def page_of(found: Sequence[RunInfo], limit: int) -> RunPageJson:
    """A page of `limit` runs. One more among those `found` shows that there is a next page."""
    next_cursor = found[limit - 1].cursor if len(found) > limit else None
    return RunPageJson(list(map(summary_of, found[:limit])), next_cursor)


def run_of(info: RunInfo, log: RunLog) -> RunJson:
    """A run from its journal alone, for a reader who does not have its code."""
    return RunJson(
        **vars(summary_of(info)),
        input=log.shown_input,
        output=log.shown_output if info.status == "completed" else None,
        stop_reason=log.stop_reason(info.status),
        usage=log.usage,
        interrupts=interrupts_of(info, log),
        error=ErrorJson.of(log.error(info.status)),
    )


async def typed_run_of(runner: Runner[Any], info: RunInfo, log: RunLog) -> RunJson:
    """A run with its output as the declared type writes it, with aliases and computed fields."""
    run = run_of(info, log)
    if run.status != "completed":
        return run
    result = await result_of(runner.store, runner.target, log, info.status)
    return replace(run, output=to_display_json(result.output))


def run_at(outcome: Outcome[Any]) -> RunJson:
    """What `typed_run_of` would have given when a handle stopped following the run."""
    info, result = outcome.info, outcome.result
    return RunJson(
        **vars(summary_of(info)),
        input=outcome.shown_input,
        output=to_display_json(result.output),
        stop_reason=result.stop_reason,
        usage=result.usage,
        interrupts=[interrupt_json(info, interrupt) for interrupt in result.interrupts],
        error=ErrorJson.of(result.error),
    )


async def read_run(runner: Runner[Any], id: str) -> RunJson:
    """Fetch a run of the runner's target."""
    info = await runner.store.info(id)
    return await typed_run_of(runner, info, await RunLog.read(runner.store, id))


def interrupts_of(run: RunInfo | RunSummaryJson, log: RunLog) -> list[InterruptJson]:
    """A run's open interrupts."""
    return [interrupt_json(run, interrupt) for interrupt in log.interrupts()]


def interrupt_json(run: RunInfo | RunSummaryJson, interrupt: Interrupt) -> InterruptJson:
    """One of a run's interrupts."""
    return InterruptJson(
        id=interrupt.id,
        checkpoint_id=run.checkpoint_id,
        target=run.target,
        user=run.user,
        kind=interrupt.kind,
        info=to_display_json(interrupt.info),
        address=interrupt.address,
        answer_schema=to_display_json(interrupt.answer_schema),
        wake_at=interrupt.wake_at,
        for_user=interrupt.for_user,
    )


def summary_of(run: RunInfo) -> RunSummaryJson:
    """A run in a list."""
    return RunSummaryJson(
        checkpoint_id=run.checkpoint_id,
        target=run.target,
        status=run.status,
        conversation_id=run.conversation_id,
        user=run.user,
        labels=dict(run.labels),
        origin_id=run.origin_id,
        created_at=run.created_at,
        updated_at=run.updated_at,
        wake_at=run.wake_at,
    )
