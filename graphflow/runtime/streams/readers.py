"""The reading end of a stream, which can be copied, converted, interleaved or joined."""

from abc import abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from graphflow.base.concurrency import Notifier
from graphflow.messages.chunks import UnjoinableError
from graphflow.runtime.streams.pipe import Pipe

_PENDING = object()
_ENDED = object()


class Stream:
    """An async iterator over one or more pipes. Only an unread stream is copied or joined."""

    subscriptions: list["Subscription"]
    has_news: Notifier
    """Notifies when one of its pipes has a chunk or has ended."""

    @abstractmethod
    def poll(self) -> Any:
        """Return the next chunk, `_PENDING` or `_ENDED`."""

    @abstractmethod
    def copy(self) -> "Stream":
        """Another reader of the same chunks."""

    @abstractmethod
    def joined(self) -> Any:
        """The whole value, once the stream is settled."""

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        try:
            while (chunk := self.poll()) is _PENDING:
                await self.has_news.wait()
        except Exception:
            # A cancellation that ended the producer may not have reached this task yet.
            await checkpoint_if_cancelled()
            raise
        if chunk is _ENDED:
            raise StopAsyncIteration
        return chunk

    def arrived(self) -> Iterator[Any]:
        """Read the chunks that need no waiting for."""
        while (chunk := self.poll()) is not _PENDING and chunk is not _ENDED:
            yield chunk

    def close(self) -> None:
        """Stop reading. A producer that has no reader left is stopped."""
        for subscription in self.subscriptions:
            subscription.pipe.unsubscribe(subscription.buffer)

    def unbound(self) -> None:
        """Let the producers run to their end without being read."""
        for subscription in self.subscriptions:
            subscription.pipe.unbound()

    async def settled(self) -> None:
        """Wait until the producers have committed, and raise if one paused instead."""
        self.unbound()
        for subscription in self.subscriptions:
            while not subscription.pipe.ended:
                await subscription.pipe.changed.wait()
            if subscription.pipe.error is not None:
                await checkpoint_if_cancelled()
                raise subscription.pipe.error

    def when_settled(self, action: Callable[[], None]) -> None:
        """Call `action` once the producers have committed, before any reader learns of it."""
        pipes = [subscription.pipe for subscription in self.subscriptions]
        if running := [pipe for pipe in pipes if not pipe.ended]:
            running[0].on_end(lambda: self.when_settled(action))
        elif all(pipe.error is None for pipe in pipes):
            action()

    async def value(self) -> Any:
        """Wait for all the chunks, and join them."""
        await self.settled()
        return self.joined()


class Reader:
    """A stream as users' code gets it, which can do nothing but read."""

    __slots__ = ("_stream",)

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def __aiter__(self) -> "Reader":
        return self

    def __anext__(self) -> Awaitable[Any]:
        return self._stream.__anext__()

    async def aclose(self) -> None:
        """Do nothing: the runtime closes a stream once its reader has succeeded.

        A reader that closed it on its way to a failure or a pause would cut the producer short,
        and a resume would then replay half a stream as if it were whole.
        """

    def __stream__(self) -> Stream:
        return self._stream


def unwrap_reader(value: Any) -> Any:
    """The stream behind a Reader that a node hands on to a child, and any other value as it is."""
    return value.__stream__() if type(value) is Reader else value


def as_stream(value: Any) -> Stream:
    """A stream as it is, and any other result as a finished stream."""
    if isinstance(value := unwrap_reader(value), Stream):
        return value
    subscription = Subscription(Pipe())
    subscription.pipe.finish(value)
    return subscription


class Subscription(Stream):
    """Reads one pipe."""

    def __init__(self, pipe: Pipe, unread: Iterable[Any] = ()) -> None:
        self.pipe = pipe
        self.buffer = pipe.subscribe(unread)
        self.has_news = self.buffer.arrived

    @property
    def subscriptions(self) -> list["Subscription"]:  # type: ignore[override]
        return [self]

    def poll(self) -> Any:
        if self.buffer:
            return self.buffer.popleft()
        if self.pipe.error is not None:
            raise self.pipe.error
        self.pipe.changed.notify()
        return _ENDED if self.pipe.ended else _PENDING

    def copy(self) -> Stream:
        return Subscription(self.pipe, self.buffer)

    def joined(self) -> Any:
        return self.pipe.joined(self.buffer)


class Converted(Stream):
    """Applies a function to each chunk, or to the joined value."""

    def __init__(self, source: Stream, convert: Callable[[Any], Any]) -> None:
        self.source, self.convert = source, convert
        self.subscriptions, self.has_news = source.subscriptions, source.has_news

    def poll(self) -> Any:
        chunk = self.source.poll()
        return chunk if chunk is _PENDING or chunk is _ENDED else self.convert(chunk)

    def copy(self) -> Stream:
        return type(self)(self.source.copy(), self.convert)

    def joined(self) -> Any:
        return self.convert(self.source.joined())


class ConvertedWhole(Converted):
    """Applies a function to the joined value only, since a chunk is just a part of one."""

    def poll(self) -> Any:
        return self.source.poll()


class Wrapped(Converted):
    """Puts each chunk under a key. An empty stream gives its key too, as its joined value does."""

    _empty = True

    def poll(self) -> Any:
        chunk = super().poll()
        if chunk is not _PENDING and self._empty:
            self._empty = False
            if chunk is _ENDED:
                with suppress(UnjoinableError):
                    return self.joined()
        return chunk


class Interleaved(Stream):
    """Several streams of dicts as one, in order of arrival. `merge` refuses shared keys."""

    def __init__(
        self, sources: Mapping[str, Stream], merge: Callable[[dict[str, Any]], Any]
    ) -> None:
        self.sources, self.merge = sources, merge
        self.subscriptions = [
            subscription for source in sources.values() for subscription in source.subscriptions
        ]
        self.has_news = Notifier()
        for subscription in self.subscriptions:
            subscription.buffer.arrived = self.has_news
        self._open = deque(sources.items())
        self._owners: dict[Any, str] = {}

    def poll(self) -> Any:
        for _ in range(len(self._open)):
            name, source = self._open.popleft()
            chunk = source.poll()
            if chunk is not _ENDED:
                self._open.append((name, source))
                if chunk is not _PENDING:
                    return self._claim(name, chunk)
        return _PENDING if self._open else _ENDED

    def copy(self) -> Stream:
        return Interleaved(
            {name: source.copy() for name, source in self.sources.items()}, self.merge
        )

    def joined(self) -> Any:
        return self.merge({name: source.joined() for name, source in self.sources.items()})

    def _claim(self, name: str, chunk: Any) -> Any:
        """Note which source sends each key, and let `merge` raise if two send the same."""
        for key in self.merge({name: chunk}):
            if (owner := self._owners.setdefault(key, name)) != name:
                self.merge({owner: {key: None}, name: {key: None}})
        return chunk
