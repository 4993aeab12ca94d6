"""The Runner: runs that are stored, and so can pause, crash and go on."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from adk.runner.client import RunClient, is_store, missing_methods
from adk.runner.executor import Executor
from adk.runner.local import LocalExecutor
from adk.runner.opener import RunOpener
from adk.runner.options import RehearseOptions, ResumeOptions, RunOptions, StartOptions
from adk.runner.result import Out_co, RunResult
from adk.runner.segment import PLAIN_CALL, Host, Segment
from adk.runner.target import Target
from adk.stores.memory import MemoryStore
from adk.stores.store import Store
from graphflow.base.clock import Clock, system_clock
from graphflow.base.concurrency import run_blocking
from graphflow.base.validate import Duration, checked_id
from graphflow.errors import DefinitionError
from graphflow.journal.log import RunLog
from graphflow.models.costs import Price
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.root import ByNodePath
from graphflow.runtime.observe.callbacks import CallbackHandler

if TYPE_CHECKING:
    from adk.runner.check import CheckResult
    from adk.runner.differences import Rehearsal
    from adk.runner.recording import Recording
    from adk.runner.stream import RunStream
    from adk.runner.worker import Worker

AnswersById = Mapping[str, Any] | None


class PrivateStore(MemoryStore):
    """For several Runners of a caller who gave no store. No other application can reach it."""


class BaseRunner(RunClient, Generic[Out_co]):
    """A Runner's methods, over any executor.

    Args:
        shares_store: Other applications may have runs in the store.
    """

    def __init__(self, executor: Executor, *, shares_store: bool) -> None:
        client = executor.opener.client
        super().__init__(client.store, clock=client.clock, waker=executor.waker)
        self.target = executor.opener.target
        self._executor, self._shares_store = executor, shares_store

    async def run(self, value: Any = None, **options: Unpack[StartOptions]) -> RunResult[Out_co]:
        """Start a run, and return when it completes, pauses or is cancelled. A failure raises."""
        return await self._executor.drive(await self._start(value, options))

    async def resume(
        self, checkpoint_id: str, answers: AnswersById = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Out_co]:
        """Go on with a stored run, with `{interrupt.id: answer}` for any of its interrupts.

        If the run is going on already, it is sent the answers, and this returns once it has taken
        them. The result's status may then be "running".
        """
        return await self._drive(await self._reopen(checkpoint_id, answers, options))

    def stream(
        self, value: Any = None, **options: Unpack[StartOptions]
    ) -> "AbstractAsyncContextManager[RunStream[Out_co]]":
        """Like `run`, with events. Leaving the block early cancels the run, resumably."""
        from adk.runner.stream import streaming

        return streaming(partial(self._start, value, options), self._drive)

    def stream_resume(
        self, checkpoint_id: str, answers: AnswersById = None, **options: Unpack[ResumeOptions]
    ) -> "AbstractAsyncContextManager[RunStream[Out_co]]":
        """Like `resume`, with events."""
        from adk.runner.stream import streaming

        return streaming(partial(self._reopen, checkpoint_id, answers, options), self._drive)

    def run_sync(self, value: Any = None, **options: Unpack[StartOptions]) -> RunResult[Out_co]:
        """`run`, for code that has no event loop."""
        return run_blocking("run", partial(self.run, value, **options))

    def resume_sync(
        self, checkpoint_id: str, answers: AnswersById = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Out_co]:
        """`resume`, for code that has no event loop."""
        return run_blocking("resume", partial(self.resume, checkpoint_id, answers, **options))

    async def read(self, checkpoint_id: str) -> RunResult[Out_co]:
        """A run's status, interrupts and result as they are stored. Nothing runs."""
        return await self._executor.opener.read(checkpoint_id)

    async def check(
        self,
        checkpoint_id: str,
        *,
        rerun: bool = False,
        deps: Any = None,
        options: ByNodePath[Any] = (),
    ) -> "CheckResult":
        """Replay a run against today's code, calling no model, tool, node or `ctx.step` function.

        Raise CheckpointMismatchError at the first step that no longer fits. With `rerun`, nodes and
        routes run again and have to give what they gave, and a changed instruction or tool
        definition counts too.
        """
        from adk.runner.check import check_replay

        self.target.check_node_paths({"options": options})
        log = await RunLog.read(self.store, checked_id(checkpoint_id))
        given = {"deps": deps, "options": options}
        return await check_replay(self.store, self.target, log, self.clock, given, rerun=rerun)

    async def recording(
        self, checkpoint_id: str, *, prices: Mapping[str, Price] | None = None
    ) -> "Recording":
        """A run as plain data, which `rehearse` needs no store for."""
        from adk.runner.recorder import record  # Most programs never rehearse.

        return await record(self.store, checked_id(checkpoint_id), Price.table(prices))

    async def rehearse(
        self, run: "str | Recording", /, **options: Unpack[RehearseOptions]
    ) -> "Rehearsal[Out_co]":
        """Run a stored run's input through today's code and models, and say what differs.

        Tools, steps, nodes and interrupts get their recorded results, so nothing has an effect,
        and nothing is stored. It runs in this process, and a failure is returned and not raised.
        """
        from adk.runner.recording import Recording
        from adk.runner.rehearsal import rehearse

        if not isinstance(run, Recording):
            run = await self.recording(run, prices=options.get("prices"))
        return await rehearse(self.target, run, self.clock, options)

    def worker(
        self,
        *,
        deps: Any = None,
        callbacks: ByNodePath[CallbackHandler] = (),
        concurrency: int = 100,
        drain: Duration = 30,
    ) -> "AbstractAsyncContextManager[Worker[Out_co]]":
        """Drive runs in the background: this target's due runs too, and those whose owner died.

        It takes up no further runs by itself while it has `concurrency`. When the block ends, its
        runs have `drain` to finish, and the rest are left for the next worker.
        """
        from adk.runner.worker import working

        self.require_name("A worker")
        executor = self._executor
        defaults: RunOptions = {"deps": deps, "callbacks": callbacks}
        return working(executor.opener, executor.open_dispatcher, defaults, concurrency, drain)

    def require_name(self, finder: str) -> None:
        """Raise DefinitionError if `finder` could take other targets' runs for this one's."""
        if self._shares_store:
            self.target.require_name(finder)

    async def _start(self, value: Any, options: StartOptions, host: Host = PLAIN_CALL) -> Segment:
        await self._executor.prepare(options)
        return await self._executor.opener.start(value, options, host)

    async def _reopen(
        self, id: str, answers: AnswersById, options: ResumeOptions, host: Host = PLAIN_CALL
    ) -> Segment | RunResult[Out_co]:
        await self._executor.prepare(options)
        return await self._executor.opener.resume(id, answers, options, host)

    async def _drive(self, opened: Segment | RunResult[Out_co]) -> RunResult[Out_co]:
        return opened if isinstance(opened, RunResult) else await self._executor.drive(opened)


class Runner(BaseRunner[Out_co]):
    """Runs an agent, a compiled graph or a function, and stores each step as it finishes.

    It holds no run's state, so one Runner serves any number of runs, threads and event loops.
    """

    @overload
    def __init__(
        self,
        target: Component[Any, Out_co] | Callable[..., Awaitable[Out_co]],
        *,
        store: Store | None = None,
        clock: Clock = ...,
    ) -> None: ...
    @overload
    def __init__(
        self, target: Callable[..., Out_co], *, store: Store | None = None, clock: Clock = ...
    ) -> None: ...
    def __init__(
        self, target: object, *, store: Store | None = None, clock: Clock = system_clock
    ) -> None:
        if store is not None and not is_store(store):
            lacks = hasattr(store, "claim") and ", ".join(missing_methods(store))
            raise DefinitionError(
                'store= takes a store, such as SQLiteStore("runs.db").'
                + (f" This one lacks the methods {lacks} of adk.stores.Store." if lacks else "")
            )
        client = RunClient(MemoryStore() if store is None else store, clock=clock)
        super().__init__(
            LocalExecutor(RunOpener(Target(target), client, checks_deps=True)),
            shares_store=not (store is None or isinstance(store, PrivateStore)),
        )
