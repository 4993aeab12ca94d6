"""A compiled graph as the work of a step, and the check that a stored run still fits it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from weakref import WeakSet

from graphflow.errors import CheckpointMismatchError, UsageError
from graphflow.journal.address import AFTER, BEFORE, STATE, is_reserved, numbered, unnumbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.spec import Commit
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Borrowed, Reader, unwrap_reader
from graphflow.runtime.works.cells import load_cell, open_state, state_of
from graphflow.scheduler.execution import GraphExecution
from graphflow.scheduler.node_interrupts import InterruptStage, holds_an_edit
from graphflow.scheduler.plan import GraphPlan, PlanBranch, PlanEdge, PlanNode
from graphflow.scheduler.readiness import Mailbox, ReadinessTracker
from graphflow.scheduler.stages import NodeStage, StepStage
from graphflow.shape.wiring import END, START

MAX_NESTING = 32
"""How many graphs may lie one within another. Each takes up some of Python's stack."""

_UNFINISHED = object()


class GraphWork(Work[Any, Any]):
    """Runs a plan.

    Args:
        check_input: Checks the input when the graph is the root of a run.
        streams_records: Its output is a stream of records, which do not join.
        state_type: The type of the state that its nodes use, or Any if they use none.
        new_state: Makes the graph's own state. Without it, the nodes use the caller's.
        nesting: How deep graphs are nested in this one, counting itself.
    """

    kind = "graph"
    container = True
    commit: Commit = "later"
    node_name: str | None = None
    """Its name as a node of another graph. Limits and placements still go by its own."""

    def __init__(
        self,
        name: str,
        plan: GraphPlan,
        check_input: NodeStage,
        *,
        is_named: bool,
        streams: bool,
        streams_records: bool,
        output_keys: frozenset[str],
        takes_stream: bool,
        state_type: Any,
        new_state: Callable[[], Any] | None,
        nesting: int,
    ) -> None:
        self.name, self.plan, self._check_input = name, plan, check_input
        self.is_named = is_named
        self.streams, self.takes_stream, self.nesting = streams, takes_stream, nesting
        self._own_state = None if new_state is None else (state_type, new_state)
        # A work's `state_type` is the state that it needs from its caller.
        self.state_type = state_type if new_state is None else Any
        self.input_type = plan.nodes[START].input_type
        self.output_type = plan.nodes[END].output_type
        self.output_keys, self.streams_records = output_keys, streams_records
        self._verified: WeakSet[ReplayNode] = WeakSet()

    async def perform(self, step: Step, value: Any, /) -> Any:
        if self.concat is not None and step.sink is None:  # The caller joins the chunks itself.
            step.stream_to(Pipe(keep=True))
        execution = GraphExecution(self.plan, step)
        if step.parent is None:  # Any other input comes along an edge or from typed code.
            value = await self._check_input.run(execution, value)
        else:
            value = Borrowed(unwrap_reader(value)) if type(value) is Reader else value
            _refuse_deep_calls(step)
        if step.replay.is_stored:
            try:
                self.verify(step.address, step.replay.node)
            except CheckpointMismatchError as error:
                raise Abort(error) from None
        if self._own_state is not None:
            await open_state(step, *self._own_state)
            # Refuse a stored state whose type has changed, before any node runs.
            if step.replay.is_stored:
                cell = state_of(step)
                load_cell(cell, step.run.cells.latest(cell.key), f"{step.address}/{STATE}")
        elif self.state_type is not Any:
            state_of(step)  # Raises if the caller has no state.
        return await execution.run(value)

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for node in self.plan.nodes:
            for stage in node.steps:
                yield stage.name, stage.work
            for branch in node.branches:
                yield branch.route.name, branch.route.work

    def observed_as(self, step: Step) -> tuple[str, Mapping[str, Any]] | None:
        return None if self.node_name is None else (self.node_name, self.details)

    def verify(self, address: str, stored: ReplayNode) -> None:
        if stored not in self._verified:
            _PlanVerifier(self.plan, address, stored).verify()
            self._verified.add(stored)


def _refuse_deep_calls(step: Step) -> None:
    """Limit nesting at run time too: the compiler cannot see the graphs that nodes call."""
    graphs = 1
    ancestor = step.parent
    while ancestor is not None:
        graphs += ancestor.work.kind == GraphWork.kind
        ancestor = ancestor.parent
    if graphs > MAX_NESTING:
        raise UsageError(
            f"Graphs may nest at most {MAX_NESTING} deep, and {step.work.name!r} is called deeper. "
            "If it calls itself, give it a loop instead."
        )


class _PlanVerifier:
    """Finds out, before any node runs, whether a stored run fits a plan that a deploy changed.

    It goes through the plan as an execution would, but takes each result and each route's pick
    from the journal, and stops at the steps that are unfinished. A stored step that it never comes
    to lies on a path that the graph no longer has.
    """

    def __init__(self, plan: GraphPlan, address: str, stored: ReplayNode) -> None:
        self._plan, self._address = plan, address
        self._pending = dict(stored.children)
        self._counts: Counter[str] = Counter()

    def verify(self) -> None:
        """Raise CheckpointMismatchError for the first step that no longer fits."""
        tracker = ReadinessTracker(self._plan.shape)
        ready: list[Mailbox] = [(START, False)]
        while ready:
            index, _ = ready.pop()
            if index != END and (edges := self._edges_taken(self._plan.nodes[index])):
                ready += tracker.finish(index, [(edge.target, edge.back) for edge in edges])
        for name, stored in self._pending.items():
            if _must_be_replayed(name, stored):
                reason = "the run took it, but the graph no longer leads there the same way"
                raise self._mismatch(name, reason)
            if holds_an_edit(name, stored) and unnumbered(name) not in self._interrupt_names():
                reason = "its answer was an edit, and the graph no longer pauses there to apply it"
                raise self._mismatch(name, reason)

    def _interrupt_names(self) -> set[str]:
        nodes = self._plan.nodes
        edges = [edge for node in nodes for edge in node.edges]
        edges += [edge for node in nodes for way in node.branches for edge in way.edges.values()]
        stages = (stage for edge in edges for stage in edge.stages)
        return {stage.name for stage in stages if isinstance(stage, InterruptStage)}

    def _edges_taken(self, node: PlanNode) -> list[PlanEdge]:
        """The edges that the node's output took, which are none if the run got no further."""
        if any(self._stored_result(stage) is _UNFINISHED for stage in node.steps):
            return []
        edges = list(node.edges)
        for branch in node.branches:
            picks = self._stored_result(branch.route)
            if not isinstance(picks, str | list):
                return []
            edges += self._picked(node, branch, [picks] if isinstance(picks, str) else picks)
        return list(dict.fromkeys(edges))

    def _picked(self, node: PlanNode, branch: PlanBranch, picks: list[str]) -> list[PlanEdge]:
        if branch.edges.keys() >= set(picks) and (branch.many or len(picks) == 1):
            edges = [branch.edges[name] for name in picks]
            if not self._plan.shape.splits_a_loop(node.index, [edge.target for edge in edges]):
                return edges
        name = numbered(branch.route.name, self._counts[branch.route.name])
        raise self._mismatch(name, f"it picked {', '.join(picks)}, which it no longer can")

    def _stored_result(self, stage: StepStage) -> object:
        """The result of the stage's next step, or _UNFINISHED."""
        self._counts[stage.name] += 1
        name = numbered(stage.name, self._counts[stage.name])
        address, stored = f"{self._address}/{name}", self._pending.pop(name, None)
        if stored is None:
            return _UNFINISHED
        if stored.outcome is None or stored.outcome["type"] != "done":
            stage.work.verify(address, stored)
            return _UNFINISHED
        try:
            return load(stage.work.codec, stored.outcome["value"], address)
        except Abort as abort:
            raise abort.error from None

    def _mismatch(self, name: str, reason: str) -> CheckpointMismatchError:
        return CheckpointMismatchError(f"{self._address}/{name}", reason)


def _must_be_replayed(name: str, stored: ReplayNode) -> bool:
    """Whether it is a mismatch if the graph no longer leads to this step."""
    if is_reserved(name) or unnumbered(name).endswith((BEFORE, AFTER)):
        return False
    # A nested graph that reads a stream stores its state before the stream has settled. If that
    # is all it stored, the stream may still take another route.
    return stored.stored and not _holds_only_states(stored)


def _holds_only_states(stored: ReplayNode) -> bool:
    """Whether an unfinished step has stored nothing but the states of the graphs in it."""
    children = stored.children.items()
    only_states = all(name == STATE or _holds_only_states(child) for name, child in children)
    return stored.outcome is None and bool(children) and only_states
