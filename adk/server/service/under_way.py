"""The steps that are under way. A journal has a step only once it has ended, but events tell."""

from adk.runner.handle import EventReader
from adk.wire.runs import ErrorJson
from adk.wire.steps import StepJson
from graphflow.journal.address import is_fallback, is_root, leaf_of, parent_of, unnumbered
from graphflow.journal.failures.describing import MAX_LISTED_MESSAGE
from graphflow.runtime.observe.events import StepFailed, StepStarted

# An agent's model calls for one reply are stored as one step, and so are the runs of one tool
# call. This maps the kind and name that events have to the kind of that stored step.
_STORED_KINDS = {("model", "attempt"): "reply", ("tool", "run"): "result"}


class StepsUnderWay:
    """Follows the events of a running run."""

    def __init__(self, reader: EventReader) -> None:
        self._reader = reader
        self._started: dict[str, StepStarted] = {}
        self._failures: dict[str, list[tuple[StepStarted, StepFailed]]] = {}
        """By the address of a stored step, its failed attempts, while another may follow."""

    async def catch_up(self) -> None:
        """Take in the events so far."""
        while (events := await self._reader.read(wait=False)) is not None:
            for event in events:
                if event.kind == "step_started":
                    if is_root(event.address):  # A segment begins, and a crash may have come first.
                        self._started.clear()
                        self._failures.clear()
                    self._started[event.address] = event
                elif event.kind in ("step_finished", "step_failed", "step_paused"):
                    self._end(event.address, event if event.kind == "step_failed" else None)

    def steps(self) -> list[StepJson]:
        """In the order in which they began."""
        steps: dict[str, StepJson] = {}
        for started in self._started.values():
            address, kind = self._stored_as(started)
            if is_fallback(address):
                # Events say that a step failed before its fallback starts, and nothing more of it.
                for owner in (parent_of(address), parent_of(parent_of(address))):
                    if failures := self._failures.get(owner):
                        steps[owner] = _falling_back(*self._stored_as(failures[0][0]), failures)
                        break
            failures = self._failures.get(address, [])
            began = failures[0][0].at if failures else started.at
            steps[address] = StepJson(
                address=address,
                kind=kind,
                status="running",
                started_at=began,
                retries=len(failures),
            )
        return list(steps.values())

    def _end(self, address: str, failure: StepFailed | None) -> None:
        if (started := self._started.pop(address, None)) is None:
            return
        if failure is not None:
            self._failures.setdefault(self._stored_as(started)[0], []).append((started, failure))
        elif self._failures:
            self._failures.pop(self._stored_as(started)[0], None)

    def _stored_as(self, step: StepStarted) -> tuple[str, str]:
        """The address and the kind that the journal will have for a step."""
        parent, name = parent_of(step.address), unnumbered(leaf_of(step.address))
        if (kind := _STORED_KINDS.get((step.step_kind, name))) and parent not in self._started:
            return parent, kind
        return step.address, step.step_kind


def _falling_back(
    address: str, kind: str, failures: list[tuple[StepStarted, StepFailed]]
) -> StepJson:
    last = failures[-1][1]
    return StepJson(
        address=address,
        kind=kind,
        status="running",
        started_at=failures[0][0].at,
        retries=len(failures) - 1,
        error=ErrorJson(last.type_name, last.message[:MAX_LISTED_MESSAGE]),
        fell_back=True,
    )
