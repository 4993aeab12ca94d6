"""Reading and updating cells: a graph's state, the session, and a toolkit's data."""

from collections.abc import Awaitable, Callable
from typing import Any

from graphflow.base.concurrency import maybe_await
from graphflow.errors import UnstorableValueError, UsageError
from graphflow.journal.address import STATE
from graphflow.journal.cells import SESSION_KEY
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.scope import Cell
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort
from graphflow.typecheck import misfit
from graphflow.values.codec import codec_for
from graphflow.values.delta import Data

SESSION_CODEC = codec_for(dict[str, object])
SESSION = Cell(SESSION_KEY, SESSION_CODEC)


def state_of(step: Step) -> Cell:
    """The state of the nearest graph or function that has one."""
    if step.scope.state is None:
        raise UsageError(
            f"Step {step.address!r} has no state. Give its graph one with Graph(..., state=Notes), "
            "or declare it on the Runner's function as Context[Deps, Notes]."
        )
    return step.scope.state


def word_for(cell: Cell) -> str:
    """What users call a cell, as in `ctx.session` and `ctx.update_state`."""
    return "session" if cell is SESSION else "state"


async def open_state(step: Step, state_type: Any, create: Callable[[], Any]) -> None:
    """Give the step, and all beneath it, a state of their own."""
    step.use_state(cell := Cell(step.address, codec_for(state_type)))
    await step.child(STATE, _CreateWork(cell)).execute(create)


def load_cell(cell: Cell, data: Data, address: str) -> Any:
    """The value of a cell's data, for the step at `address`."""
    return data if cell.codec is None else load(cell.codec, data, address)


async def update_cell(step: Step, cell: Cell, change: Callable[[Any], Awaitable[Any]]) -> None:
    """Under the cell's lock, pass `change` the latest value, and store the one that it returns."""
    async with step.run.cell_locks[cell.key]:
        value = load_cell(cell, step.run.cells.latest(cell.key), step.address)
        _store(step, cell, await change(value))


def _store(step: Step, cell: Cell, value: Any) -> None:
    try:
        data = value if cell.codec is None else cell.codec.dump(value, word_for(cell))
    except UnstorableValueError as error:
        raise Abort(error) from None
    step.write_cell(cell.key, data)


class _CreateWork(Work[Callable[[], Any], None]):
    kind = "update"
    commit = "later"
    observed = False
    reaches_context = False

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    async def perform(self, step: Step, create: Callable[[], Any], /) -> None:
        _store(step, self._cell, create())


class UpdateWork(Work[Callable[[Any], Any], None]):
    """Applies a user's function to a cell. It edits its argument, or returns a new value."""

    kind = "update"
    observed = False
    reaches_context = False

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    async def perform(self, step: Step, change: Callable[[Any], Any], /) -> None:
        async def apply(value: Any) -> Any:
            keys = set(value) if isinstance(value, dict) else None
            parts = _containers_in(value)
            result = await maybe_await(change(value))
            if not self._is_new_value(result, value, parts):
                return value
            if keys and isinstance(result, dict) and keys.isdisjoint(result):
                raise UsageError(_AMBIGUOUS.format(word_for(self._cell)))
            return result

        await update_cell(step, self._cell, apply)

    def _is_new_value(self, result: Any, value: Any, old_parts: dict[int, Any]) -> bool:
        """Whether the function's result is meant to replace the cell's value.

        A lambda that edits in place may return a part of the value, as `state.pop(key)` does.
        """
        if result is None or result is value:
            return False
        if isinstance(result, dict | list) and id(result) in old_parts | _containers_in(value):
            return False
        declared = self._cell.codec.declared if self._cell.codec else Any
        return isinstance(result, type(value)) or (
            declared is not Any and not misfit(result, declared)
        )


_AMBIGUOUS = (
    "The function given to update_{0} returned a dict that has none of the {0}'s keys. That may "
    "be the default of a pop() or get(), so the {0} was left as it was. To remove a key, write "
    "{0}.pop(key, None). To replace all of it, call {0}.clear() and then {0}.update(...)."
)


def _containers_in(value: Any) -> dict[int, Any]:
    """The dicts and lists within a dict or list, by id."""
    found: dict[int, Any] = {}
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), dict | list) and id(part) not in found:
            found[id(part)] = part
            items = part.values() if isinstance(part, dict) else part
            pending += [item for item in items if type(item) is not str]
    return found
