"""The writing end of a stream.

Settlement. A reader gets chunks as soon as they are made, but the producer's result is stored only
when it ends, and after a crash it starts again and may make other chunks. So nothing that was
built on a stream may be stored before the producer is. A stream is *settled* once all its
producers have returned and committed. A reader runs freely until it would write a record, by
finishing or by starting a step, and there it waits for settlement. While it waits it reads
nothing, so the pipe's bound is lifted, or the producer would wait for the reader in turn.
"""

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

    arrived: Notifier


class Pipe:
    """Hands one producer's chunks to each of its readers.

    Args:
        join: Makes one value of the chunks.
        keep: A reader may ask for the whole value, so the producer has to return it.
        on_chunk: Is called with each chunk, and never holds the producer up.
    """

    result: Any = NOT_KEPT
    ended = False
    error: BaseException | None = None

    def __init__(
        self,
        join: Concat = concat,
        *,
        keep: bool = False,
        on_chunk: Callable[[Any], None] | None = None,
    ) -> None:
        self.keep = keep
        self.changed = Notifier()
        """Notifies when a reader has caught up or left, and when the pipe ends."""
        self.wanted = anyio.CancelScope()
        """The producer runs in this scope, which is cancelled when the last reader leaves."""
        self._join, self._on_chunk = join, on_chunk
        self._buffers: list[Buffer] = []
        self._on_end: list[Callable[[], None]] = []
        self._bounded = True
        self._streamed = False

    # For the producer.

    def put(self, chunk: Any) -> None:
        """Hand a chunk to every reader."""
        self._streamed = True
        if self._on_chunk is not None:
            self._on_chunk(chunk)
        for buffer in self._buffers:
            buffer.append(chunk)
            if buffer.arrived.event is not None:  # This saves a call for each chunk.
                buffer.arrived.notify()

    async def wait_for_room(self) -> None:
        """Wait until the fastest reader has caught up."""
        while self._bounded and self._buffers and all(self._buffers):
            await self.changed.wait()

    def mark_streamed(self) -> None:
        """Say that all chunks have been put, even if there were none, so `finish` adds none."""
        self._streamed = True

    def finish(self, result: Any) -> None:
        """End with the producer's result. If it was not streamed, as on replay, it goes out now."""
        if not self._streamed:
            for chunk in result.chunks if type(result) is Chunks else (result,):
                self.put(chunk)
        self.result = result
        self.end()

    def end(self, error: BaseException | None = None) -> None:
        """End the stream. After their last chunk, readers get `error`, if there is one."""
        if isinstance(error, StopAsyncIteration):  # Readers would take it for a good end.
            cause, error = error, UsageError("A step read past the end of a stream.")
            error.__cause__ = cause
        self.ended, self.error = True, error
        for action in self._on_end:
            action()
        self.changed.notify()
        for buffer in self._buffers:
            buffer.arrived.notify()

    # For readers.

    def subscribe(self, unread: Iterable[Any] = ()) -> Buffer:
        """A buffer that starts with `unread`, and gets every further chunk."""
        buffer = Buffer(unread)
        buffer.arrived = Notifier()
        self._buffers.append(buffer)
        return buffer

    def unsubscribe(self, buffer: Buffer) -> None:
        """Stop filling a buffer. A producer that has no reader left is stopped."""
        self._buffers = [other for other in self._buffers if other is not buffer]
        self.changed.notify()
        if not self._buffers and not self.ended:
            self.wanted.cancel()

    def unbound(self) -> None:
        """Let the producer finish at its own pace, whether or not its chunks are read."""
        self._bounded = False
        self.changed.notify()

    def on_end(self, action: Callable[[], None]) -> None:
        """Call `action` when the pipe ends, before any reader wakes."""
        self._on_end.append(action)

    def joined(self, unread: Iterable[Any]) -> Any:
        """The producer's result. If it kept none, the chunks that a reader still holds, joined."""
        if type(self.result) is not Chunks:
            return self.result
        return self._join(self.result.chunks or list(unread))
