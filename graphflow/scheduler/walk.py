"""One run of a plan."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from anyio.abc import TaskGroup

from graphflow.base.concurrency import task_group
from graphflow.errors import MaxStepsError, UsageError
from graphflow.messages.chunks import Chunks, UnjoinableError
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Paused
from graphflow.runtime.streams.pipe import Pipe
from graphflow.runtime.streams.readers import Stream, Subscription
from graphflow.runtime.works.forwarding import forward_chunks, result_is_needed
from graphflow.scheduler.plan import Branch, Edge, Node, Plan
from graphflow.scheduler.provisional import Provisional
from graphflow.scheduler.tracker import Tracker
from graphflow.shape.wiring import END

Arrival = tuple[Edge, Any]


class Walk:
    """Carries values along the edges. A task follows one value for as long as it can go on.

    A node that streams to a reader counts as finished as soon as it starts: what goes on is its
    Stream, and a task of its own produces the chunks.
    """

    _group: TaskGroup
    _result: Any = None
    _failed = False
    _loop_steps = 0
    _helpers_due = 0
    """Tasks that have yet to start. While a node is ready, there is at least one."""

    def __init__(self, plan: Plan, step: Step) -> None:
        self.step = step
        self.kept: dict[str, Any] = {}
        self._plan = plan
        # With no merge there is no fork, so there is one value, which never has to wait.
        self._tracker = Tracker(plan.shape) if plan.shape.merges else None
        self._mailboxes: dict[int, list[Arrival]] = {}
        self._ready: deque[int] = deque()
        self._pipes: dict[Pipe, Step] = {}
        self._provisional: Provisional | None = None
        self._pauses: list[Paused] = []

    @property
    def keeps_output(self) -> bool:
        """Whether the whole output is needed, besides its chunks."""
        return self._plan.checks_whole_output or result_is_needed(self.step)

    async def run(self, value: Any) -> Any:
        """Return what reaches END, once every node has stopped."""
        plan = self._plan
        if self._tracker is None and not plan.streams_inside and self.step.sink is None:
            await self._follow(plan.entrance, value)
            return self._result
        async with task_group() as self._group:
            await self._supervise(self._follow, plan.entrance, value)
        if self._failed:  # The group has dropped a cancellation, and there is no result.
            await self.step.run.checkpoint()
            raise UsageError(f"A node of {self.step.address!r} was cancelled, but its run was not.")
        if self._pauses:
            interrupts = Paused.together(self._pauses).interrupts
            raise Paused(sorted(interrupts, key=lambda interrupt: interrupt.address))
        return self._result

    def pipe(self, step: Step, value: Any, *, keep: bool) -> Stream:
        """Start a step in a task of its own, and return its chunks."""
        step.stream_to(pipe := Pipe(step.work.join, keep=keep))
        if self._pauses:
            pipe.unbound()
        self._pipes[pipe] = step
        self._group.start_soon(self._supervise, self._produce, step, value, pipe)
        return Subscription(pipe)

    async def settle(self, value: Any) -> None:
        """Wait until a stream's producers, and the routes that it took, are committed."""
        if isinstance(value, Stream):
            await value.settled()
            await self.step.commit()

    async def whole(self, value: Any) -> Any:
        """A value as it is, and a stream joined."""
        if not isinstance(value, Stream):
            return value
        await self.settle(value)
        return value.joined()

    async def _supervise(self, task: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        if self._failed:
            return
        try:
            await task(*arguments)
        except Paused as pause:
            self._pauses.append(pause)
            for pipe in self._pipes:  # The others are to finish, though their reader may not come.
                pipe.unbound()
        except BaseException:
            self._failed = True
            self._group.cancel_scope.cancel()
            raise

    async def _produce(self, step: Step, value: Any, pipe: Pipe) -> None:
        try:
            result = await step.execute(value)
        except Paused:
            pipe.end(Paused())
            raise
        finally:
            del self._pipes[pipe]
        if step.upstream is not None:
            step.upstream.close()
        pipe.finish(result)

    async def _follow(self, edge: Edge, value: Any) -> None:
        nodes, tracker = self._plan.nodes, self._tracker
        while not self._failed:
            node = nodes[edge.target]
            if node.loop:
                self._count(node)
            if self._provisional is not None and node.index != END:
                for stream in self._provisional.behind(edge, value):
                    await self.settle(stream)
            for stage in edge.stages:
                value = await stage.run(self, value)
            if node.index == END:
                self._result = await self._deliver(value) if isinstance(value, Stream) else value
                return
            edges = await self._choose(node, value) if node.branches else node.edges
            if tracker is None:
                edge = edges[0]
                value = {edge.source: value} if edge.joins else value
                continue
            self._send(node, edges, value)
            started = tracker.finish(node.index, [edge.target for edge in edges])
            if not started:
                return
            if len(started) > 1:
                self._ready += started[1:]
                self._call_for_help()
            edge, value = self._collect(started[0])

    def _call_for_help(self, taken: int = 0) -> None:
        """Tasks double for as long as nodes are ready, so nodes that never wait need few."""
        for _ in range(min(len(self._ready) - taken - self._helpers_due, 2)):
            self._helpers_due += 1
            self._group.start_soon(self._help)

    async def _help(self) -> None:
        self._helpers_due -= 1
        self._call_for_help(taken=1)
        while self._ready:
            await self._supervise(self._follow, *self._collect(self._ready.popleft()))

    def _send(self, node: Node, edges: Sequence[Edge], value: Any) -> None:
        is_stream = isinstance(value, Stream)
        if is_stream and self.step.run.durability and (node.branches or any(e.back for e in edges)):
            self._provisional = self._provisional or Provisional(self._plan.shape, self._pipes)
            self._provisional.note(node.index, value)
        for edge in edges:
            own = value.copy() if is_stream and edge is not edges[-1] else value
            if is_stream and not edge.reads_stream:
                own.unbound()
            key = ~edge.target if edge.back else edge.target
            self._mailboxes.setdefault(key, []).append((edge, own))

    def _collect(self, key: int) -> Arrival:
        arrivals = self._mailboxes.pop(key)
        edge = arrivals[0][0]
        if not edge.joins:
            return arrivals[0]
        arrivals.sort(key=lambda arrival: arrival[0].order)
        return edge, {edge.source: value for edge, value in arrivals}

    async def _choose(self, node: Node, value: Any) -> list[Edge]:
        edges = list(node.edges)
        for branch in node.branches:
            picks = await self._ask(branch, value)
            for name in [picks] if isinstance(picks, str) else picks:
                edges.append(branch.edges[name])
        return edges if len(edges) == 1 else list(dict.fromkeys(edges))

    async def _ask(self, branch: Branch, value: Any) -> Any:
        route = branch.route
        if route.work.takes_stream and isinstance(value, Stream):
            value = value.copy()
        for check in branch.checks:
            value = await check.run(self, value)
        if not route.work.takes_stream:
            return await route.run(self, value)

        step = self.step.child(route.name, route.work)
        step.read_from(stream := value if isinstance(value, Stream) else None)
        is_new = step.replay.outcome is None
        began = step.run.now()
        picks = await step.execute(value)
        if is_new and step.keeps_records:
            if stream is None:
                step.record_result(picks, began)
            else:
                stream.when_settled(partial(step.record_result, picks, began))
            await step.commit()
        if stream is not None:
            stream.close()
        return picks

    async def _deliver(self, stream: Stream) -> Any:
        """Pass the output's chunks on, if they are wanted, and return the graph's result."""
        sink = self.step.sink
        if sink is None:
            return await self.whole(stream)
        keep = self.keeps_output
        try:
            chunks = await forward_chunks(self.step, stream, keep=keep)
        finally:
            if self._failed:  # What came before the failure is still the caller's to read.
                with suppress(Exception, Paused):
                    for chunk in stream.arrived():
                        sink.put(chunk)
        sink.mark_streamed()
        stream.close()
        if keep and not sink.wanted.cancel_called:
            with suppress(UnjoinableError):
                return stream.joined()
        return Chunks(chunks)

    def _count(self, node: Node) -> None:
        self._loop_steps += 1
        if self._loop_steps > (limit := self._plan.max_steps):
            names = [repr(self._plan.nodes[index].name) for index in node.loop[:10]]
            raise MaxStepsError(
                f"The loop of {', '.join(names)} was still going after {limit:,} steps. "
                "Make its route leave it sooner, or raise compile(max_steps=)."
            )
