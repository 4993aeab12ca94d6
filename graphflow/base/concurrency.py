"""Helpers for anyio: task groups, waking waiters, and the border to sync code."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from graphflow.errors import UsageError

T = TypeVar("T")


class Notifier:
    """Wakes the tasks that wait on it. Unlike an Event it can be used again and again."""

    event: "anyio.Event | None" = None
    """Set only while a task waits, so that notifying nobody costs nothing."""

    def notify(self) -> None:
        """Wake all tasks that are waiting now."""
        if self.event is not None:
            self.event.set()
            self.event = None

    async def wait(self) -> None:
        """Wait for the next `notify`."""
        if self.event is None:
            self.event = anyio.Event()
        await self.event.wait()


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


def is_stray_cancel(error: BaseException) -> bool:
    """Whether this is a CancelledError although nothing has cancelled the current task.

    Users' code raises one when it awaits a task that something else cancelled. A task group would
    swallow it and carry on with no result, so the caller has to turn it into a failure.
    """
    if not isinstance(error, asyncio.CancelledError) or (task := asyncio.current_task()) is None:
        return False
    return not task.cancelling() and anyio.current_effective_deadline() != -math.inf


def stray_cancel_in(culprit: str) -> UsageError:
    """The failure to raise in place of a stray CancelledError."""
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


async def maybe_await(result: T | Awaitable[T]) -> T:
    """The result of a user's function that may or may not be async."""
    return await result if inspect.isawaitable(result) else result
