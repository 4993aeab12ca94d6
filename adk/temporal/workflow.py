"""The workflows: they run segments, and sleep in between. They see ids and times, never values.

Temporal replays this code against the histories of open workflows, so a change to the order of
its commands needs `workflow.patched`.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, WAKE = "graphflow.run", "graphflow.segment", "wake"
BATCH_WORKFLOW = "graphflow.batch"

_SEGMENTS_PER_HISTORY = 20
"""Workers cache no workflow, so each workflow task replays the history. This keeps it short."""


@dataclass(frozen=True)
class RunWorkflowInput:
    """Which run to drive. Open workflows hold these fields by name, so none may be renamed."""

    checkpoint_id: str
    takeover: float
    """The seconds without a heartbeat after which a worker counts as dead."""
    schedule: str | None = None
    """The schedule whose input starts the run, if it has yet to be started."""


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Ends once its run has no timer to wait for. A later wake starts another workflow."""

    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        """Say that the run may have something to do."""
        self._woken = True

    @workflow.run
    async def run(self, input: RunWorkflowInput) -> None:
        """Drive the run."""
        if input.schedule is not None:  # Temporal has added the scheduled time to our id.
            info = workflow.info()
            id = info.workflow_id.removeprefix(f"{info.task_queue}/")
            input = replace(input, checkpoint_id=id)
        for _ in range(_SEGMENTS_PER_HISTORY):
            self._woken = False
            due_in = await _segment(input)
            input = replace(input, schedule=None)
            if due_in is None and not self._woken:
                return
            if due_in:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=due_in)
        workflow.continue_as_new(input)


@workflow.defn(name=BATCH_WORKFLOW, sandboxed=False)
class BatchWorkflow:
    """Drives the first segments of several new runs, which saves most of a workflow's cost.

    A run is with one workflow at a time, because an activity that is retried voids the run's lease,
    and must not take it from another workflow's. So while the store lists a run in a batch, its own
    workflow leaves it alone. The batch's activity first takes the run off that list, and then looks
    whether it is due. Whoever makes a run due first stores that, and then wakes its own workflow.
    At least one of the two therefore sees it.
    """

    @workflow.run
    async def run(self, runs: list[RunWorkflowInput]) -> None:
        """Drive the runs. Each activity leaves what remains to its run's own workflow."""
        await asyncio.gather(*map(_segment, runs))


async def _segment(input: RunWorkflowInput) -> float | None:
    takeover = timedelta(seconds=input.takeover)
    due_in: float | None = await workflow.execute_activity(
        ACTIVITY,
        input,
        start_to_close_timeout=timedelta(days=3650),
        heartbeat_timeout=takeover,
        retry_policy=RetryPolicy(initial_interval=takeover / 20, maximum_interval=takeover),
    )
    return due_in
