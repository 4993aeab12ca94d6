"""A run's steps as the server shows them: those of the journal, merged with the live ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from adk.server.service.live_steps import preview
from adk.wire.steps import StepJson, StepStatus
from graphflow.journal.address import parent_of, unnumbered
from graphflow.messages.usage import Usage

_FINAL = ("completed", "waiting")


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


class Timeline:
    """`steps` have ended or wait for an answer, and `running` are under way."""

    def __init__(self, stored: Sequence[StepJson], live: Mapping[str, StepJson]) -> None:
        self._live = live
        again = {address for address, step in live.items() if step.status == "running"}
        # A step that ended with no result may be under way again. A failure that has just
        # happened is stored only with the next commit.
        stored = [step for step in stored if step.status in _FINAL or step.address not in again]
        addresses = {step.address for step in stored}
        unstored = [step for step in live.values() if step.address not in addresses]
        self.steps = [*stored, *(step for step in reversed(unstored) if step.status == "failed")]
        self.running = [step for step in unstored if step.status == "running"]

    def in_full(self, step: StepJson) -> StepJson:
        """A step with all that is known of it."""
        if (live := self._live.get(step.address)) is None:
            return step
        error = step.error or (live.error if live.fell_back else None)
        step = replace(step, retries=max(live.retries or 0, step.retries or 0), error=error)
        if step.input is None:
            step.input, step.clipped = live.input, live.clipped
        return step

    def clipped(self, step: StepJson) -> StepJson:
        """A step for a list, with a long input or output cut short."""
        step = self.in_full(step)
        (input, cut_in), (output, cut_out) = preview(step.input), preview(step.output)
        return replace(step, input=input, output=output, clipped=step.clipped or cut_in or cut_out)

    def nodes(self) -> list[NodeTotalsJson]:
        """The totals of each node."""
        nodes: dict[str, NodeTotalsJson] = {}

        def node_at(path: str) -> NodeTotalsJson:
            return nodes.get(path) or nodes.setdefault(path, NodeTotalsJson(path=path))

        for step in self.steps + self.running:
            node = node_at(unnumbered(step.address))
            node.kind, node.status = step.kind, step.status
            node.count += 1
            node.total_ms += step.duration_ms or 0
            node.max_ms = max(node.max_ms, step.duration_ms or 0)
            node.retries += self.in_full(step).retries or 0
            if step.usage is not None:
                node.usage = node.usage + step.usage if node.usage else step.usage
        # The steps above an open interrupt are paused, and so have no record of their own.
        for path in [path for path, node in nodes.items() if node.status == "waiting"]:
            while path := parent_of(path):
                if node_at(path).status != "running":
                    node_at(path).status = "waiting"
        return list(nodes.values())
