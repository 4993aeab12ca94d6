"""Starting, finding and following runs, within the server's limits."""

from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Unpack
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskStatus

from adk.errors import CheckpointExistsError, CheckpointNotFoundError
from adk.runner.handle import RunHandle
from adk.runner.options import StartOptions
from adk.server.errors import ApiError
from adk.server.service.live_steps import LiveSteps
from adk.server.service.snapshots import SnapshotCache
from adk.server.service.target import ServedTarget
from adk.stores.store import RunInfo, Status
from adk.wire.runs import RunJson, RunPageJson, new_run_id, page_of
from graphflow.base.concurrency import task_group
from graphflow.base.validate import Duration, checked_id
from graphflow.errors import CheckpointMismatchError, DefinitionError, InvalidAnswerError
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo, checked_callbacks

MAX_WAIT = 300  # seconds
HELD_RUNS = 1000
"""For how many of the latest runs the events are kept."""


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
    ) -> None:
        names = [each.name for each in targets]
        if not names:
            raise DefinitionError("Give the Server at least one agent, graph or function.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise DefinitionError(f"Two targets are named {twice[0]!r}. Give each its own name=.")
        self.targets = dict(zip(names, targets, strict=True))
        self.notes, self.journals = LiveSteps(), SnapshotCache()
        self.archive = targets[0].runner
        self._deps, self._callbacks, self._drain = deps, checked_callbacks(callbacks), drain
        self._concurrency, self._max_streams = concurrency, max_streams
        self._admitted = self._streams = 0
        self._held: OrderedDict[str, RunHandle[Any]] = OrderedDict()
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self._waits: set[anyio.CancelScope] = set()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Keep a worker going for each target. At the end they drain side by side."""
        closing = anyio.Event()

        async def work(target: ServedTarget, task_status: TaskStatus[None]) -> None:
            holder = _OnRunStart(lambda id: self._hold(target.worker.handle(id)))
            async with target.runner.worker(
                deps=self._deps,
                callbacks=[self.notes, holder, *self._callbacks],
                concurrency=self._concurrency,
                drain=self._drain,
            ) as target.worker:
                task_status.started()
                await closing.wait()

        async with task_group() as group:
            for target in self.targets.values():
                await group.start(work, target)
            yield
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

    async def find(self, id: str) -> tuple[ServedTarget, RunInfo]:
        """A run and its target. To clients, the runs of other targets do not exist."""
        with suppress(CheckpointNotFoundError):
            run = await self.archive.store.info(checked_id(id))
            if run.target in self.targets:
                return self.targets[run.target], run
        message = f"No run has the id {id!r}. GET /runs lists them."
        raise ApiError(404, CheckpointNotFoundError.__name__, message)

    async def run(self, target: ServedTarget, id: str) -> RunJson:
        """A run as it stands."""
        return await (await self.journals.read(target, id)).run()

    async def page(
        self,
        *,
        status: Collection[Status] | None = None,
        target: str | None = None,
        conversation_id: str | None = None,
        limit: int,
        cursor: str | None = None,
    ) -> RunPageJson:
        """Some runs, newest first, and the cursor that leads on."""
        names = self.targets if target is None else [self.target(target).name]
        page = await page_of(
            self.archive, status=status, conversation_id=conversation_id, limit=limit, cursor=cursor
        )
        return RunPageJson([run for run in page.runs if run.target in names], page.next_cursor)

    async def start(
        self, target: ServedTarget, value: Any, **options: Unpack[StartOptions]
    ) -> tuple[str, bool]:
        """Start a run unless it exists. Return its id, and whether it is new."""
        given = options.get("checkpoint_id")
        id = options["checkpoint_id"] = new_run_id() if given is None else checked_id(given)
        async with self._lock(id):
            try:
                other = await self.archive.store.info(id)
            except CheckpointNotFoundError:
                self.notes.forget(id)  # A deleted run may have had this id.
                with suppress(CheckpointExistsError), self._admission():
                    await target.worker.start(value, **options)
                    return id, True
                other = await self.archive.store.info(id)  # Another server was quicker.
        if other.target != target.name:
            raise taken(id, "target")
        if other.conversation_id != options.get("conversation_id"):
            raise taken(id, "conversation")
        return id, False

    async def resume(
        self, target: ServedTarget, id: str, answers: Mapping[str, Any], actor: str | None
    ) -> None:
        """Go on with a run, in the background."""
        with self._admission():
            await target.worker.resume(id, answers, actor=actor)

    async def fork(self, target: ServedTarget, id: str, new_id: str | None, at: str | None) -> str:
        """Copy a run, and return the copy's id."""
        new_id = new_run_id() if new_id is None else new_id
        await target.runner.fork(id, new_id, at=at)
        self.notes.forget(new_id)
        return new_id

    async def handle(self, target: ServedTarget, id: str) -> RunHandle[Any]:
        """A run's handle. One taken while the run is being started would miss its events."""
        async with self._lock(id):
            return target.worker.handle(id)

    async def settle(self, target: ServedTarget, id: str, seconds: float) -> ApiError | None:
        """Wait until a run ends or needs an answer. Say so if its last resume came to nothing."""
        with anyio.move_on_after(seconds) as scope:
            self._waits.add(scope)
            try:
                await (await self.handle(target, id)).result()
            except (CheckpointMismatchError, InvalidAnswerError) as error:
                return ApiError.of(error)
            except Exception:
                pass  # A run's own failure is stored with it.
            finally:
                self._waits.discard(scope)
        return None

    def end_waits(self) -> None:
        """Let all who wait have their reply now."""
        for scope in self._waits:
            scope.cancel()

    @contextmanager
    def stream_slot(self) -> Iterator[None]:
        """Count a request that stays open."""
        if self._streams >= self._max_streams:
            raise _busy("TooManyStreams", f"{self._max_streams} streams and waits", "max_streams")
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    @contextmanager
    def _admission(self) -> Iterator[None]:
        running = sum(target.worker.running for target in self.targets.values())
        if running + self._admitted >= self._concurrency:
            raise _busy("TooManyRuns", f"{self._concurrency} runs", "concurrency")
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    def _lock(self, id: str) -> anyio.Lock:
        return self._locks.setdefault(id, anyio.Lock(fast_acquire=True))

    def _hold(self, handle: RunHandle[Any]) -> None:
        self._held[handle.checkpoint_id] = handle
        self._held.move_to_end(handle.checkpoint_id)
        if len(self._held) > HELD_RUNS:
            self._held.popitem(last=False)


class _OnRunStart(CallbackHandler):
    """Tells of each run that starts or goes on, those that a worker takes up by itself too."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell

    def on_start(self, info: StepInfo, input: Any) -> None:
        if info.parent is None and info.checkpoint_id is not None:
            self._tell(info.checkpoint_id)


def taken(id: str, difference: str) -> ApiError:
    """The refusal of a start that is not the repetition of an earlier one."""
    message = f"A run with another {difference} has the id {id!r}. Choose another id."
    return ApiError(409, CheckpointExistsError.__name__, message)


def _busy(type_name: str, what: str, option: str) -> ApiError:
    message = f"The server is at its limit of {what} at once. Try again soon, or raise {option}=."
    return ApiError(429, type_name, message)
