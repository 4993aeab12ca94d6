"""A tool that must not repeat may not pause after a side effect, since a resume would repeat it."""

import sys
from collections.abc import Awaitable
from itertools import takewhile
from types import FrameType
from typing import TypeVar

from graphflow.errors import UsageError
from graphflow.journal.address import is_fallback
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.user_code.side_effects import SideEffectWatch

T = TypeVar("T")

_CANNOT_PAUSE = (
    "The tool {tool!r} must not repeat, but it pauses after its code has called {call}() outside "
    "any step, and a resume would run that code again. Move the call into ctx.step, or give the "
    "tool idempotent=True. Then resume the run, which asks whether the call took effect."
)


class AttemptWatch(SideEffectWatch):
    """Watches one attempt of a tool: its function, and the steps, arms and fallback of that."""

    paused_after_effect = False
    """Some of that code has paused after a call that may have had an effect."""

    def __init__(self, step: Step, tool: str, whole: "AttemptWatch | None" = None) -> None:
        super().__init__(step)
        self._tool = tool
        self._whole: AttemptWatch = whole or self

    async def run(self, code: Awaitable[T]) -> T:
        """Await the code, and end the run if it asks to pause after a side effect."""
        try:
            return await self.watch(code)
        except Paused as pause:
            if self.first_call is None:
                raise
            self._whole.paused_after_effect = True
            # A stop or a fault would not come again on every call.
            if all(interrupt.kind == "unknown_outcome" for interrupt in pause.interrupts):
                raise
        raise Abort(UsageError(_CANNOT_PAUSE.format(tool=self._tool, call=self.first_call)))

    def before_effect(self, frame: FrameType) -> None:
        sys.setprofile(None)  # One is enough, and watching is slow.

    def watch_beneath(self, step: Step, code: Awaitable[T]) -> Awaitable[T]:
        # Each part has a watch of its own, since one that has ended is not run again.
        parts = [*takewhile(lambda above: above is not self.step, step.lineage())]
        is_part = parts and all(map(_is_part_of_a_tool, parts))
        return AttemptWatch(step, self._tool, self._whole).run(code) if is_part else code


def _is_part_of_a_tool(step: Step) -> bool:
    return step.work.kind in ("step", "function", "group") or is_fallback(step.address)
