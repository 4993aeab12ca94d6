"""Calling a function periodically, in the background of a block of code.

Most blocks end before the first call, and a task that only sleeps would be a large part of a short
run's cost. So on asyncio a timer starts each call. Other event loops get a task.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
import anyio.lowlevel

from graphflow.base.concurrency import task_group

Action = Callable[[], Awaitable[None]]
Seconds = Callable[[], float]


def repeating(action: Action, interval: Seconds) -> AbstractAsyncContextManager[None]:
    """Call `action` beside the block again and again, each time after `interval()` seconds.

    The end of the block cancels a call that is under way, and waits for it. A call that fails is
    the last, and the block's end raises its error.
    """
    loop = anyio.lowlevel.current_token().native_token
    if isinstance(loop, asyncio.AbstractEventLoop):
        return _OnTimers(loop, action, interval)
    return _in_one_task(action, interval)


@asynccontextmanager
async def _in_one_task(action: Action, interval: Seconds) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            await anyio.sleep(interval())
            await action()

    async with task_group() as group:
        group.start_soon(repeat)
        yield
        group.cancel_scope.cancel()


class _OnTimers:
    """Has a task only during a call. A cancelled `_timer` means that the block has ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop, action: Action, interval: Seconds) -> None:
        self._loop, self._action, self._interval = loop, action, interval
        self._task: asyncio.Task[None] | None = None
        self._scope: anyio.CancelScope | None = None
        """Cancels the call. Only the task can make it, as anyio fails in a timer's callback."""

    async def __aenter__(self) -> None:
        self._set_timer()

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._scope is not None:
            self._scope.cancel()
        if self._task is not None:
            with anyio.CancelScope(shield=True):
                await self._task

    def _set_timer(self) -> None:
        self._timer = self._loop.call_later(self._interval(), self._start_task)

    def _start_task(self) -> None:
        self._task = self._loop.create_task(self._call())

    async def _call(self) -> None:
        if not self._timer.cancelled():
            with anyio.CancelScope() as self._scope:
                await self._action()
        if not self._timer.cancelled():
            self._task = self._scope = None
            self._set_timer()
