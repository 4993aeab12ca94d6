"""Notices when a step edits its caller's variables, which a replay would not do again.

Arguments are copied for a step. The variables of a closure cannot be, so their digests are compared
before and after it.
"""

import inspect
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any, TypeVar

from graphflow.errors import UsageError
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.user_code.inputs import Bindings
from graphflow.values.copying import is_editable
from graphflow.values.parts import SCALARS, named_parts

T = TypeVar("T")
_QUICK = 0.002
"""A check that takes more seconds than this is not repeated for each item of a map."""


class BoundData:
    """The data that is bound into a function which `caller` starts as a step, or as many."""

    def __init__(self, caller: Step, fn: Any, running_code: Iterable[CodeType]) -> None:
        self._caller, self._fn, self._code = caller, fn, list(running_code)
        owner = fn.__self__ if isinstance(fn, MethodType | BuiltinMethodType) else None
        self._owners = [owner] if is_editable(owner) and _is_local(owner, self._code) else []
        self._before: Counter[str | None] | None = None
        self._next_check = 0.0

    async def watch(self, address: str, call: Callable[[], Awaitable[T]]) -> T:
        """Make the call, and end the run if that changes data which it does not return."""
        if self._before is None:
            self._before = Counter(map(self._caller.digest_of, self._values()))
        result = await call()
        if (began := time.thread_time()) >= self._next_check:
            self._refuse_edits(address, self._before.copy(), result)
            cost = time.thread_time() - began
            self._next_check = began + 10 * cost if cost > _QUICK else 0.0
        return result

    def _refuse_edits(self, address: str, unseen: Counter[str | None], result: Any) -> None:
        for value in self._values():
            unseen[digest := self._caller.digest_of(value)] -= 1
            if unseen[digest] < 0 and not (is_editable(value) and _holds(result, value)):
                raise Abort(UsageError(_LOST.format(address, type(value).__name__)))

    def _values(self) -> list[Any]:
        return [
            value
            for value in (*self._owners, *Bindings(self._code).of(self._fn))
            if is_editable(value) or type(value) in SCALARS or isinstance(value, tuple)
        ]


def bound_data(guard: ReplayGuard, fn: Any) -> BoundData | None:
    """What to watch of a function that the guarded code is about to start, if anything."""
    is_top_level = isinstance(fn, FunctionType) and "<" not in fn.__code__.co_qualname
    if is_top_level or not guard.step.keeps_records:
        return None
    return BoundData(guard.step, fn, guard.running_code())


_LOST = (
    "The step {!r} changed a variable of the code that started it, of type {}. A replay does not "
    "run a finished step, so the change would be lost at a pause or a crash. Return the value from "
    "the step, and assign it outside. Put what steps share in deps."
)


def _is_local(value: Any, callers: list[CodeType]) -> bool:
    """Whether one of the callers has it in a variable. `self` outlives the run, as globals do."""
    frame = inspect.currentframe()
    while frame is not None:
        if (code := frame.f_code) in callers:
            names = {*code.co_varnames, *code.co_cellvars} - {"self"}
            if any(local is value and name in names for name, local in frame.f_locals.items()):
                return True
        frame = frame.f_back
    return False


def _holds(result: Any, value: Any) -> bool:
    parts = result if isinstance(result, list | tuple) else named_parts(result).values()
    return result is value or any(part is value for part in parts)
