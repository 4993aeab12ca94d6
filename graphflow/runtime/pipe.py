"""The writing end of a stream."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import anyio

from graphflow.base.concurrency import Notifier
from graphflow.errors import UsageError
from graphflow.messages.chunks import Chunks, Concat, concat

WINDOW = 128
"""How many chunks a producer may be ahead of its fastest reader."""
NOT_KEPT: Chunks[Any] = Chunks([])
"""The result of a stream that only its readers care about."""


class Buffer(deque[Any]):
    """The chunks that one reader has yet to read."""

    bell: Notifier


class Pipe:
    """Hands one producer's chunks to each of its readers."""

    result: Any = NOT_KEPT

    def __init__(self, join: Concat = concat) -> None:
        self.join = join
        self.buffers: list[Buffer] = []
        self.bell = Notifier()
        """Rings when a reader has caught up or left, and when the pipe ends."""
        self.wanted = anyio.CancelScope()
        """Cancelled when the last reader leaves."""
        self.bounded = True
        self.keep = False
        """A reader may ask for the whole value, so the producer has to return it."""
        self.used = False
        self.ended = False
        self.error: BaseException | None = None
        self.on_end: list[Callable[[], None]] = []

    def put(self, chunk: Any) -> None:
        """Hand a chunk to every reader."""
        self.used = True
        for buffer in self.buffers:
            buffer.append(chunk)
            if buffer.bell.event is not None:
                buffer.bell.notify()

    async def room(self) -> None:
        """Wait until the fastest reader has caught up."""
        while self.bounded and self.buffers and all(self.buffers):
            await self.bell.wait()

    def unbound(self) -> None:
        """Let the producer finish at its own pace, since someone waits for its end."""
        self.bounded = False
        self.bell.notify()

    def finish(self, result: Any) -> None:
        """End with the producer's result, which goes out now if it was not streamed."""
        if not self.used:
            for chunk in result.chunks if type(result) is Chunks else (result,):
                self.put(chunk)
        self.result = result
        self.end()

    def joined(self, unread: Iterable[Any]) -> Any:
        """The producer's result. If it kept none, the chunks that a reader still holds, joined."""
        if type(self.result) is not Chunks:
            return self.result
        return self.join(self.result.chunks or list(unread))

    def end(self, error: BaseException | None = None) -> None:
        """End the stream. After their last chunk, readers get `error`, if there is one."""
        if isinstance(error, StopAsyncIteration):  # Readers would take it for a good end.
            cause, error = error, UsageError("A step read past the end of a stream.")
            error.__cause__ = cause
        self.ended, self.error = True, error
        for action in self.on_end:
            action()
        self.bell.notify()
        for buffer in self.buffers:
            buffer.bell.notify()
