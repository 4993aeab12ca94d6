"""Running things side by side."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from graphflow.errors import UsageError
from graphflow.runtime.signals import Paused

T = TypeVar("T")
Item = TypeVar("Item")


class task_group:
    """A task group that raises its first failure as itself, not in an ExceptionGroup."""

    async def __aenter__(self) -> TaskGroup:
        self._group = anyio.create_task_group()
        return await self._group.__aenter__()

    async def __aexit__(self, *raised: Any) -> bool | None:
        try:
            return await self._group.__aexit__(*raised)
        except BaseExceptionGroup as failures:
            first, *others = failures.exceptions
        for name in (type(other).__name__ for other in others):
            notes_of(first).append(f"Another task failed at the same time, with {name}.")
        context = first.__context__
        try:
            raise first
        finally:
            object.__setattr__(first, "__context__", context)


def notes_of(error: BaseException) -> list[str]:
    """An exception's notes, to add to. One that is a frozen dataclass refuses `add_note`."""
    notes: list[str] = vars(error).setdefault("__notes__", [])
    return notes


async def each(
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


def is_stray_cancel(error: BaseException) -> bool:
    """Task groups drop a CancelledError, so one that nobody asked for has to become a failure."""
    if not isinstance(error, asyncio.CancelledError) or (task := asyncio.current_task()) is None:
        return False
    return not task.cancelling() and anyio.current_effective_deadline() != -math.inf


def stray_cancel_in(culprit: str) -> UsageError:
    """The failure that stands for such a CancelledError."""
    return UsageError(
        f"{culprit} raised CancelledError, though its run was not cancelled. It may have awaited "
        "a task that something else cancelled."
    )


def run_blocking(name: str, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run the async method `name` on an event loop of its own, for its `_sync` form."""
    try:
        anyio.lowlevel.current_token()
    except anyio.NoEventLoopError:
        pass
    else:
        raise UsageError(
            f"{name}_sync() would block the event loop that is already running here, as one does "
            f"in a notebook. Await {name}() instead."
        )
    return anyio.run(start)


async def resolved(result: T | Awaitable[T]) -> T:
    """The result of a user's function that may or may not be async."""
    return await result if inspect.isawaitable(result) else result
