"""Whether a step of a rehearsal has the input that it had in the recorded run.

A node's input is not stored, and has no digest. But it is made of the results of the nodes that
lead to it, so it is the same as long as all of those have given what they gave before.
"""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from adk.runner.recording import RecordedCall, Recording, checksum
from graphflow.errors import UnstorableValueError
from graphflow.journal.address import escape, leaf_of, parent_of, unnumbered, without_root
from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.step import Step
from graphflow.runtime.works.fan_out import FanOutWork, ForEachWork
from graphflow.scheduler.graph_work import GraphWork
from graphflow.scheduler.plan import GraphPlan


class Provenance:
    """Compares the results of a rehearsal's steps with the recording's checksums."""

    def __init__(self, recording: Recording) -> None:
        self._checksums = {without_root(at): sum for at, sum in recording.checksums.items()}
        self._digests = {without_root(at): digest for at, digest in recording.digests.items()}
        self._changed: dict[str, set[str]] = defaultdict(set)
        """By a step's address, the names of its children that have given something else."""

    def note_result(self, step: Step, result: Any, served: RecordedCall | None) -> None:
        """Take in what a step has returned, which it may have got from a recorded call."""
        if step.work.kind == "route":  # It only decides which nodes run.
            return
        is_same = step.work.commit == "never" and not self._changed.get(step.address)
        if (recorded := self._checksums.get(without_root(step.address))) is not None:
            with suppress(UnstorableValueError):
                is_same = recorded == checksum(
                    served.result if served else step.work.codec.dump(result)
                )
        if not is_same:
            self._changed[parent_of(step.address)].add(_node_name(step))

    def is_unchanged(self, step: Step) -> bool:
        """Whether all that the step's input may come from is as it was recorded."""
        if (parent := step.parent) is None:
            return True
        if (digest := self._digests.get(without_root(step.address))) is not None:
            return digest == step.digest
        changed, work = self._changed[parent.address], unwrapped(parent.work)
        if changed and isinstance(work, GraphWork):
            changed = changed & _leading_to(work.plan, _node_name(step))
        is_independent = isinstance(work, FanOutWork | ForEachWork)
        return (is_independent or not changed) and self.is_unchanged(parent)


def _node_name(step: Step) -> str:
    """A node's `pre`, `post` and interrupts count as the node. Other added steps have no name."""
    return unnumbered(leaf_of(step.address)).partition(":")[0]


def _leading_to(plan: GraphPlan, name: str) -> set[str]:
    """The names of a node, of those from which a path leads to it, and of the graph's own steps."""
    sources: dict[str, set[str]] = defaultdict(set)
    for node in plan.nodes:
        picked = (edge for branch in node.branches for edge in branch.edges.values())
        for edge in (*node.edges, *picked):
            sources[escape(plan.nodes[edge.target].name)].add(escape(node.name))
    found, pending = {name, ""}, [name]
    while pending:
        new = sources[pending.pop()] - found
        found |= new
        pending += new
    return found
