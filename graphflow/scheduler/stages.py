"""What happens to a value on its way through a node. Each stage takes a value or a Stream."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, Protocol

from graphflow.journal.address import escape, numbered
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.runtime.streams.readers import Converted, Stream
from graphflow.runtime.works.interrupts import InterruptWork

if TYPE_CHECKING:
    from graphflow.scheduler.walk import Walk


Demand = frozenset[Literal["chunks", "whole", "output"]]
"""The ways in which a value is taken. As the graph's "output", that is up to the caller."""
NO_DEMAND: Demand = frozenset()
CHUNKS: Demand = frozenset(["chunks"])
WHOLE: Demand = frozenset(["whole"])
OUTPUT: Demand = frozenset(["output"])


class Stage(Protocol):
    """One thing that is done to a value."""

    async def run(self, walk: "Walk", value: Any, /) -> Any: ...


class Call:
    """Runs some work as a step of the graph."""

    __slots__ = ("_chunks", "_output", "_whole", "gated", "name", "observers", "work")

    def __init__(
        self,
        name: str,
        work: Work[Any, Any],
        demand: Demand = WHOLE,
        observers: tuple[CallbackHandler, ...] = (),
        *,
        gated: bool = False,
    ) -> None:
        self.name, self.work, self.observers, self.gated = name, work, observers, gated
        self._chunks = "chunks" in demand
        self._whole = "whole" in demand
        self._output = "output" in demand

    async def run(self, walk: "Walk", value: Any, /) -> Any:
        work = self.work
        if not work.takes_stream and isinstance(value, Stream):
            value = await walk.whole(value)
        step = walk.step.child(self.name, work)
        if self.observers:
            step.extend_scope(self.observers)
        if self.gated:
            step.annotate(gated=True)
        if work.takes_stream and isinstance(value, Stream):
            step.read_from(value)
        if work.streams and (self._chunks or (self._output and walk.step.sink is not None)):
            return walk.pipe(step, value, keep=self._whole or (self._output and walk.keeps_output))
        result = await step.execute(value)
        if step.upstream is not None:
            step.upstream.close()
        return work.value_of(result) if work.streams and (self._whole or self._output) else result


@dataclass(frozen=True, slots=True)
class Convert:
    """Applies one of our own functions. `lazily` does that to a stream, which else is joined."""

    convert: Callable[[Any], Any]
    lazily: type[Converted] | None = None

    async def run(self, walk: "Walk", value: Any, /) -> Any:
        if isinstance(value, Stream):
            if self.lazily is not None:
                return self.lazily(value, self.convert)
            value = await walk.whole(value)
        return self.convert(value)


class Drain:
    """Waits for a stream's producers, since a round of a loop begins when the last has ended."""

    async def run(self, walk: "Walk", value: Any, /) -> Any:
        await walk.settle(value)
        return value


@dataclass(frozen=True, slots=True)
class Keep:
    """Holds on to a node's output for the Workflow nodes that read it later."""

    node: str

    async def run(self, walk: "Walk", value: Any, /) -> Any:
        walk.kept[self.node] = kept = value.copy() if isinstance(value, Stream) else value
        if isinstance(kept, Stream):
            kept.unbound()
        return value


@dataclass(frozen=True, slots=True)
class Gate:
    """A static interrupt. One that a deploy has added does not stop a run that is past it."""

    node: str
    side: Literal["before", "after"]
    neighbour: str | None
    """The name of the node's step that is next to it."""

    async def run(self, walk: "Walk", value: Any, /) -> Any:
        await walk.settle(value)
        gate = walk.step.child(f"{escape(self.node)}:{self.side}", _go_ahead())
        if gate.replay.asked or not self._is_behind(walk.step):
            await gate.execute({self.side: self.node})
        return value

    def _is_behind(self, graph: Step) -> bool:
        """Whether the stored run went past this place without stopping."""
        if self.neighbour is None:
            return False
        count = graph.count(self.neighbour) + (self.side == "before")
        neighbour = graph.replay.node.children.get(numbered(self.neighbour, count), ReplayNode())
        if self.side == "before":
            return neighbour.stored
        return neighbour.outcome is not None and "gated" not in neighbour.outcome


@cache
def _go_ahead() -> InterruptWork:
    return InterruptWork("input", Literal[True] | None)
