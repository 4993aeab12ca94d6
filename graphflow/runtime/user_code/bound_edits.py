"""Notices when a step edits its caller's variables, which a replay would not do again.

Arguments are copied for a step. The variables of a closure cannot be, so their digests are compared
before and after it. A map does that before it stores each item, so a large table is first compared
with a copy, which is far quicker. That misses an edit inside an array, which the map's end notices.
Items that finish together share one such comparison, as they share a commit.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import BuiltinMethodType, MethodType
from typing import Any, NamedTuple, TypeVar

import anyio.lowlevel

from graphflow.errors import UsageError
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.bindings import FUNCTIONS, Bindings, is_top_level
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.values.copying import copy_data, is_editable
from graphflow.values.parts import SCALARS, named_parts

T = TypeVar("T")
_LARGE = 500
"""A value is large if it has more parts than this. A hundred characters count as one."""


class _Large(NamedTuple):
    """A large value, as it was when it was last compared."""

    copy: Any
    digest: str | None


class BoundData:
    """The data that is bound into the functions of one step, or of all the items of a map."""

    def __init__(self, guard: ReplayGuard, functions: Sequence[Any], *, is_map: bool) -> None:
        self._caller, self._stack, self._functions = guard.step, guard.call_stack, functions
        self._code, self._is_map = self._stack.position().functions, is_map
        methods = (fn for fn in functions if isinstance(fn, MethodType | BuiltinMethodType))
        self._owners = [fn.__self__ for fn in methods if is_editable(fn.__self__)]
        self._before: Counter[str | None] | None = None
        self._large: dict[int, _Large] = {}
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
        for value in self._values():
            unseen[digest := self._digest_of(value)] -= 1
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

    def _digest_of(self, value: Any) -> str | None:
        if known := self._large.get(id(value)):
            with suppress(ValueError, RecursionError):  # It holds a new array, or itself.
                if value == known.copy:
                    return known.digest
        if not (self._is_map and _is_large(value)):
            return self._caller.digest_of(value)
        known = self._large[id(value)] = _Large(copy_data(value), self._caller.digest_of(value))
        return known.digest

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
