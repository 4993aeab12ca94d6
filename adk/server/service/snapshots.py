"""The journals that were read last, since a long one is asked for page by page and is polled."""

from collections import OrderedDict
from functools import cached_property

from adk.server.service.target import ServedTarget
from adk.stores.store import RunInfo
from adk.wire.runs import RunJson, run_of, with_typed_output
from adk.wire.steps import StepJson, steps_of
from graphflow.journal.log import RunLog

KEPT = 16  # journals


class RunSnapshot:
    """One run's journal, and what has been worked out from it."""

    def __init__(self, target: ServedTarget, info: RunInfo, stored: RunLog) -> None:
        self._target, self.info, self.stored = target, info, stored
        self._run: RunJson | None = None

    async def run(self) -> RunJson:
        """The run as it stood."""
        if self._run is None:
            self._run = await with_typed_output(run_of(self.info, self.stored), self._target.runner)
        return self._run

    @cached_property
    def steps(self) -> list[StepJson]:
        """Its stored steps."""
        return list(steps_of(self.stored))


class SnapshotCache:
    """Reads a journal again only if it may have grown, and parses it again only if it has."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, RunSnapshot] = OrderedDict()

    async def read(self, target: ServedTarget, id: str) -> RunSnapshot:
        """A run's journal as it stands."""
        store = target.runner.store
        info, kept = await store.info(id), self._kept.get(id)
        if kept is not None and kept.info != info:
            kept = None
        # Only a run's owner writes, and taking or leaving a run changes its `info`.
        if kept is None or info.status in ("running", "crashed"):
            raw = await store.read(id)
            if kept is None or kept.stored.raw != raw:
                kept = RunSnapshot(target, info, RunLog(id, raw))
        self._kept[id] = kept
        self._kept.move_to_end(id)
        if len(self._kept) > KEPT:
            self._kept.popitem(last=False)
        return kept
