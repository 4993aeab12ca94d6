"""One call for all who need it at the same time, as in a group commit."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class _Group(Generic[T, R]):
    items: list[T]
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: Literal["cancelled", "failed", "returned"] = "cancelled"
    result: R = field(init=False)


@dataclass
class _Line(Generic[T, R]):
    """The groups of one event loop."""

    calling: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    filling: _Group[T, R] | None = None


class SharedCall(Generic[T, R]):
    """Makes one call at a time on each event loop, with all the items that have come meanwhile.

    A lone caller does not wait, and a burst costs few calls. The first caller of a group makes its
    call. If that one is cancelled, the others form a new group. If the call fails, each makes its
    own, since the fault may lie with one item. So a call must be safe to repeat.

    Args:
        limit: The most items for one call.
        pause: The seconds that a group is to wait for more items, given how many it has.
    """

    def __init__(
        self,
        call: Callable[[list[T]], Awaitable[R]],
        *,
        limit: float = math.inf,
        pause: Callable[[int], float] | None = None,
    ) -> None:
        self._call, self._limit, self._pause = call, limit, pause
        self._line: RunVar[_Line[T, R]] = RunVar("shared call")

    async def __call__(self, item: T) -> R:
        """Return the result of a call that has the item, and that begins after this moment."""
        if (line := self._line.get(None)) is None:
            self._line.set(line := _Line())
        while (group := line.filling) is not None and len(group.items) < self._limit:
            group.items.append(item)
            await group.done.wait()
            if group.outcome == "returned":
                return group.result
            if group.outcome == "failed":
                return await self._call([item])
        return await self._lead(line, _Group([item]))

    async def _lead(self, line: _Line[T, R], group: _Group[T, R]) -> R:
        line.filling = group
        try:
            await self._gather(group)
            async with line.calling:
                if line.filling is group:
                    line.filling = None
                group.result = await self._call(group.items)
                group.outcome = "returned"
            return group.result
        except Exception:
            group.outcome = "failed"
            if len(group.items) == 1:
                raise
        finally:
            if line.filling is group:
                line.filling = None
            group.done.set()
        return await self._call(group.items[:1])

    async def _gather(self, group: _Group[T, R]) -> None:
        if self._pause is not None:
            await anyio.sleep(first := self._pause(1))
            await anyio.sleep(self._pause(len(group.items)) - first)
