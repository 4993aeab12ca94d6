"""Running sync code in worker threads.

A thread cannot be stopped, so a cancellation waits for it and keeps its result. Under a time limit
the thread is abandoned instead, or the limit would have no effect. It then runs on, and the same
call does not start again until it has ended.
"""

import inspect
import math
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from graphflow.runtime.core.step import Step, current_step
from graphflow.runtime.user_code.side_effects import active_watch
from graphflow.runtime.works.forwarding import CLEANUP_SECONDS
from graphflow.runtime.works.timeouts import enclosing_timeouts, timeouts_stopped
from graphflow.values.parts import same

_POLL_SECONDS = 0.005
_EXHAUSTED = object()
_abandoned: dict[Future[Any], "SyncCall"] = {}
"""The threads that still run although nothing waits for their results."""


class SyncCall:
    """One step's call of a sync function."""

    def __init__(self, step: Step, fn: Callable[..., Any], arguments: object) -> None:
        self.step, self.fn, self.arguments = step, fn, arguments

    async def start(self, call: Callable[[], Any]) -> Any:
        """Make the call in a worker thread, once no earlier thread is making it."""
        if _abandoned:
            await self._wait_for_earlier_threads()
        return await self._in_thread(call, starts_function=True)

    async def iterate(self, chunks: Iterator[Any]) -> AsyncGenerator[Any, None]:
        """Read and close the iterator that the call returned, with one set of context variables."""
        context = await self._in_thread(copy_context)  # A thread's, which has no event loop in it.
        busy = threading.Lock()

        def call(action: Callable[[], Any]) -> Any:
            with busy:
                return context.run(action)

        advance = partial(call, partial(next, chunks, _EXHAUSTED))
        try:
            while (chunk := await self._in_thread(advance)) is not _EXHAUSTED:
                yield chunk
        finally:
            if inspect.isgenerator(chunks) and inspect.getgeneratorstate(chunks) != "GEN_CLOSED":
                close = partial(call, chunks.close)
                if busy.locked():  # A timeout has left it running, and must not wait for it.
                    threading.Thread(target=close, daemon=True).start()
                else:
                    with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
                        await self._in_thread(close)

    async def _wait_for_earlier_threads(self) -> None:
        """A thread may never end, so this wait can time out. If it does not, it is not counted."""
        earlier = [thread for thread, call in _abandoned.copy().items() if self._repeats(call)]
        began = anyio.current_time()
        while not all(thread.done() for thread in earlier):
            await anyio.sleep(_POLL_SECONDS)
        for timeout in enclosing_timeouts():
            timeout.extend(anyio.current_time() - began)

    def _repeats(self, other: "SyncCall") -> bool:
        """Whether this is a retry or a resume of that call, or a model's second request for it."""
        return self.step.run.key == other.step.run.key and (
            self.step.address == other.step.address
            or (self.fn == other.fn and same(self.arguments, other.arguments))
        )

    async def _in_thread(self, call: Callable[[], Any], *, starts_function: bool = False) -> Any:
        """With `starts_function`, a cancel before the thread begins means that nothing ran."""
        is_timed = bool(enclosing_timeouts()) or anyio.current_effective_deadline() < math.inf
        if (watch := active_watch.get()) and watch.step is current_step.get():
            call = partial(watch.call, call)
        threads = anyio.to_thread.current_default_thread_limiter()
        thread: Future[Any] = Future()
        try:
            threads.acquire_on_behalf_of_nowait(thread)
        except anyio.WouldBlock:
            self.step.set_queued(starts_function)
            with timeouts_stopped():
                await threads.acquire_on_behalf_of(thread)
            self.step.set_queued(False)
        try:
            unlimited = anyio.CapacityLimiter(1)  # It has its place among the threads already.
            await anyio.to_thread.run_sync(
                _fulfil, thread, call, abandon_on_cancel=True, limiter=unlimited
            )
        except anyio.get_cancelled_exc_class():
            if thread.cancel():  # It has not begun, and now never will.
                self.step.set_queued(starts_function)
                raise
            if is_timed or not await self._outlast_cancel(thread):
                _abandoned[thread] = self
                thread.add_done_callback(_abandoned.pop)
                raise
        finally:
            threads.release_on_behalf_of(thread)
        return thread.result()

    async def _outlast_cancel(self, thread: Future[Any]) -> bool:
        """Wait for the thread, and return whether it has ended before the run has to stop."""
        if anyio.current_effective_deadline() != -math.inf:
            return False  # asyncio's own cancel, as by `asyncio.timeout`, does not come twice.
        with anyio.CancelScope(shield=True):
            while not thread.done() and anyio.current_time() < self.step.run.stop.deadline:
                await anyio.sleep(_POLL_SECONDS)
        return thread.done()


def _fulfil(thread: Future[Any], call: Callable[[], Any]) -> None:
    if thread.set_running_or_notify_cancel():
        try:
            thread.set_result(call())
        except BaseException as error:
            thread.set_exception(error)


async def iterate_inline(chunks: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """Read and close an iterator on the event loop."""
    try:
        for chunk in chunks:
            yield chunk
    finally:
        if inspect.isgenerator(chunks):
            chunks.close()
