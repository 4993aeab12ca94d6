"""A tool that must not repeat may not pause after a side effect, since a resume would repeat it."""

import sys
from collections.abc import Awaitable
from types import FrameType
from typing import TypeVar

from graphflow.errors import UsageError
from graphflow.runtime.core.component import unwrapped
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.user_code.side_effects import SideEffectWatch, is_graphflows

T = TypeVar("T")

_CANNOT_PAUSE = (
    "The tool {tool!r} must not repeat, but it pauses after the code at {address!r} has called "
    "{call}() outside any step, and a resume would run that code again. Move the call into "
    "ctx.step, or give the tool idempotent=True. Then resume the run, which asks whether the call "
    "took effect."
)


class AttemptWatch(SideEffectWatch):
    """Watches one attempt of a tool: its function, and all code beneath it that may pause."""

    paused_after_effect = False
    """Some of that code has paused after a call that may have had an effect."""

    def __init__(self, step: Step, tool: str, whole: "AttemptWatch | None" = None) -> None:
        super().__init__(step)
        self._tool = tool
        self._whole: AttemptWatch = whole or self
        self.sees_calls = not is_graphflows(step.work)

    async def run(self, code: Awaitable[T]) -> T:
        """Await the code, and end the run if it asks to pause after a side effect."""
        try:
            return await self.watch(code)
        except Paused as pause:
            if self.first_call is None:
                raise
            self._whole.paused_after_effect = True
            # A stop or a fault would not come again on every call.
            kinds = {interrupt.kind for interrupt in pause.interrupts}
            if kinds == {"unknown_outcome"} or (not kinds and self.step.run.stop.points):
                raise
        names = {"tool": self._tool, "address": self.step.address, "call": self.first_call}
        raise Abort(UsageError(_CANNOT_PAUSE.format_map(names)))

    def before_effect(self, frame: FrameType) -> None:
        self.sees_calls = False  # One is enough, and watching is slow.
        sys.setprofile(None)

    def watch_beneath(self, step: Step, code: Awaitable[T]) -> Awaitable[T]:
        if step is self.step:
            return code
        for above in step.lineage():
            if above is self.step:
                # Each part has a watch of its own, since one that has ended is not run again.
                return AttemptWatch(step, self._tool, self._whole).run(code)
            if unwrapped(above.work).is_idempotent:
                break
        return code
