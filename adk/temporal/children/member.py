"""What a worker gives each segment: the fleet's limits, and its placement."""

from collections.abc import Awaitable
from typing import Any

from adk.runner.segment import Segment
from adk.temporal.children.child import MARK, Child
from adk.temporal.database.slots import Slots
from adk.temporal.fleet import Fleet
from graphflow.runtime.core.step import Step, Work


class Member:
    """The fleet as the steps of one segment see it."""

    def __init__(self, fleet: Fleet, segment: Segment, relayed: dict[str, int]) -> None:
        self._fleet, self._segment, self._relayed = fleet, segment, relayed
        self.limits = Slots(fleet.tables, segment.claim.lease)

    def run_elsewhere(self, step: Step, work: Work[Any, Any], value: Any) -> Awaitable[Any] | None:
        """Run the work in its pool, if it has one. A step that has begun stays where it began."""
        begun = step.replay.pending
        pool = self._fleet.placement.get(work.name)
        if MARK in begun:
            pool = started.get("pool") if (started := begun[MARK].started) else None
        elif step.parent is None or any(past.stored for past in begun.values()):
            return None
        if pool is None:
            return None
        return Child(self._fleet, pool, self._segment, step, work, self._relayed)(value)
