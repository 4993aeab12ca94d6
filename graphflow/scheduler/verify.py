"""Finding out, before any work, whether a stored run fits a plan."""

from collections import Counter

from graphflow.errors import CheckpointMismatchError
from graphflow.journal.address import STATE, is_reserved, numbered, unnumbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.replay import load
from graphflow.runtime.signals import Abort
from graphflow.scheduler.plan import Branch, Node, Plan
from graphflow.scheduler.stages import Call
from graphflow.scheduler.tracker import Tracker
from graphflow.shape.wiring import END, START

_UNFINISHED = object()


class Rehearsal:
    """Walks a plan as far as the stored steps lead. None of them may be left over."""

    def __init__(self, plan: Plan, address: str, stored: ReplayNode) -> None:
        self._plan, self._address = plan, address
        self._unreached = dict(stored.children)
        self._counts: Counter[str] = Counter()

    def check(self) -> None:
        """Raise CheckpointMismatchError for the first step that no longer fits."""
        tracker = Tracker(self._plan.shape)
        ready = [START]
        while ready:
            node = self._plan.nodes[max(key := ready.pop(), ~key)]
            if node.index != END and (targets := self._targets(node)):
                ready += tracker.finish(node.index, targets)
        for name, stored in self._unreached.items():
            if _binds(name, stored):
                reason = "the run took it, but the graph no longer leads there the same way"
                raise self._mismatch(name, reason)

    def _targets(self, node: Node) -> list[int]:
        """Where the node's value went, or nowhere if the run got no further."""
        if any(self._result(call) is _UNFINISHED for call in node.calls):
            return []
        targets = [edge.target for edge in node.edges]
        for branch in node.branches:
            picks = self._result(branch.route)
            if not isinstance(picks, str | list):
                return []
            targets += self._picked(node, branch, [picks] if isinstance(picks, str) else picks)
        return list(dict.fromkeys(targets))

    def _picked(self, node: Node, branch: Branch, picks: list[str]) -> list[int]:
        if branch.edges.keys() >= set(picks) and (branch.many or len(picks) == 1):
            targets = [branch.edges[name].target for name in picks]
            if not self._plan.shape.splits_a_loop(node.index, targets):
                return targets
        name = numbered(branch.route.name, self._counts[branch.route.name])
        raise self._mismatch(name, f"it picked {', '.join(picks)}, which it no longer can")

    def _result(self, call: Call) -> object:
        self._counts[call.name] += 1
        name = numbered(call.name, self._counts[call.name])
        address, stored = f"{self._address}/{name}", self._unreached.pop(name, None)
        if stored is None:
            return _UNFINISHED
        if stored.outcome is None or stored.outcome["type"] != "done":
            call.work.verify(address, stored)
            return _UNFINISHED
        try:
            return load(call.work.codec, stored.outcome["value"], address)
        except Abort as abort:
            raise abort.error from None

    def _mismatch(self, name: str, reason: str) -> CheckpointMismatchError:
        return CheckpointMismatchError(f"{self._address}/{name}", reason)


def _binds(name: str, stored: ReplayNode) -> bool:
    """Whether the code has to come to this stored step again."""
    if is_reserved(name) or unnumbered(name).endswith((":before", ":after")):
        return False
    # A nested graph that reads a stream makes its state before the stream's producer is done.
    return stored.stored and (stored.outcome is not None or stored.children.keys() != {STATE})
