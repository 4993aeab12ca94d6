"""Keeping the code that a rehearsal runs from having an effect outside its steps."""

import sys
from collections.abc import Awaitable
from types import FrameType
from typing import Any, TypeVar

from graphflow.errors import UsageError
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.side_effects import SideEffectWatch

T = TypeVar("T")

_PREVENTED = (
    "A rehearsal has no effects, so it ended before the code at {address!r} called {call}() "
    "outside any step. Move the call into ctx.step. If it only reads or computes, mark the "
    "function that makes it @pure."
)


class EffectBarrier(SideEffectWatch):
    """Ends the rehearsal just before a call that may have an effect."""

    async def run(self, code: Awaitable[T]) -> T:
        """Await the code. The rehearsal ends even if that swallows the signal."""
        try:
            return await self.watch(code)
        finally:
            if self.first_call is not None:
                raise self._abort() from None

    def before_effect(self, frame: FrameType) -> None:
        _keep_profiling(frame)
        raise self._abort()

    def _abort(self) -> Abort:
        return Abort(UsageError(_PREVENTED.format(address=self.step.address, call=self.first_call)))


def _keep_profiling(frame: FrameType) -> None:
    """Python drops a profiler that raises, and a `finally` block could then have its effect.

    A tracer is told of the exception before any such block runs, so one puts the profiler back.
    """
    profiler, tracer = sys.getprofile(), sys.gettrace()
    frames = {caller: caller.f_trace for caller in (frame, frame.f_back) if caller}

    def restore(*_: Any) -> None:
        for caller, own_tracer in frames.items():
            caller.f_trace = own_tracer
        sys.settrace(tracer)
        sys.setprofile(profiler)

    for caller in frames:
        caller.f_trace = restore
    sys.settrace(lambda *_: None)
