"""A run's steps as the server shows them: those of the journal, and those that are under way."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from adk.wire.steps import StepJson, StepStatus, StoredSteps
from graphflow.journal.address import parent_of, unnumbered
from graphflow.messages.usage import Usage
from graphflow.values.delta import Data, to_text

MAX_PREVIEW = 2000  # characters


@dataclass(kw_only=True)
class NodeTotalsJson:
    """The sum of a node's steps over all the rounds of a loop."""

    path: str
    kind: str | None = None
    status: StepStatus = "waiting"
    count: int = 0
    total_ms: float = 0
    max_ms: float = 0
    retries: int = 0
    usage: Usage | None = None


@dataclass
class StepPageJson:
    """Some of a run's `total` steps, and all that are under way."""

    steps: list[StepJson]
    total: int
    running: list[StepJson]
    next_after: int
    """The `after` that gives the steps which follow these, now or once they have ended."""
    has_more: bool
    times_continued: int
    """How often the run has continued as new. Each time drops all the steps of earlier pages."""
    unsettled: list[str]
    """The addresses of all the listed steps that have no outcome, and so may yet be unlisted."""


class NodeTotals:
    """The totals of the steps that have an outcome. Each is added once, as the journal grows."""

    def __init__(self) -> None:
        self._nodes: dict[str, NodeTotalsJson] = {}
        self._counted: set[str] = set()
        self._length = 0
        self.latest: dict[str, int] = {}
        """By path, the position of the last of its steps."""

    def of(self, stored: StoredSteps) -> dict[str, NodeTotalsJson]:
        """Copies of the totals, by path."""
        reader, records = stored.reader, stored.log.records
        newest = takewhile(lambda step: step[1] >= self._length, reversed(reader.positions.items()))
        for address, position in reversed(list(newest)):
            if address not in reader.unsettled and address not in self._counted:
                self._counted.add(address)
                self.latest[unnumbered(address)] = position
                record: Any = reader.record_of(address)
                status: StepStatus = "completed" if record["type"] == "done" else "failed"
                usage = Usage(*record["usage"]) if "usage" in record else None
                figures = record.get("ms", 0), reader.retries[address], usage
                _add(self._nodes, address, record["kind"], status, *figures)
        self._length = len(records)
        return {path: replace(node) for path, node in self._nodes.items()}


class Timeline:
    """A run's steps at one moment. It must not be kept across an await, since the run goes on."""

    def __init__(
        self, stored: StoredSteps, totals: NodeTotals, under_way: Sequence[StepJson]
    ) -> None:
        self.stored, self._totals = stored, totals
        positions, unsettled = stored.reader.positions, stored.reader.unsettled
        # The journal may be ahead of the events, and a step with no result may be under way again.
        self._running = {
            step.address: step
            for step in under_way
            if step.address not in positions or step.address in unsettled
        }
        self._unlisted = stored.reader.closed(stored.log.open_interrupts) | self._running.keys()
        self._unsettled = [address for address in unsettled if address not in self._unlisted]

    def step(self, address: str) -> StepJson | None:
        """One step with its whole input and output, if the run has it."""
        if (running := self._running.get(address)) is not None:
            input, is_partial = self.stored.input_of(address)
            return replace(running, input=input, input_is_partial=is_partial)
        is_listed = address in self.stored.reader.positions and address not in self._unlisted
        return self.stored.step(address) if is_listed else None

    def page(self, *, after: int, offset: int, limit: int) -> StepPageJson:
        """Steps from the journal's position `after` on, with long values cut short."""
        positions = self.stored.reader.positions
        listed = list(positions)
        for address in self._unlisted & positions.keys():
            listed.remove(address)
        log = self.stored.log
        start = bisect_left(listed, after - log.offset, key=positions.__getitem__) + offset
        page, rest = listed[start : start + limit], listed[start + limit : start + limit + 1]
        return StepPageJson(
            steps=self._clipped(page),
            total=len(listed),
            running=self._clipped(list(self._running)),
            next_after=log.offset + positions[rest[0]] if rest else log.next_position,
            times_continued=log.times_continued,
            has_more=bool(rest),
            unsettled=self._unsettled,
        )

    def nodes(self) -> list[NodeTotalsJson]:
        """The totals of each node."""
        nodes, positions = self._totals.of(self.stored), self.stored.reader.positions
        for step in [*map(self.stored.step, self._unsettled), *self._running.values()]:
            path, status = unnumbered(step.address), step.status
            if status != "running" and positions[step.address] < self._totals.latest.get(path, 0):
                status = nodes[path].status
            figures = step.duration_ms or 0, step.retries, step.usage
            _add(nodes, step.address, step.kind, status, *figures)
        # The steps above an open interrupt are paused, and so have no record of their own.
        for path in [path for path, node in nodes.items() if node.status == "waiting"]:
            while path := parent_of(path):
                if (node := nodes.setdefault(path, NodeTotalsJson(path=path))).status != "running":
                    node.status = "waiting"
        return list(nodes.values())

    def _clipped(self, addresses: list[str]) -> list[StepJson]:
        steps = [step for step in map(self.step, addresses) if step is not None]
        for step in steps:
            (step.input, cut_in), (step.output, cut_out) = (
                _preview(step.input),
                _preview(step.output),
            )
            step.clipped = cut_in or cut_out
        return steps


def _add(
    nodes: dict[str, NodeTotalsJson],
    address: str,
    kind: str,
    status: StepStatus,
    ms: float,
    retries: int,
    usage: Usage | None,
) -> None:
    path = unnumbered(address)
    node = nodes.get(path) or nodes.setdefault(path, NodeTotalsJson(path=path))
    node.kind, node.status = kind, status
    node.count += 1
    node.total_ms += ms
    node.max_ms = max(node.max_ms, ms)
    node.retries += retries
    if usage is not None:
        node.usage = node.usage + usage if node.usage else usage


def _preview(data: Data) -> tuple[Data, bool]:
    """The data, or the start of its text if that is long; and whether it was clipped."""
    if data is None or isinstance(data, int | float):
        return data, False
    text = data if isinstance(data, str) else to_text(data)
    return (text[:MAX_PREVIEW], True) if len(text) > MAX_PREVIEW else (data, False)
