"""Keeping a stored run from building on a stream that may yet start again.

A node that streams counts as finished when it starts. Those who get its stream commit only after
it has. But a merge may also start because the stream was routed elsewhere, and a loop's head
because the stream was parked at another head. They have to wait for it too, or else a resume
could find their records where it no longer leads.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from graphflow.runtime.core.step import Step
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Stream
from graphflow.scheduler.plan import Edge
from graphflow.shape import Shape


class Provisional:
    """The streams that have had a say in what runs next, and have not ended well yet."""

    def __init__(self, shape: Shape, producers: Mapping[Pipe, Step]) -> None:
        self._shape, self._producers = shape, producers
        self._streams: list[tuple[int, Stream]] = []

    def note(self, node: int, stream: Stream) -> None:
        """The node's stream has been routed, or parked."""
        self._streams.append((self._shape.layout.rank[node], stream))

    def behind(self, edge: Edge, value: Any) -> list[Stream]:
        """Those that let the edge's target start, though its value does not come from them."""
        self._streams = [(rank, stream) for rank, stream in self._streams if _open(stream)]
        layout = self._shape.layout
        place = layout.level[edge.target].gate if edge.back else layout.rank[edge.target]
        mask = self._shape.masks.get(place, 0)
        streams = [stream for rank, stream in self._streams if mask >> rank & 1]
        own = self._feeding(value.values() if edge.joins else [value]) if streams else set()
        return [stream for stream in streams if not _open(stream) <= own]

    def _feeding(self, values: Iterable[Any]) -> set[Pipe]:
        pipes: set[Pipe] = set()
        pending = list(values)
        while pending:
            if isinstance(value := pending.pop(), Stream):
                new = _open(value) - pipes
                pipes |= new
                pending += [self._producers[pipe].upstream for pipe in new & self._producers.keys()]
        return pipes


def _open(stream: Stream) -> set[Pipe]:
    return {
        subscription.pipe
        for subscription in stream.subscriptions
        if not subscription.pipe.ended or subscription.pipe.error is not None
    }
