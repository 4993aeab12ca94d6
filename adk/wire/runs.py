"""Runs and their pauses. The fields are named as in RunInfo, RunResult and Interrupt."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from adk.runner.client import RunClient
from adk.runner.runner import Runner
from adk.stores.store import UNFINISHED, RunInfo, Status
from graphflow.errors import StepError
from graphflow.journal.log import RunLog
from graphflow.journal.records import InterruptKind
from graphflow.messages.usage import Usage
from graphflow.values.display import to_display_json, untagged

FOR_A_PERSON: tuple[InterruptKind, ...] = ("input", "approval", "unknown_outcome")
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
    """A pause: something that a run waits for."""

    id: str
    checkpoint_id: str
    target: str
    kind: InterruptKind
    info: Any
    address: str
    answer_schema: dict[str, Any] | None
    wake_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class RunSummaryJson:
    """A run in a list."""

    checkpoint_id: str
    target: str
    status: Status
    conversation_id: str | None
    created_at: datetime
    updated_at: datetime
    wake_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class RunJson(RunSummaryJson):
    """A run, with its result or its pauses."""

    input: Any
    output: Any
    stop_reason: str
    usage: Usage
    interrupts: list[InterruptJson]
    error: ErrorJson | None

    @property
    def questions(self) -> list[InterruptJson]:
        """The pauses that wait for a person."""
        return [pause for pause in self.interrupts if pause.kind in FOR_A_PERSON]

    @property
    def settled(self) -> bool:
        """Whether it has ended or needs an answer."""
        asks = self.status == "interrupted" and bool(self.questions)
        return asks or self.status not in UNFINISHED


@dataclass(frozen=True)
class RunPageJson:
    """Runs, newest first."""

    runs: list[RunSummaryJson]
    next_cursor: str | None


def new_run_id() -> str:
    """An id for a run whose caller has chosen none."""
    return os.urandom(12).hex()


async def page_of(
    archive: RunClient,
    *,
    status: Collection[Status] | None,
    conversation_id: str | None,
    limit: int,
    cursor: str | None,
) -> RunPageJson:
    """Some of a store's runs, and the cursor that leads on."""
    found = await archive.list_runs(
        status=status, conversation_id=conversation_id, limit=limit + 1, cursor=cursor
    )
    next_cursor = found[limit - 1].cursor if len(found) > limit else None
    return RunPageJson(list(map(_summary, found[:limit])), next_cursor)


def run_of(info: RunInfo, stored: RunLog) -> RunJson:
    """A run as its journal tells it, which takes none of its code."""
    done = stored.output if info.status == "completed" else None
    return RunJson(
        **vars(_summary(info)),
        input=untagged(stored.start["input"]),
        output=done and untagged(done["value"]),
        stop_reason=stored.stop_reason(info.status),
        usage=stored.usage,
        interrupts=[] if info.status in ("queued", "running") else interrupts_of(info, stored),
        error=ErrorJson.of(stored.error(info.status)),
    )


async def with_typed_output(run: RunJson, runner: Runner[Any]) -> RunJson:
    """The run with its output as the declared type writes it: with aliases and computed fields."""
    if run.status != "completed":
        return run
    return replace(run, output=to_display_json((await runner.read(run.checkpoint_id)).output))


async def read_run(runner: Runner[Any], id: str) -> RunJson:
    """A run as it stands."""
    run = run_of(await runner.store.info(id), await RunLog.read(runner.store, id))
    return await with_typed_output(run, runner)


def interrupts_of(run: RunInfo | RunSummaryJson, stored: RunLog) -> list[InterruptJson]:
    """A run's open pauses."""
    return [
        InterruptJson(
            id=pause.id,
            checkpoint_id=run.checkpoint_id,
            target=run.target,
            kind=pause.kind,
            info=to_display_json(pause.info),
            address=pause.address,
            answer_schema=None if pause.answer_schema is None else dict(pause.answer_schema),
            wake_at=pause.wake_at,
        )
        for pause in stored.interrupts("interrupted")
    ]


def _summary(run: RunInfo) -> RunSummaryJson:
    return RunSummaryJson(
        checkpoint_id=run.checkpoint_id,
        target=run.target,
        status=run.status,
        conversation_id=run.conversation_id,
        created_at=run.created_at,
        updated_at=run.updated_at,
        wake_at=run.wake_at,
    )
