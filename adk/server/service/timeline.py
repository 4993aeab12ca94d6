"""A run's steps: what the journal has, and what this process has seen besides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from adk.server.service.live_steps import Note, preview
from adk.wire.runs import ErrorJson
from adk.wire.steps import StepJson, StepStatus, millis
from graphflow.journal.address import unnumbered
from graphflow.messages.usage import Usage


@dataclass(kw_only=True)
class NodeTotalsJson:
    """All the steps whose addresses differ only in their counts."""

    path: str
    kind: str | None = None
    status: StepStatus = "waiting"
    count: int = 0
    total_ms: float = 0
    max_ms: float = 0
    retries: int = 0
    usage: Usage | None = None


class Timeline:
    """`steps` have ended or wait for an answer, and `running` are under way."""

    def __init__(self, stored: Sequence[StepJson], notes: Mapping[str, Note]) -> None:
        self._notes, addresses = notes, {step.address for step in stored}
        seen = [_seen(at, note) for at, note in notes.items() if at not in addresses]
        # A failure that ends the run is not stored, so that a resume tries the step again.
        self.steps = [*stored, *(step for step in reversed(seen) if step.status == "failed")]
        self.running = [step for step in seen if step.status == "running"]

    def whole(self, step: StepJson) -> StepJson:
        """A step with all that is known of it."""
        if (note := self._notes.get(step.address)) is None:
            return step
        step = replace(
            step, retries=note.retries, error=step.error or ErrorJson.of(note.first_error)
        )
        if step.input is None:
            step.input, step.clipped = note.input, note.clipped
        return step

    def shortened(self, step: StepJson) -> StepJson:
        """A step as a page shows it."""
        step = self.whole(step)
        (input, cut_in), (output, cut_out) = preview(step.input), preview(step.output)
        return replace(step, input=input, output=output, clipped=step.clipped or cut_in or cut_out)

    def nodes(self) -> list[NodeTotalsJson]:
        """The totals of each node, over all its rounds."""
        nodes: dict[str, NodeTotalsJson] = {}

        def node_at(path: str) -> NodeTotalsJson:
            return nodes.get(path) or nodes.setdefault(path, NodeTotalsJson(path=path))

        for step in self.steps + self.running:
            node, note = node_at(unnumbered(step.address)), self._notes.get(step.address)
            node.kind, node.status = step.kind, step.status
            node.count += 1
            node.total_ms += step.duration_ms or 0
            node.max_ms = max(node.max_ms, step.duration_ms or 0)
            node.retries += note.retries if note else 0
            if step.usage is not None:
                node.usage = node.usage + step.usage if node.usage else step.usage
        for path in [path for path, node in nodes.items() if node.status == "waiting"]:
            while path := path.rpartition("/")[0]:
                if node_at(path).status != "running":
                    node_at(path).status = "waiting"
        return list(nodes.values())


def _seen(address: str, note: Note) -> StepJson:
    return StepJson(
        address=address,
        kind=note.kind,
        status=note.status,
        started_at=note.started_at,
        finished_at=note.failed_at,
        duration_ms=millis(note.started_at, note.failed_at),
        input=None,
        error=ErrorJson.of(note.error),
    )
