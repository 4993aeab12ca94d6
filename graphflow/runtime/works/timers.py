"""The step of `ctx.sleep`.

A sleep is an interrupt, and a pause costs a replay of all that came before. So a short one may
wait where it stands. Its "asked" record is committed first, and at any moment it can still pause
instead, which leaves the run just as if it had paused at once.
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

SHORT_SECONDS = 5
_LOOK_SECONDS = 0.1
"""How often a sleep looks whether it may still wait."""


class _TimerCodec(Codec):
    """All timers have one result, and a polling loop stores and replays very many."""

    def __init__(self, general: Codec) -> None:
        super().__init__(general.declared)
        self._data = general.dump(TimedOut())

    def store(self, value: Any, path: str = "value") -> tuple[Data, Any]:
        return self._data, value

    def load(self, data: Data) -> Any:
        return TimedOut()


class TimerWork(InterruptWork):
    """Its input says whether the code that sleeps may be within a time limit of its own."""

    def __init__(self, seconds: float) -> None:
        super().__init__("timer", timeout=seconds)
        self._is_short = seconds <= SHORT_SECONDS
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
    """Whether waiting would hold no slot, use up no time limit, and hold back no sibling."""
    if step.run.clock is not system_clock or not durability.may_wait():
        return False
    _, caller, *above = step.lineage()
    return not above and caller.work.kind == "function"


async def _wait(step: Step, durability: Durability, asked: AskedRecord) -> None:
    wake_at, now = asked.get("wake_at", math.inf), step.run.now
    while 0 < (seconds := (wake_at - now()) / 1000) <= SHORT_SECONDS and durability.may_wait():
        await step.commit()
        await anyio.sleep(min(seconds, _LOOK_SECONDS))
