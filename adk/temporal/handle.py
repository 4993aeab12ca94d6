"""Following a run that goes on anywhere in the fleet."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from adk.runner.handle import RunHandle
from adk.runner.result import Out_co, RunResult
from adk.temporal.database.packing import unpack
from adk.temporal.errors import Record, revived, unfit_error
from graphflow.errors import InvalidAnswerError, StepError
from graphflow.runtime.observe.events import Event

if TYPE_CHECKING:
    from adk.temporal.runner import TemporalRunner


class FleetHandle(RunHandle[Out_co]):
    """A run's events of the last hour, and its result, from any machine."""

    _runner: "TemporalRunner[Out_co]"

    async def events(self, *, after: int = 0) -> AsyncIterator[Event]:
        async for entry in self._entries():
            for packed in entry.get("events", ()):
                if packed[1] > after:
                    event, fields = unpack(packed)
                    after = packed[1]
                    yield event(*fields)

    async def result(self) -> RunResult[Out_co]:
        while True:
            last: Record = {}
            async for entry in self._entries():
                if "unfit" in entry:
                    raise unfit_error(entry)
                # Each look that a worker takes at a stopped run says so again, with no details.
                last = last | entry if entry.get("stop") == last.get("stop") else entry
            if "refusal" in last:
                raise InvalidAnswerError(last["refusal"])
            if isinstance(outcome := await self._settled(), RunResult):
                return outcome
            if isinstance(outcome, StepError):
                raise revived(outcome, last.get("error", {}))

    async def _entries(self) -> AsyncIterator[Record]:
        """Yield the feed until the run has settled and its worker has said all."""
        fleet, id = self._runner._fleet, self.checkpoint_id
        position, stopped, earlier = 0, True, await fleet.feed.last(id)
        while True:
            # In this order: a worker opens its entries before it can end the run.
            settled = stopped and await self._settled() is not None
            read = fleet.feed.read if settled or position < earlier else fleet.news
            entries = await read(id, position)
            for position, entry in entries:
                stopped = "stop" in entry or "unfit" in entry
                if "unfit" not in entry:
                    yield entry
                elif position > earlier:  # Since an earlier one, the code may have been put back.
                    yield entry
                    return
            if not entries:
                if settled:
                    return
                earlier = 0
