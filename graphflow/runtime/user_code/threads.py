"""Running sync code in worker threads."""

import inspect
import math
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextvars import copy_context
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from graphflow.runtime.works.forwarding import CLEANUP_SECONDS

_EXHAUSTED = object()


async def in_thread(call: Callable[[], Any]) -> Any:
    """Call a function in a worker thread.

    A thread cannot be stopped, so a cancellation waits for it. Under a timeout it is abandoned
    instead, or the timeout would have no effect.
    """
    timed = anyio.current_effective_deadline() < math.inf
    return await anyio.to_thread.run_sync(call, abandon_on_cancel=timed)


async def iterate_in_threads(chunks: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """Read and close an iterator off the event loop, with one set of context variables."""
    context = await in_thread(copy_context)  # A thread's context, which has no event loop in it.
    busy = threading.Lock()

    def call(action: Callable[[], Any]) -> Any:
        with busy:
            return context.run(action)

    advance = partial(call, partial(next, chunks, _EXHAUSTED))
    try:
        while (chunk := await in_thread(advance)) is not _EXHAUSTED:
            yield chunk
    finally:
        if inspect.isgenerator(chunks) and inspect.getgeneratorstate(chunks) != "GEN_CLOSED":
            close = partial(call, chunks.close)
            if busy.locked():  # A timeout has left it running, and must not wait for it.
                threading.Thread(target=close, daemon=True).start()
            else:
                with anyio.move_on_after(CLEANUP_SECONDS, shield=True):
                    await in_thread(close)


async def iterate_inline(chunks: Iterator[Any]) -> AsyncGenerator[Any, None]:
    """Read and close an iterator on the event loop."""
    try:
        for chunk in chunks:
            yield chunk
    finally:
        if inspect.isgenerator(chunks):
            chunks.close()
