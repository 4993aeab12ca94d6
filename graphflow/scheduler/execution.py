"""One execution of a plan: moving values along the edges, from START to END.

How values move. There is no central loop that steps all nodes in lockstep, so a slow node holds up
only those that need its output. A task follows one value: it runs the stages of an edge, which
include the target node's own step, then picks the outgoing edges, and goes on along one of them. A
graph without a fork needs nothing more, and runs in its caller's task. In any other graph the value
is put in a mailbox for each target, and the ReadinessTracker says which mailboxes can get no
further value. The task goes on with the first of those, and the others are queued for other tasks.
Merged values are sorted by the order of their edges, never by arrival, so a replay gives each node
the input that it had. A node that pauses holds up only its own task, and may go on while others
run. The graph pauses once they have all stopped, so that it reports all open interrupts together. A
failure cancels them all.

Streams. A node whose chunks are read as they come counts as finished as soon as it starts. What
moves on is a Stream, and the node's step runs in a task of its own, as the stream's producer.

Why streams must settle. Until its producer has committed, a stream is provisional: after a crash it
starts again, may make other chunks, and may then be routed elsewhere. A step that reads the stream
waits for it to settle before it records anything (see `graphflow.runtime.streams.pipe`). But a
stream can also start a node that never reads it. A merge goes ahead because the stream was routed
away from it, and a loop's head because the stream was parked at another head. If such a node
committed first, a resume could find its record on a path that the run no longer takes, and would
have to refuse the run. So in a stored run these nodes wait too, and UnsettledStreams says for what.

Sharing. A value has one holder, who may edit it. Wherever it gets a second, as at a fork or a
route, that one gets a copy. So does the next node, since the one before may keep its result.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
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
from graphflow.runtime.streams.readers import Reader, Stream, Subscription
from graphflow.runtime.works.forwarding import finish_stream, forward_chunks, result_is_needed
from graphflow.runtime.works.siblings import Siblings
from graphflow.scheduler.consumers import check_consumers, record_consumers
from graphflow.scheduler.plan import GraphPlan, PlanBranch, PlanEdge, PlanNode
from graphflow.scheduler.readiness import Mailbox, ReadinessTracker
from graphflow.scheduler.sources import SourceTracker
from graphflow.shape import Shape
from graphflow.shape.wiring import END
from graphflow.values.copying import IMMUTABLE, copy_data

Arrival = tuple[PlanEdge, Any]


class GraphExecution:
    """Runs a plan once, beneath the graph's step. It is the StageContext of the plan's stages."""

    _group: TaskGroup
    _result: Any = None
    _failed = False
    _loop_steps = 0
    _tasks_spawned = 0
    """Spawned tasks that have yet to run. There is at least one while `_ready` is not empty."""

    def __init__(self, plan: GraphPlan, step: Step) -> None:
        self.step = step
        self.saved_outputs: dict[str, Any] = {}
        is_stored = step.run.durability is not None
        # A chain's sources follow from its records, but a rehearsal needs each as its step starts.
        is_chain = plan.is_chain and step.run.playback is None
        self.sources = SourceTracker(plan.wiring, is_chain=is_chain) if is_stored else None
        self._plan = plan
        # With no merge there is no fork, so there is one value, which never has to wait.
        self._tracker = ReadinessTracker(plan.shape) if plan.shape.merges else None
        self._mailboxes: dict[Mailbox, list[Arrival]] = {}
        self._ready: deque[Mailbox] = deque()
        self._producers: dict[Pipe, Step] = {}
        self._unsettled: UnsettledStreams | None = None
        self._pauses: list[Paused] = []
        is_stored_fork = self._tracker is not None and is_stored
        self._nodes = _RunningNodes(self._producers) if is_stored_fork else None

    @property
    def needs_whole_output(self) -> bool:
        return self._plan.checks_whole_output or result_is_needed(self.step)

    async def run(self, value: Any) -> Any:
        """Return what reaches END, once every node has stopped."""
        plan = self._plan
        if self._tracker is None and not plan.streams_inside and self.step.sink is None:
            await self._follow(plan.entrance, value)
            return self._result
        async with task_group() as self._group:
            await self._supervise(self._follow, plan.entrance, value)
        if self._failed:  # A task was cancelled, and the task group swallowed that.
            await self.step.run.checkpoint()
            raise UsageError(f"A node of {self.step.address!r} was cancelled, but its run was not.")
        if self._pauses:
            interrupts = Paused.together(self._pauses).interrupts
            raise Paused(sorted(interrupts, key=lambda interrupt: interrupt.address))
        return self._result

    def execute(self, step: Step, value: Any) -> Awaitable[Any]:
        # The reader of a stream is not counted, since it may be waiting for a paused node.
        if self._nodes is None or step.upstream is not None:
            return step.execute(value)
        self._nodes.count(1)
        return self._nodes.run(step, value)

    def start_producer(self, step: Step, value: Any, pipe: Pipe) -> Stream:
        step.stream_to(pipe)
        if self._pauses or (self._nodes is not None and self._nodes.has_paused):
            pipe.unbound()
        if step.replay.node.consumers:
            pipe.mark_cut_short(replayed=True)
        elif step.keeps_records:
            pipe.on_cut_short(partial(record_consumers, step))
            if isinstance(value, Stream):
                value.when_settled(partial(_pass_on_cut, value, pipe))
        self._producers[pipe] = step
        self._group.start_soon(self._supervise, self._produce, step, value, pipe)
        return Subscription(pipe)

    def check_consumers(self, step: Step) -> None:
        check_consumers(step)

    async def settle(self, value: Any) -> None:
        if isinstance(value, Stream):
            await value.settled()
            await self.step.commit()

    async def join(self, value: Any) -> Any:
        if not isinstance(value, Stream):
            return value
        await self.settle(value)
        return value.joined()

    async def _supervise(self, task: Callable[..., Awaitable[None]], *arguments: Any) -> None:
        """Run a task. A pause lets the other tasks go on, and a failure cancels them."""
        if self._failed:
            return
        try:
            await task(*arguments)
        except Paused as pause:
            self._pauses.append(pause)
            # The pause may keep a reader from starting, and its producer must still finish.
            for pipe in self._producers:
                pipe.unbound()
        except BaseException:
            self._failed = True
            self._group.cancel_scope.cancel()
            raise

    async def _produce(self, step: Step, value: Any, pipe: Pipe) -> None:
        try:
            result = await self.execute(step, value)
        except Paused:
            pipe.end(Paused())
            raise
        finally:
            del self._producers[pipe]
        if step.upstream is not None:
            step.upstream.close()
        finish_stream(step, pipe, result)

    async def _follow(self, edge: PlanEdge, value: Any) -> None:
        """Take a value from node to node, until it reaches END or has to wait for others."""
        nodes, tracker = self._plan.nodes, self._tracker
        while not self._failed:
            node = nodes[edge.target]
            if node.loop:
                self._count_loop_step(node)
            if self._unsettled is not None and node.index != END:
                for stream in self._unsettled.blocking(edge, value):
                    await self.settle(stream)
            if self.sources is not None:
                _note_arrival(self.sources, node, edge, value)
            for stage in edge.stages:
                value = await stage.run(self, value)
            if node.index == END:
                if isinstance(value, Stream):
                    value = await self._deliver_output(value)
                self._result = value
                return
            edges = await self._outgoing_edges(node, value) if node.branches else node.edges
            if tracker is None:
                edge = edges[0]
                value = {edge.source: value} if edge.joins else value
                continue
            started = tracker.finish(node.index, self._send(node, edges, value))
            if not started:
                return
            if len(started) > 1:
                self._ready += started[1:]
                if self._nodes is not None:
                    self._nodes.count(len(started) - 1)
                self._spawn_tasks()
            edge, value = self._take_input(started[0])

    def _spawn_tasks(self, taken: int = 0) -> None:
        """Spawn up to two tasks for the ready mailboxes, less those `taken` by the calling task.

        Each new task does the same, so their number doubles for as long as nodes block. If nodes
        return without blocking, the first task empties the queue and few are ever made.
        """
        for _ in range(min(len(self._ready) - taken - self._tasks_spawned, 2)):
            self._tasks_spawned += 1
            self._group.start_soon(self._run_ready)

    async def _run_ready(self) -> None:
        self._tasks_spawned -= 1
        self._spawn_tasks(taken=1)
        while self._ready:
            if self._nodes is not None:
                self._nodes.count(-1)
            await self._supervise(self._follow, *self._take_input(self._ready.popleft()))

    def _send(self, node: PlanNode, edges: Sequence[PlanEdge], value: Any) -> list[Mailbox]:
        """Put a node's output in the mailbox of each edge, and return those mailboxes."""
        is_stream = isinstance(value, Stream)
        if is_stream and (node.branches or any(edge.back for edge in edges)) and value.is_recorded:
            if self._unsettled is None:
                self._unsettled = UnsettledStreams(self._plan.shape, self._producers)
            self._unsettled.add(node.index, value)
        is_shared = len(edges) > 1 and type(value) not in IMMUTABLE
        filled = []
        for edge in edges:
            sent = value
            if is_shared and edge is not edges[-1]:
                if is_stream:
                    sent = value.copy()
                elif self._plan.nodes[edge.target].inputs is None:  # A mapping makes its own copy.
                    sent = copy_data(value)
            if is_stream and not edge.reads_stream:
                sent.unbound()
            mailbox = edge.target, edge.back
            self._mailboxes.setdefault(mailbox, []).append((edge, sent))
            filled.append(mailbox)
        return filled

    def _take_input(self, mailbox: Mailbox) -> Arrival:
        """Empty a mailbox. Edges whose values are merged share their stages, so any one will do."""
        arrivals = self._mailboxes.pop(mailbox)
        edge = arrivals[0][0]
        if not edge.joins:
            return arrivals[0]
        arrivals.sort(key=lambda arrival: arrival[0].order)
        return edge, {edge.source: value for edge, value in arrivals}

    async def _outgoing_edges(self, node: PlanNode, value: Any) -> list[PlanEdge]:
        edges = list(node.edges)
        for branch in node.branches:
            picks = await self._run_route(branch, value)
            for name in [picks] if isinstance(picks, str) else picks:
                edges.append(branch.edges[name])
        return edges if len(edges) == 1 else list(dict.fromkeys(edges))

    async def _run_route(self, branch: PlanBranch, value: Any) -> Any:
        route = branch.route
        if not isinstance(value, Stream):
            value = copy_data(value)
        elif route.work.takes_stream:
            value = value.copy()
        for check in branch.checks:
            value = await check.run(self, value)
        if not route.work.takes_stream:
            return await route.run(self, value)

        # The route may pick from the first chunks, and the stream then moves on at once. The pick
        # is recorded only when the stream has settled, since other chunks might change it.
        step = self.step.child(route.name, route.work)
        stream = value if isinstance(value, Stream) else None
        step.read_from(stream)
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

    async def _deliver_output(self, stream: Stream) -> Any:
        """Pass the output's chunks on, if they are wanted, and return the graph's result."""
        sink = self.step.sink
        if sink is None:
            return await self.join(stream)
        keep = self.needs_whole_output
        try:
            chunks = await forward_chunks(self.step, Reader(stream), keep=keep)
        finally:
            if self._failed:  # The caller still gets the chunks that came before the failure.
                with suppress(Exception, Paused):
                    for chunk in stream.arrived():
                        sink.put_copies(chunk)
        stream.close()
        _pass_on_cut(stream, sink)
        if keep and not sink.wanted.cancel_called and self.step.work.concat is None:
            with suppress(UnjoinableError):
                return stream.joined()
        return Chunks(chunks)

    def _count_loop_step(self, node: PlanNode) -> None:
        self._loop_steps += 1
        if self._loop_steps > (limit := self._plan.max_steps):
            names = [repr(self._plan.nodes[index].name) for index in node.loop[:10]]
            raise MaxStepsError(
                f"The loop of {', '.join(names)} was still going after {limit:,} steps. "
                "Make its route leave it sooner, or raise compile(max_steps=)."
            )


class _RunningNodes(Siblings):
    """Counts the steps that are being executed, and the nodes that are ready."""

    def __init__(self, producers: Mapping[Pipe, Step]) -> None:
        super().__init__()
        self._producers = producers

    async def run(self, step: Step, value: Any) -> Any:
        """Execute a step that has been counted."""
        try:
            return await self.execute(step, value)
        finally:
            self.count(-1)

    def on_pause(self) -> None:
        for pipe in self._producers:  # Their readers may have to wait for the paused node.
            pipe.unbound()


class UnsettledStreams:
    """The streams that were routed or parked, and whose producers have yet to commit."""

    def __init__(self, shape: Shape, producers: Mapping[Pipe, Step]) -> None:
        self._shape, self._producers = shape, producers
        self._streams: list[tuple[int, Stream]] = []  # Each with the rank of its node.

    def add(self, node: int, stream: Stream) -> None:
        """Note that a node's stream has taken a branch or a back edge."""
        self._streams.append((self._shape.layout.rank[node], stream))

    def blocking(self, edge: PlanEdge, value: Any) -> list[Stream]:
        """The streams that must settle before the edge's target starts on `value`.

        These are the ones that could have reached the target, apart from those that `value` comes
        from. The target's step waits for the latter by itself, and may read them meanwhile.
        """
        self._streams = [
            (rank, stream) for rank, stream in self._streams if _unsettled_pipes(stream)
        ]
        layout = self._shape.layout
        place = layout.level[edge.target].gate if edge.back else layout.rank[edge.target]
        mask = self._shape.masks.get(place, 0)
        streams = [stream for rank, stream in self._streams if mask >> rank & 1]
        if not streams:
            return []
        upstream = self._upstream_pipes(value.values() if edge.joins else [value])
        return [stream for stream in streams if not _unsettled_pipes(stream) <= upstream]

    def _upstream_pipes(self, values: Iterable[Any]) -> set[Pipe]:
        """The unsettled pipes that feed these values, directly or through other producers."""
        pipes: set[Pipe] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if isinstance(value, Stream):
                new = _unsettled_pipes(value) - pipes
                pipes |= new
                pending += [self._producers[pipe].upstream for pipe in new & self._producers.keys()]
        return pipes


def _note_arrival(sources: SourceTracker, node: PlanNode, edge: PlanEdge, value: Any) -> None:
    if node.inputs is not None:
        senders, is_whole = [given.source for given in node.inputs], node.takes_whole
    elif edge.joins:
        senders, is_whole = list(value), False
    else:
        senders, is_whole = [edge.source], node.takes_whole
    sources.arrive(node.name, senders, takes_whole=is_whole, gives_whole=node.gives_whole)


def _pass_on_cut(source: Stream, pipe: Pipe) -> None:
    """What is made of a replayed part of a stream is only a part too."""
    if any(subscription.pipe.replays_a_part for subscription in source.subscriptions):
        pipe.mark_cut_short(replayed=True)


def _unsettled_pipes(stream: Stream) -> set[Pipe]:
    return {
        subscription.pipe
        for subscription in stream.subscriptions
        if not subscription.pipe.ended or subscription.pipe.error is not None
    }
