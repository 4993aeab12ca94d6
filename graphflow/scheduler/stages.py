"""The stages that a value passes on its way through a node, such as a check or the node's step.

Each stage takes and returns either a whole value or a Stream of its chunks.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Stream
from graphflow.scheduler.sources import SourceTracker

Demand = frozenset[Literal["chunks", "whole", "output"]]
"""How a value's consumers take it: chunk by chunk, whole, or as the graph's output. Whether that
output is streamed is known only at run time, since it depends on the caller."""
NO_DEMAND: Demand = frozenset()
CHUNKS: Demand = frozenset(["chunks"])
WHOLE: Demand = frozenset(["whole"])
OUTPUT: Demand = frozenset(["output"])


class StageContext(Protocol):
    """What a stage may use of the graph execution that runs it."""

    step: Step
    """The graph's own step, which is the parent of its nodes' steps."""
    saved_outputs: dict[str, Any]
    """The outputs that Workflow nodes will read later, by their nodes' names."""
    sources: SourceTracker | None
    """Set for as long as the steps' records have to say where their inputs came from."""

    @property
    def needs_whole_output(self) -> bool:
        """Whether the graph's output is needed as one value, even if it is streamed too."""

    def execute(self, step: Step, value: Any) -> Awaitable[Any]:
        """Execute a step. If it pauses, it may go on while other nodes still run."""

    def start_producer(self, step: Step, value: Any, pipe: Pipe) -> Stream:
        """Run a step in its own task, which sends its chunks to `pipe`, and return them."""

    def check_consumers(self, step: Step) -> None:
        """End the run if a step's stored stream, which was cut short, has a new consumer."""

    async def settle(self, value: Any) -> None:
        """If the value is a stream, wait until its producers and its routes have committed."""

    async def join(self, value: Any) -> Any:
        """Settle a stream and join its chunks. Return any other value as it is."""


class NodeStage(Protocol):
    """One thing that is done to a value."""

    async def run(self, context: StageContext, value: Any, /) -> Any: ...


class StepStage:
    """Runs a work as a child step of the graph. `interrupts_after`: an interrupt follows it."""

    __slots__ = (
        "_as_chunks",
        "_as_output",
        "_as_whole",
        "_interrupts_after",
        "_observers",
        "name",
        "work",
    )

    def __init__(
        self,
        name: str,
        work: Work[Any, Any],
        demand: Demand = WHOLE,
        observers: tuple[CallbackHandler, ...] = (),
        *,
        interrupts_after: bool = False,
    ) -> None:
        self.name, self.work = name, work
        self._observers, self._interrupts_after = observers, interrupts_after
        self._as_chunks = "chunks" in demand
        self._as_whole = "whole" in demand
        self._as_output = "output" in demand

    async def run(self, context: StageContext, value: Any, /) -> Any:
        work = self.work
        if not work.takes_stream and isinstance(value, Stream):
            value = await context.join(value)
        step = context.step.child(self.name, work)
        if step.replay.node.consumers:
            context.check_consumers(step)
        if context.sources is not None and not context.sources.note(step, value):
            context.sources = None
        if self._observers:
            step.extend_scope(self._observers)
        if self._interrupts_after:
            step.annotate(gated=True)
        if work.takes_stream and isinstance(value, Stream):
            step.read_from(value)
        if work.streams and (pipe := self._pipe_for(step, context)) is not None:
            return context.start_producer(step, value, pipe)
        result = await context.execute(step, value)
        if step.upstream is not None:
            step.upstream.close()
        if work.streams and (self._as_whole or self._as_output):
            return work.value_of(result)
        return result

    def _pipe_for(self, step: Step, context: StageContext) -> Pipe | None:
        """The pipe for a step's chunks, if anything reads them as they come."""
        output = context.step.sink if self._as_output else None
        if output is None and not self._as_chunks:
            return None
        return Pipe(
            step.work.join,
            keep=self._as_whole or (self._as_output and context.needs_whole_output),
            recorded=step.keeps_records,
            read_by_steps=self._as_chunks or (output is not None and output.read_by_steps),
        )


@dataclass(frozen=True, slots=True)
class ConvertStage:
    """Applies a function, such as a type check, without making a step of it."""

    convert: Callable[[Any], Any]
    lazily: Callable[[Stream, Callable[[Any], Any]], Stream] | None = None
    """Wraps a stream so that the function is applied as it is read. If None, it is joined first."""

    async def run(self, context: StageContext, value: Any, /) -> Any:
        if isinstance(value, Stream):
            if self.lazily is not None:
                return self.lazily(value, self.convert)
            value = await context.join(value)
        return self.convert(value)


class SettleStage:
    """Settles a stream on a back edge, so that one round of a loop ends before the next begins."""

    async def run(self, context: StageContext, value: Any, /) -> Any:
        await context.settle(value)
        return value


@dataclass(frozen=True, slots=True)
class SaveOutputStage:
    """Saves a node's output for the Workflow nodes that read it later."""

    node: str

    async def run(self, context: StageContext, value: Any, /) -> Any:
        saved = value
        if isinstance(value, Stream):
            saved = value.copy()
            saved.unbound()  # It is read later, so the producer must not wait for that.
        context.saved_outputs[self.node] = saved
        return value
