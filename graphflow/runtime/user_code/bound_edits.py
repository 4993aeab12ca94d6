"""Notices when a step edits its caller's variables, which a replay would not do again.

Arguments are copied for a step. The variables of a closure cannot be, so their digests are compared
before and after it. A map does that before it stores each item, so a large table is first compared
with a snapshot, which is far quicker. That misses an edit inside an array, which the map's end
notices. Items that finish together share one such comparison, as they share a commit.
"""

import copy
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from types import BuiltinMethodType, MethodType
from typing import Any, TypeVar

import anyio.lowlevel
from pydantic import BaseModel

from graphflow.errors import UsageError
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.bindings import FUNCTIONS, Bindings, is_top_level
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.values.columns import has_no_slots
from graphflow.values.copying import IMMUTABLE, is_editable
from graphflow.values.parts import SCALARS, is_record, named_parts, walk

T = TypeVar("T")
_LARGE = 500
"""A value is large if it has more parts than this. A hundred characters count as one."""
_CONTAINERS = (list, dict, set, deque, bytearray)


class _Snapshot:
    """What each part of a large value held when its digest was made.

    The copies are shallow, so `==` finds the same objects in them, and runs no record's `__eq__`.
    """

    def __init__(self, value: Any, digest: str | None) -> None:
        self.digest, self._value = digest, value
        parts = list(walk(value, IMMUTABLE))
        self._containers = [part for part in parts if isinstance(part, _CONTAINERS)]
        self._records: list[Any] = []
        self._slotted: list[Any] = []
        for record in filter(is_record, parts):
            is_model = isinstance(record, BaseModel)
            is_in_dict = record.model_extra is None if is_model else has_no_slots(type(record))
            (self._records if is_in_dict else self._slotted).append(record)
        self._held = list(map(copy.copy, self._contents()))

    def matches(self, value: Any) -> bool:
        """Whether this is the value, or an equal one, and none of its parts has been edited."""
        try:
            return self._contents() == self._held and bool(
                value is self._value or value == self._value
            )
        except (ValueError, RecursionError):  # It holds a new array, or itself.
            return False

    def _contents(self) -> list[Any]:
        return [*self._containers, *map(vars, self._records), *map(named_parts, self._slotted)]


class BoundData:
    """The data that is bound into the functions of one step, or of all the items of a map."""

    def __init__(self, guard: ReplayGuard, functions: Sequence[Any], *, is_map: bool) -> None:
        self._caller, self._stack, self._functions = guard.step, guard.call_stack, functions
        self._code, self._is_map = self._stack.position().functions, is_map
        methods = (fn for fn in functions if isinstance(fn, MethodType | BuiltinMethodType))
        self._owners = [fn.__self__ for fn in methods if is_editable(fn.__self__)]
        self._before: Counter[str | None] | None = None
        self._large: dict[int, _Snapshot] = {}
        """By their places among the values. The keywords of a partial are a new dict each time."""
        self._calls = 0
        self._cleared = 0
        """How many calls had returned when the data was last found unchanged."""

    async def watch(self, address: str, call: Callable[[], Awaitable[T]]) -> T:
        """Make the call, and end the run if that changes data which it does not return."""
        if self._before is None:
            self._before = Counter(map(self._caller.digest_of, self._values()))
        try:
            result = await call()
        except Exception as error:  # If the caller catches it, the failure is stored as well.
            self._refuse_edits(address, None, error)
            raise
        self._calls = number = self._calls + 1
        if self._large:  # A cancel must not cost the item its result.
            await anyio.lowlevel.cancel_shielded_checkpoint()
        if self._cleared < number:
            self._refuse_edits(address, result)
        return result

    def conclude(self, address: str) -> None:
        """Compare the digests of the large values, now that a map has ended or paused."""
        if self._large and self._calls > 1:
            self._large.clear()
            self._refuse_edits(address, None)

    def _refuse_edits(self, address: str, result: Any, failure: Exception | None = None) -> None:
        unseen = Counter(self._before)
        for place, value in enumerate(self._values()):
            unseen[digest := self._digest_of(value, place)] -= 1
            if unseen[digest] < 0 and self._is_lost(value, result):
                error = UsageError(_LOST.format(address, type(value).__name__))
                error.__cause__ = failure
                raise Abort(error)
        if min(unseen.values(), default=0) == 0:
            self._cleared = self._calls

    def _is_lost(self, edited: Any, result: Any) -> bool:
        if is_editable(edited) and _holds(result, edited):
            return False
        if any(edited is owner for owner in self._owners):  # It may be a global.
            return self._stack.is_local(edited, self._caller.run.shared.holds)
        return True

    def _digest_of(self, value: Any, place: int) -> str | None:
        if (known := self._large.get(place)) and known.matches(value):
            return known.digest
        digest = self._caller.digest_of(value)
        if self._is_map and _is_large(value):
            self._large[place] = _Snapshot(value, digest)
        return digest

    def _values(self) -> list[Any]:
        bindings = Bindings(lambda: self._code)
        bound = (value for fn in self._functions for value in bindings.of(fn))
        return [
            value
            for value in (*self._owners, *bound)
            if is_editable(value) or type(value) in SCALARS or isinstance(value, tuple)
        ]


def bound_data(
    guard: ReplayGuard, fn: Any, *arguments: Any, is_map: bool = False
) -> BoundData | None:
    """What to watch of a function that the guarded code is about to start, if anything.

    The functions among its `arguments` are watched too, and so are those in a list or a dict there.
    """
    if not guard.step.keeps_records:
        return None
    if is_top_level(fn) and SCALARS.issuperset(map(type, arguments)):  # Most steps.
        return None
    functions = [fn for fn in (fn, *_functions_among(arguments)) if not is_top_level(fn)]
    return BoundData(guard, functions, is_map=is_map) if functions else None


_LOST = (
    "The step {!r} changed a variable of the code that started it, of type {}. A replay does not "
    "run a finished step, so the change would be lost at a pause or a crash. Return the value from "
    "the step, and assign it outside. Put what steps share in deps."
)


def _functions_among(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        parts = argument.values() if type(argument) is dict else argument
        for part in parts if type(argument) in (dict, list, tuple) else [argument]:
            if isinstance(part, FUNCTIONS):
                yield part


def _is_large(value: Any) -> bool:
    size, pending = 0, [value]
    while pending and size + len(pending) <= _LARGE:
        part = pending.pop()
        size += 1 + (len(part) // 100 if isinstance(part, str | bytes) else 0)
        pending += (
            part if isinstance(part, list | tuple | set | deque) else named_parts(part).values()
        )
    return size + len(pending) > _LARGE


def _holds(result: Any, value: Any) -> bool:
    parts = result if isinstance(result, list | tuple) else named_parts(result).values()
    return result is value or any(part is value for part in parts)
