"""The step of `ctx.sleep`.

A sleep is an interrupt, and to wake from a pause costs a replay of all that came before. So a short
sleep may wait in the running process instead. Its "asked" record is committed first, so a crash or
a later decision to pause leaves the run just as if it had paused at once.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import anyio

from graphflow.base.clock import system_clock
from graphflow.base.validate import Duration, checked_seconds
from graphflow.journal.records import AskedRecord
from graphflow.runtime.core.durability import Durability
from graphflow.runtime.core.step import Step
from graphflow.runtime.works.interrupts import InterruptWork, TimedOut
from graphflow.values.codec import Codec
from graphflow.values.delta import Data

_SHORT_SECONDS = 5
"""The longest sleep that may wait without pausing."""
_RECHECK_SECONDS = 0.1
"""How often a waiting sleep checks whether it has to pause after all, as for a shutdown."""


class _TimerCodec(Codec):
    """Stores and loads `TimedOut` without validation, since a polling loop has very many."""

    def __init__(self, general: Codec) -> None:
        super().__init__(general.declared)
        self._data = general.dump(TimedOut())

    def store(self, value: Any, path: str = "value") -> tuple[Data, Any]:
        return self._data, value

    def load(self, data: Data) -> Any:
        return TimedOut()


class TimerWork(InterruptWork):
    """A sleep of a fixed length.

    Its input is a function that says whether the caller may be within a time limit such as
    `asyncio.timeout`. Waiting would use that up, and a pause does not.
    """

    def __init__(self, seconds: float) -> None:
        super().__init__("timer", timeout=seconds)
        self._is_short = seconds <= _SHORT_SECONDS
        self.codec = _timer_codec(self.codec)

    async def perform(self, step: Step, has_time_limit: Callable[[], bool], /) -> Any:
        durability = step.run.durability
        if (
            durability is not None
            and self._is_short
            and _may_wait(step, durability)
            and not has_time_limit()
        ):
            asked = step.replay.asked or self.open(step, durability, None)
            await _wait(step, durability, asked)
            return (await self.resolve_open(step, durability, asked)).value
        return await super().perform(step, None)


def timer_for(duration: Duration) -> TimerWork:
    """The work of a sleep. It is shared, since a loop sleeps equally long in each round."""
    return _timer(checked_seconds(duration, "An interrupt's time", past=True))


_timer = lru_cache(maxsize=256)(TimerWork)
_timer_codec = lru_cache(maxsize=1)(_TimerCodec)


def _may_wait(step: Step, durability: Durability) -> bool:
    """Whether the run is on real time, its owner can keep it, and its root function sleeps.

    Deeper down, waiting could hold a concurrency slot, use up a timeout or hold back a sibling.
    """
    if step.run.clock is not system_clock or not durability.may_wait():
        return False
    _, caller, *above = step.lineage()
    return not above and caller.work.kind == "function"


async def _wait(step: Step, durability: Durability, asked: AskedRecord) -> None:
    """Return once the timer is due, or the run has to pause."""
    wake_at, now = asked.get("wake_at", math.inf), step.run.now
    while 0 < (seconds := (wake_at - now()) / 1000) <= _SHORT_SECONDS and durability.may_wait():
        await step.commit()
        durability.is_asleep = True
        try:
            await anyio.sleep(min(seconds, _RECHECK_SECONDS))
        finally:
            durability.is_asleep = False
