"""A toolkit's data, kept in one of the run's cells and so journaled as deltas."""

from collections.abc import Callable
from typing import Any

import anyio.to_thread

from graphflow.runtime.core.step import Cell, Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.cells import update_cell

Entries = dict[str, Any]
"""JSON data. Those who hold it share it, so a change makes a new dict."""


def latest(ctx: Context, cell: str) -> Entries:
    """The cell as it is now. Read it inside a step, whose stored result then replays."""
    entries: Entries = ctx._step.run.cells.latest(cell)
    return entries


async def update(ctx: Context, cell: str, change: Callable[[Entries], Entries]) -> None:
    """Apply `change` once, as a step. It runs in a worker thread, since a file may be large."""
    await ctx._guard.start("update", _Update(cell), change)


class _Update(Work[Callable[[Entries], Entries], None]):
    """Unlike a state's update it copies nothing, so its cost does not grow with untouched files."""

    kind = "update"
    commit = "later"
    observed = False

    def __init__(self, cell: str) -> None:
        self._cell = cell

    async def perform(self, step: Step, change: Callable[[Entries], Entries], /) -> None:
        cell = Cell(self._cell, None)
        await update_cell(step, cell, lambda entries: anyio.to_thread.run_sync(change, entries))
