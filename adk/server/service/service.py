"""Starting, reading and following runs by their stored ids, within the server's limits."""

import math
from collections import Counter
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Unpack
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskStatus

from adk.agents.frontend import FrontendTool
from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.runner.client import RunClient
from adk.runner.erasure import watch_erasures
from adk.runner.handle import Outcome, RunHandle
from adk.runner.options import StartOptions
from adk.server.errors import ApiError
from adk.server.service.callers import Caller
from adk.server.service.interrupts import InterruptReader
from adk.server.service.snapshots import SnapshotCache
from adk.server.service.target import ServedTarget
from adk.server.service.timeline import Timeline
from adk.stores.store import RunInfo
from adk.wire.runs import (
    ErrorJson,
    RunJson,
    new_run_id,
    run_at,
)
from graphflow.base.concurrency import task_group
from graphflow.base.validate import Duration, check_counts, checked_id, checked_seconds
from graphflow.errors import (
    CheckpointMismatchError,
    DefinitionError,
    InvalidAnswerError,
    StoreError,
)
from graphflow.journal.address import parent_of
from graphflow.journal.log import RunLog
from graphflow.journal.records import OnChanged
from graphflow.runtime.observe.callbacks import CallbackHandler, checked_callbacks
from graphflow.runtime.observe.events import Event
from graphflow.tools.tool import tools_by_name

MAX_WAIT = 300  # seconds
RUNS_WITH_EVENTS = 1000
"""For how many of a target's stopped runs the events are kept."""
_REJECTIONS = (CheckpointMismatchError, InvalidAnswerError)


@dataclass(frozen=True)
class StreamEnd:
    """The last item of a run's stream: the run, and why it cannot go on or be read, if so."""

    run: RunJson | None
    error: ErrorJson | None


class Service:
    """The targets' runners and workers. They share one store."""

    def __init__(
        self,
        targets: Sequence[ServedTarget],
        *,
        deps: Any,
        callbacks: Sequence[CallbackHandler],
        drain: Duration,
        concurrency: int,
        max_streams: int,
        user_share: float,
        frontend_tools: Sequence[FrontendTool],
    ) -> None:
        check_counts(concurrency=concurrency, max_streams=max_streams)
        if not (isinstance(user_share, int | float) and 0 < user_share <= 1):
            raise DefinitionError(f"user_share= must be above 0 and at most 1, not {user_share!r}.")
        names = [target.name for target in targets]
        if not names:
            raise DefinitionError("Give the Server at least one agent, graph or function.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise DefinitionError(f"Two targets are named {twice[0]!r}. Give each its own name=.")
        for tool in frontend_tools:
            if not isinstance(tool, FrontendTool):
                raise DefinitionError(f"frontend_tools= takes FrontendTools, not {tool!r:.80}.")
        tools_by_name(tool.as_tool() for tool in frontend_tools)  # It checks the names.
        self.frontend_tools = {tool.name: tool for tool in frontend_tools}
        self.targets = dict(zip(names, targets, strict=True))
        self._snapshots = SnapshotCache()
        self.client: RunClient = targets[0].runner
        self.interrupts = InterruptReader(self.client.store)
        self.deps, self._callbacks = deps, checked_callbacks(callbacks)
        self._drain = checked_seconds(drain, "drain=")
        self._concurrency, self._max_streams = concurrency, max_streams
        self._user_share = user_share
        self._starting: list[tuple[str, str | None]] = []
        """The id and the user of each run that is being started or resumed."""
        self._streams: Counter[str | None] = Counter()
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._waits: set[anyio.CancelScope] = set()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Keep a worker going for each target. At the end they drain side by side."""
        closing = anyio.Event()

        async def work(target: ServedTarget, task_status: TaskStatus[None]) -> None:
            async with target.runner.worker(
                deps=self.deps,
                callbacks=self._callbacks,
                concurrency=self._concurrency,
                drain=self._drain,
            ) as target.worker:
                target.worker.keep_events(RUNS_WITH_EVENTS)
                task_status.started()
                await closing.wait()

        async with task_group() as group:
            for target in self.targets.values():
                await group.start(work, target)
            async with task_group() as watching:
                store, clock = self.client.store, self.client.clock
                watching.start_soon(watch_erasures, store, clock, self._snapshots.clear)
                yield
                watching.cancel_scope.cancel()
            closing.set()

    def target(self, name: str | None) -> ServedTarget:
        """The target of this name, or the only one."""
        if name is None and len(self.targets) == 1:
            return next(iter(self.targets.values()))
        if name in self.targets:
            return self.targets[name]
        hint = f"Name one of {', '.join(map(repr, self.targets))}."
        if name is None:
            raise ApiError(422, "UnknownTarget", f"The server has several targets. {hint}")
        raise ApiError(404, "UnknownTarget", f"No target is named {name!r:.80}. {hint}")

    async def log(self, target: ServedTarget, id: str) -> RunLog:
        """A run's journal."""
        async with self._snapshots.read(target, id) as snapshot:
            return snapshot.log

    async def is_child(self, run: RunInfo) -> bool:
        """Whether a run does one step of another. Its id spares most runs a look at the journal."""
        id = run.checkpoint_id
        return "~" in id and "parent" in (await self.log(self.targets[run.target], id)).start

    async def run(self, target: ServedTarget, id: str) -> RunJson:
        """A run's status, result and open interrupts."""
        async with self._snapshots.read(target, id) as snapshot:
            return await snapshot.run()

    async def timeline(self, target: ServedTarget, id: str) -> Timeline:
        """A run's steps."""
        async with self._snapshots.read(target, id) as snapshot:
            return await snapshot.timeline()

    async def check_same_input(self, target: ServedTarget, id: str, data: Any) -> None:
        """Refuse a repeated start whose input, as JSON data, is not the one that the run has."""
        if not target.began_with(await self.log(target, id), data):
            raise _id_taken(id, "input")

    async def start(
        self, target: ServedTarget, value: Any, **options: Unpack[StartOptions]
    ) -> tuple[str, bool]:
        """Start a run unless it exists. Return its id, and whether it is new."""
        given = options.get("checkpoint_id")
        id = options["checkpoint_id"] = new_run_id() if given is None else checked_id(given)
        async with self._lock(id):
            try:
                other = await self.client.store.info(id)
            except CheckpointNotFoundError:
                with suppress(CheckpointExistsError):
                    async with self._run_slot(id, options.get("user")):
                        await target.worker.start(value, **options)
                    return id, True
                other = await self.client.store.info(id)  # Another server was quicker.
        if other.user != options.get("user"):
            raise _id_taken(id, "user")
        if other.target != target.name:
            raise _id_taken(id, "target")
        if other.conversation_id != options.get("conversation_id"):
            raise _id_taken(id, "conversation")
        return id, False

    async def resume(
        self,
        target: ServedTarget,
        id: str,
        answers: Mapping[str, Any],
        caller: Caller,
        on_changed: OnChanged | None = None,
    ) -> None:
        """Resume a run in the background."""
        async with self._run_slot(id, caller.user):
            await target.worker.resume(id, answers, actor=caller.name, on_changed=on_changed)

    async def send_event(self, target: ServedTarget, id: str, name: str, value: Any) -> None:
        """Put an event in a run's inbox."""
        await target.runner.send_event(id, name, value)

    async def fork(self, target: ServedTarget, id: str, new_id: str | None, at: str | None) -> str:
        """Copy a run, and return the copy's id."""
        new_id = new_run_id() if new_id is None else new_id
        await target.runner.fork(id, new_id, at=at)
        return new_id

    async def handle(self, target: ServedTarget, id: str) -> RunHandle[Any]:
        """A run's handle. The lock waits for a start, before which it would miss the events."""
        async with self._lock(id):
            return target.worker.handle(id)

    async def follow(
        self, target: ServedTarget, id: str, after: int
    ) -> AsyncGenerator[Event | StreamEnd, None]:
        """Yield the events whose `seq` is above `after`, until the run ends or needs a person."""
        try:
            handle = await self.handle(target, id)
            async with aclosing(handle.follow(after=after)) as items:
                async for item in items:
                    yield _end_at(item) if isinstance(item, Outcome) else item
        except Exception as error:
            yield StreamEnd(None, ApiError.of(error).error)

    async def wait(self, target: ServedTarget, id: str, seconds: float) -> ApiError | None:
        """Wait until a run ends or needs a person. Return why its last resume failed, if it did.

        Such a failure leaves the stored run as it was, so only the handle knows of it.
        """
        with anyio.move_on_after(seconds) as scope:
            self._waits.add(scope)
            try:
                await (await self.handle(target, id)).result()
            except _REJECTIONS as error:
                return ApiError.of(error)
            except Exception:
                pass  # A run's own failure is stored with it.
            finally:
                self._waits.discard(scope)
        return None

    def end_waits(self) -> None:
        """End every `wait` now, so that a shutdown is not held up by long polls."""
        for scope in self._waits:
            scope.cancel()

    @contextmanager
    def stream_slot(self, user: str | None) -> Iterator[None]:
        """Count a request that stays open against `max_streams`, and the user's share of that."""
        share = self._share_of(self._max_streams)
        if user is not None and self._streams[user] >= share:
            raise _share_used("TooManyStreams", f"{share} streams and waits")
        if self._streams.total() >= self._max_streams:
            raise _busy("TooManyStreams", f"{self._max_streams} streams and waits", "max_streams")
        self._streams[user] += 1
        try:
            yield
        finally:
            self._streams -= Counter([user])  # This drops a user who has none left.

    @asynccontextmanager
    async def _run_slot(self, id: str, user: str | None) -> AsyncIterator[None]:
        """Count a run against `concurrency` while it starts. After that its worker does."""
        share = self._share_of(self._concurrency)
        # Taken before the store is asked, so that of two requests the later counts the earlier.
        others = {run for run, whose in self._starting if whose == user}
        running = sum(target.worker.running for target in self.targets.values())
        if running + len(self._starting) >= self._concurrency:
            raise _busy("TooManyRuns", f"{self._concurrency} runs", "concurrency")
        self._starting.append((id, user))
        try:
            if user is not None and await self._has_used_share(user, id, others, share):
                raise _share_used("TooManyRuns", f"{share} runs")
            yield
        finally:
            self._starting.remove((id, user))

    async def _has_used_share(self, user: str, id: str, starting: set[str], share: int) -> bool:
        """By the store, so that the runs on other servers and on a fleet's workers count too."""
        found = await self.client.store.find(
            statuses=("queued", "running"), user=user, limit=self._concurrency
        )
        targets = {run.checkpoint_id: run.target for run in found if run.target in self.targets}
        active = (starting | targets.keys()) - {id}
        for other in active - starting:
            if len(active) >= share and await self._is_asleep(self.targets[targets[other]], other):
                active.remove(other)
        return len(active) >= share

    async def _is_asleep(self, target: ServedTarget, id: str) -> bool:
        """Whether a run's own function sleeps. It may have the status "running" meanwhile."""
        try:
            log = await self.log(target, id)
        except (CheckpointNotFoundError, StoreError):
            return False
        return any(
            asked["kind"] == "timer" and parent_of(asked["address"]) == log.root_address
            for asked in log.open_interrupts.values()
        )

    def _share_of(self, limit: int) -> int:
        return math.ceil(limit * self._user_share)

    def _lock(self, id: str) -> anyio.Lock:
        return self._locks.setdefault(id, anyio.Lock(fast_acquire=True))


def _end_at(outcome: Outcome[Any]) -> StreamEnd:
    run, error = run_at(outcome), outcome.error
    if error is not None and (isinstance(error, _REJECTIONS) or not run.settled):
        return StreamEnd(run, ApiError.of(error).error)
    return StreamEnd(run, None)  # A run's own failure is stored with it.


def _id_taken(id: str, difference: str) -> ApiError:
    message = f"A run with another {difference} has the id {id!r}. Choose another id."
    return ApiError(409, CheckpointExistsError.__name__, message)


def _share_used(type_name: str, what: str) -> ApiError:
    return ApiError(429, type_name, f"One user may have {what} at once. Try again when one ends.")


def _busy(type_name: str, what: str, option: str) -> ApiError:
    message = f"The server is at its limit of {what} at once. Try again soon, or raise {option}=."
    return ApiError(429, type_name, message)
