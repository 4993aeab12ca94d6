"""Creating and updating a graph's state and the session."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphflow.base.concurrency import maybe_await
from graphflow.errors import UnstorableValueError, UsageError
from graphflow.runtime.cells import Cell
from graphflow.runtime.replay import load
from graphflow.runtime.signals import Abort
from graphflow.runtime.step import Step
from graphflow.runtime.work import Work
from graphflow.typecheck import misfit
from graphflow.values.codec import codec_for


def state_of(step: Step) -> Cell:
    """The state of the nearest graph or function that has one."""
    if step.scope.state is None:
        raise UsageError(
            f"Step {step.address!r} has no state. Give its graph one with Graph(..., state=Notes), "
            "or declare it on the Runner's function as Context[Deps, Notes]."
        )
    return step.scope.state


async def open_state(step: Step, state_type: Any, create: Callable[[], Any]) -> None:
    """Give the step, and all beneath it, a state of their own."""
    cell = Cell(step.address, codec_for(state_type))
    step.scope = replace(step.scope, state=cell)
    await step.child(":state", _Create(cell)).execute(create)


def store(step: Step, cell: Cell, value: Any) -> None:
    """Make `value` the cell's content."""
    try:
        data = cell.codec.dump(value, "session" if cell.key == "session" else "state")
    except UnstorableValueError as error:
        raise Abort(error) from None
    step.update(cell.key, data)


def latest(step: Step, cell: Cell) -> Any:
    """A copy of the cell's latest value."""
    return load(cell.codec, step.run.updates.latest(cell.key), step.address)


class _Create(Work[Callable[[], Any], None]):
    kind = "update"
    commit = "later"
    observed = False

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    async def perform(self, step: Step, create: Callable[[], Any], /) -> None:
        store(step, self._cell, create())


class Update(Work[Callable[[Any], Any], None]):
    """Applies a function to a cell, under the cell's lock."""

    kind = "update"
    observed = False

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    async def perform(self, step: Step, change: Callable[[Any], Any], /) -> None:
        cell = self._cell
        async with step.run.updates.locks[cell.key]:
            value = latest(step, cell)
            parts = _containers_in(value)
            result = await maybe_await(change(value))
            store(step, cell, result if _replaces(result, value, parts, cell) else value)


def _replaces(result: Any, value: Any, old_parts: dict[int, Any], cell: Cell) -> bool:
    """Whether a change has returned a new state.

    One such as `lambda state: state.pop("cart")` edits in place, and returns something by the way.
    """
    if result is None or result is value:
        return False
    if isinstance(result, dict | list) and id(result) in old_parts | _containers_in(value):
        return False
    declared = cell.codec.declared
    return isinstance(result, type(value)) or (declared is not Any and not misfit(result, declared))


def _containers_in(value: Any) -> dict[int, Any]:
    """The dicts and lists of a state that is one itself, by id."""
    found: dict[int, Any] = {}
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), dict | list) and id(part) not in found:
            found[id(part)] = part
            inner = part.values() if isinstance(part, dict) else part
            pending += [each for each in inner if type(each) is not str]
    return found
