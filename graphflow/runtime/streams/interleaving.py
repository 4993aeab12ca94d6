"""Several streams as one.

Their order of arrival depends on timing, so it is noted once, in a pipe of its own. Every copy of
the stream reads that pipe, and a replay fills it from the journal.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from graphflow.base.concurrency import Notifier
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import ENDED, PENDING, Stream, Subscription


def order_of_arrival(
    sources: Mapping[str, Stream], record: Callable[[list[str]], None] | None = None
) -> Subscription:
    """A stream of the sources' names, with one for each chunk. It ends when they have settled.

    `record` gets all the names then, before any reader learns of the end.
    """
    order = Subscription(Pipe(recorded=record is not None))
    for name, source in sources.items():
        source.watch(partial(_put_name, order.pipe, name))
    _end_with(order.pipe, sources.values(), record)
    return order


def stored_order(sources: Mapping[str, Stream], names: Iterable[str]) -> Subscription:
    """Like `order_of_arrival`, for the order that an earlier pass recorded."""
    order = Subscription(Pipe(), [name for name in names if name in sources])
    for source in sources.values():
        source.unbound()  # One that the order omits is read last, so it must not block.
    _end_with(order.pipe, sources.values(), None)
    return order


def _put_name(order: Pipe, name: str, _chunk: object) -> None:
    if order.history is not None:
        order.history.append(name)
    order.put(name)


def _end_with(
    order: Pipe, sources: Iterable[Stream], record: Callable[[list[str]], None] | None
) -> None:
    running = {subscription.pipe for source in sources for subscription in source.subscriptions}

    def note_end(pipe: Pipe) -> None:
        running.remove(pipe)
        if order.ended or (running and pipe.error is None):
            return
        if record is not None and pipe.error is None:
            record(order.history or [])
        order.end(pipe.error)

    for pipe in list(running):
        pipe.on_end(partial(note_end, pipe))


class Interleaved(Stream):
    """Several streams of dicts as one, in the given `order`. `merge` refuses shared keys."""

    def __init__(
        self,
        sources: Mapping[str, Stream],
        order: Subscription,
        merge: Callable[[dict[str, Any]], Any],
    ) -> None:
        self.sources, self.merge, self._order = sources, merge, order
        self.subscriptions = [
            subscription
            for source in (*sources.values(), order)
            for subscription in source.subscriptions
        ]
        self.has_news = Notifier()
        for subscription in self.subscriptions:
            subscription.buffer.arrived = self.has_news
        self._owners: dict[Any, str] = {}

    def poll(self) -> Any:
        names = self._order.buffer
        while names:
            chunk = self.sources[names[0]].poll()
            if chunk is PENDING:
                return PENDING
            name = names.popleft()
            if chunk is not ENDED:
                return self._take(name, chunk)
        for subscription in self.subscriptions:
            subscription.pipe.changed.notify()  # The reader has caught up with them all.
        if self._order.poll() is PENDING:
            return PENDING
        for name, source in self.sources.items():  # Such as the key of an empty stream.
            if (chunk := source.poll()) is not ENDED:
                return self._take(name, chunk)
        return ENDED

    def copy(self) -> Stream:
        sources = {name: source.copy() for name, source in self.sources.items()}
        return Interleaved(sources, self._order.copy(), self.merge)

    def joined(self) -> Any:
        return self.merge({name: source.joined() for name, source in self.sources.items()})

    def watch(self, listener: Callable[[object], None]) -> None:
        self._order.watch(listener)

    def close(self) -> None:
        for source in (*self.sources.values(), self._order):
            source.close()

    def _take(self, name: str, chunk: Any) -> Any:
        """Note which source sends each key, and let `merge` raise if two send the same."""
        for key in chunk if type(chunk) is dict else self.merge({name: chunk}):
            if (owner := self._owners.setdefault(key, name)) != name:
                self.merge({owner: {key: None}, name: {key: None}})
        self.position += 1
        return chunk
