"""Running jobs side by side, any of which may pause."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import anyio.lowlevel

from graphflow.base.concurrency import stray_cancel_in, task_group
from graphflow.runtime.signals import Paused

T = TypeVar("T")
Item = TypeVar("Item")


async def map_concurrently(
    job: Callable[[Item], Awaitable[T]], items: Sequence[Item], limit: int | None = None
) -> list[T]:
    """Run a job for each item, starting them in order, at most `limit` at once.

    A failure cancels the rest. After a pause the rest go on, and all pauses are raised as one.
    """
    if len(items) == 1:
        return [await job(items[0])]
    results: list[Any] = [None] * len(items)
    pauses: dict[int, Paused] = {}
    queue = enumerate(items)

    async def work() -> None:
        for index, item in queue:
            try:
                results[index] = await job(item)
            except Paused as pause:
                pauses[index] = pause
            except BaseException:
                group.cancel_scope.cancel()
                raise
            if group.cancel_scope.cancel_called:
                return

    async with task_group() as group:
        for _ in range(min(limit or len(items), len(items))):
            group.start_soon(work)
    if group.cancel_scope.cancel_called:  # A job was cancelled, and has no result.
        await anyio.lowlevel.checkpoint_if_cancelled()
        raise stray_cancel_in("A step")
    if pauses:
        raise Paused.together(pauses[index] for index in sorted(pauses))
    return results
