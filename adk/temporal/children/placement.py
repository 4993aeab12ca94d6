"""Deciding which of a segment's steps run in another pool."""

from collections.abc import Awaitable
from typing import Any

from adk.runner.keeper import LeaseKeeper
from adk.temporal.children.child import ChildRun
from adk.temporal.fleet import Fleet
from graphflow.journal.address import PLACED
from graphflow.runtime.core.step import Step, Work


class FleetPlacement:
    """The `Placement` of one segment.

    Args:
        relayed: For each unfinished child run, the `seq` of its last event that was passed on.
    """

    def __init__(self, fleet: Fleet, relayed: dict[str, int], keeper: LeaseKeeper) -> None:
        self._fleet, self._relayed, self._keeper = fleet, relayed, keeper

    def run_elsewhere(self, step: Step, work: Work[Any, Any], value: Any) -> Awaitable[Any] | None:
        """Run the work in its pool, if it has one. A step that has begun stays where it began."""
        begun = step.replay.pending
        pool = self._fleet.placement.get(work.name)
        if PLACED in begun:
            pool = started.get("pool") if (started := begun[PLACED].started) else None
        elif step.parent is None or any(node.stored for node in begun.values()):
            return None
        if pool is None:
            return None
        return ChildRun(self._fleet, pool, self._keeper, step, work, self._relayed).run(value)
