"""A plan as the work of a step."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakSet

from graphflow.errors import CheckpointMismatchError, UsageError
from graphflow.journal.address import STATE
from graphflow.journal.replay_tree import ReplayNode
from graphflow.messages.chunks import concat
from graphflow.runtime.core.step import Commit, Step, Work
from graphflow.runtime.signals import Abort
from graphflow.runtime.streams.readers import unwrap_reader
from graphflow.runtime.works.cells import load_cell, open_state, state_of
from graphflow.scheduler.plan import Plan
from graphflow.scheduler.stages import Stage
from graphflow.scheduler.verify import Rehearsal
from graphflow.scheduler.walk import Walk
from graphflow.shape.wiring import END, START

MAX_NESTING = 32
"""How many graphs may lie one within another. Each takes up some of Python's stack."""


class GraphWork(Work[Any, Any]):
    """Runs a plan. The compiler fills in its traits."""

    kind = "graph"
    container = True
    commit: Commit = "later"
    own_state: tuple[Any, Callable[[], Any]] | None = None
    """The type of its state, and what makes one. `state_type` is what it asks of its caller."""
    nesting = 1
    """How many graphs lie one within another here, itself included."""

    def __init__(self, name: str, plan: Plan, check_input: Stage) -> None:
        self.name, self.plan, self._check_input = name, plan, check_input
        self.input_type = plan.nodes[START].input_type
        self.output_type = plan.nodes[END].output_type
        self.concat = partial(concat, chunk_type=self.output_type)
        self._verified: WeakSet[ReplayNode] = WeakSet()

    async def perform(self, step: Step, value: Any, /) -> Any:
        walk = Walk(self.plan, step)
        if step.parent is None:  # Any other input comes along an edge or from typed code.
            value = await self._check_input.run(walk, value)
        else:
            value = unwrap_reader(value)
            _refuse_deep_calls(step)
        if step.replay.is_stored:
            try:
                self.verify(step.address, step.replay.node)
            except CheckpointMismatchError as error:
                raise Abort(error) from None
        if self.own_state is not None:
            await open_state(step, *self.own_state)
            if (
                step.replay.is_stored
            ):  # Refuse a state whose type has changed, before any node runs.
                cell = state_of(step)
                load_cell(cell, step.run.cells.latest(cell.key), f"{step.address}/{STATE}")
        elif self.state_type is not Any:
            state_of(step)
        return await walk.run(value)

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        for node in self.plan.nodes:
            for call in (*node.calls, *(branch.route for branch in node.branches)):
                yield call.name, call.work

    def verify(self, address: str, stored: ReplayNode) -> None:
        if stored not in self._verified:
            Rehearsal(self.plan, address, stored).check()
            self._verified.add(stored)


def _refuse_deep_calls(step: Step) -> None:
    """The compiler cannot see the graphs that nodes call, such as one that calls itself."""
    graphs = 1
    around = step.parent
    while around is not None:
        graphs += around.work.kind == GraphWork.kind
        around = around.parent
    if graphs > MAX_NESTING:
        raise UsageError(
            f"Graphs may nest at most {MAX_NESTING} deep, and {step.work.name!r} is called deeper. "
            "If it calls itself, give it a loop instead."
        )
