"""Repeating, in a rehearsal, what a recorded call did to the session, a state or shared data."""

from bisect import insort
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter

from adk.runner.recording import RecordedCall
from graphflow.journal.address import lineage_of
from graphflow.runtime.core.step import Step
from graphflow.values.delta import Data, Delta, patch


@dataclass
class _Series:
    """The recorded updates of a cell since running code last changed it."""

    first: Data
    last: Data
    deltas: list[tuple[int, Delta]] = field(default_factory=list)


class RecordedUpdates:
    """Applies deltas in their recorded order, though calls may be served in another."""

    def __init__(self) -> None:
        self._series: dict[str, _Series] = {}

    def repeat(self, step: Step, call: RecordedCall) -> None:
        """Make a call's updates as those of this step."""
        for order, recorded_key, delta in call.updates:
            key = _moved(recorded_key, call.address, step.address)
            data, series = step.run.cells.latest(key), self._series.get(key)
            if series is None or series.last is not data:
                series = self._series[key] = _Series(data, data)
            insort(series.deltas, (order, delta), key=itemgetter(0))
            is_last = series.deltas[-1][0] == order
            data = data if is_last else series.first
            for _, change in series.deltas[-1:] if is_last else series.deltas:
                data = _patched(data, change)
            step.write_cell(key, data)
            series.last = step.run.cells.latest(key)


def _moved(key: str, recorded: str, address: str) -> str:
    """The key of a cell that belongs to an ancestor of a call, once the call is at `address`."""
    old, new = ([*lineage_of(at)][::-1] for at in (recorded, address))
    for then, now in zip(old, new, strict=False):
        if key == then or key.startswith(f"{then}:"):
            return now + key.removeprefix(then)
    return key


def _patched(data: Data, delta: Delta) -> Data:
    # It may build on an update whose call has not been served yet.
    with suppress(LookupError, TypeError, AttributeError):
        new = patch(data, delta)
        # The first update of an empty dict replaces it, and today's code may have filled it.
        return data | new if delta[0] == "=" and type(data) is type(new) is dict else new
    return data
