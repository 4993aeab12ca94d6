"""The Runner: runs that are stored, and so can pause, crash and go on."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Unpack, overload

import anyio

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.runner.adoption import MAX_ADOPTIONS, give_up
from adk.runner.answers import check_answers
from adk.runner.checking import check
from adk.runner.claim import claiming, creating
from adk.runner.client import RunClient
from adk.runner.control import POLL_SECONDS
from adk.runner.conversation import Conversation
from adk.runner.options import ResumeOptions, StartOptions, check_options
from adk.runner.replay import stored_result
from adk.runner.result import Out_co, RunResult
from adk.runner.segment import Segment
from adk.runner.stream import RunStream, streamed
from adk.runner.target import Target
from adk.runner.worker import Worker, working
from adk.stores.memory import MemoryStore
from adk.stores.store import UNFINISHED, Store
from graphflow.base.clock import Clock, system_clock
from graphflow.base.concurrency import run_blocking
from graphflow.base.validate import Duration, checked_id
from graphflow.errors import DefinitionError
from graphflow.journal.log import RunLog
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.root import ByNodePath
from graphflow.runtime.observe.callbacks import CallbackHandler
from graphflow.runtime.observe.feed import EventFeed

Answers = Mapping[str, Any] | None
_CANCEL_PATIENCE = 10  # seconds


class Runner(RunClient, Generic[Out_co]):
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
        if store is not None and (isinstance(store, type) or not hasattr(store, "claim")):
            raise DefinitionError('store= takes a store, such as SQLiteStore("runs.db").')
        super().__init__(MemoryStore() if store is None else store, clock=clock)
        self.target = Target(target)

    async def run(self, value: Any = None, **options: Unpack[StartOptions]) -> RunResult[Out_co]:
        """Start a run, and return when it completes, pauses or is cancelled. A failure raises."""
        return await self._drive(await self._start(value, options, None))

    async def resume(
        self, checkpoint_id: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Out_co]:
        """Go on with a stored run, with `{pause.id: answer}` for any of its pauses."""
        return await self._drive(await self._reopen(checkpoint_id, answers, options, None))

    def stream(
        self, value: Any = None, **options: Unpack[StartOptions]
    ) -> AbstractAsyncContextManager[RunStream[Out_co]]:
        """Like `run`, with events. Leaving the block early cancels the run, resumably."""
        return streamed(partial(self._start, value, options), self._drive)

    def stream_resume(
        self, checkpoint_id: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> AbstractAsyncContextManager[RunStream[Out_co]]:
        """Like `resume`, with events."""
        return streamed(partial(self._reopen, checkpoint_id, answers, options), self._drive)

    def run_sync(self, value: Any = None, **options: Unpack[StartOptions]) -> RunResult[Out_co]:
        """`run`, for code that has no event loop."""
        return run_blocking("run", partial(self.run, value, **options))

    def resume_sync(
        self, checkpoint_id: str, answers: Answers = None, **options: Unpack[ResumeOptions]
    ) -> RunResult[Out_co]:
        """`resume`, for code that has no event loop."""
        return run_blocking("resume", partial(self.resume, checkpoint_id, answers, **options))

    async def read(self, checkpoint_id: str) -> RunResult[Out_co]:
        """A run's status, pauses and result as they are stored. Nothing runs."""
        status = await self.status(checkpoint_id)
        stored = await RunLog.read(self.store, checkpoint_id)
        return stored_result(self.target, stored, await Conversation.of(self.store, stored), status)

    async def check(self, checkpoint_id: str, *, rerun: bool = False, deps: Any = None) -> None:
        """Replay a run against today's code, calling no model, tool or `ctx.step` function.

        Raise CheckpointMismatchError at the first step that no longer fits. With `rerun`, nodes and
        routes run again and have to give what they gave, and a changed instruction, tool
        definition or step input counts too.
        """
        stored = await RunLog.read(self.store, checked_id(checkpoint_id))
        conversation = await Conversation.of(self.store, stored)
        await check(self.target, stored, conversation, deps, self._clock, rerun)

    def worker(
        self,
        *,
        deps: Any = None,
        callbacks: ByNodePath[CallbackHandler] = (),
        concurrency: int = 100,
        drain: Duration = 30,
    ) -> AbstractAsyncContextManager[Worker[Out_co]]:
        """Own background runs, wake this target's due runs, and adopt those whose owner died.

        It takes up no further runs by itself while it has `concurrency`. When the block ends, its
        runs have `drain` to finish, and the rest are left for the next worker.
        """
        return working(self, {"deps": deps, "callbacks": callbacks}, concurrency, drain)

    async def _start(self, value: Any, options: StartOptions, feed: EventFeed | None) -> Segment:
        check_options(options, StartOptions)
        self.target.check_aimed(options)
        id = options.get("checkpoint_id") or os.urandom(12).hex()
        conversation_id, if_paused = options.get("conversation_id"), options.get("if_paused")
        records = self.target.first_records(value, options, self._now())
        if conversation_id is not None and if_paused == "cancel":
            await self._clear(conversation_id, id)
        info = self._new_run(id, self.target.name, conversation_id)
        exclusive = conversation_id is not None and if_paused != "continue"
        async with creating(self.store, info, records, exclusive=exclusive) as claim:
            # Only now: until the run had its place, another could still add to the conversation.
            conversation = await Conversation.of(self.store, claim.stored)
            return Segment(self.target, claim, conversation, self._clock, options, feed)

    async def _clear(self, conversation_id: str, new_id: str) -> None:
        """Cancel a conversation's unfinished runs, and give them a moment to stop."""
        try:
            await self.store.info(new_id)
        except CheckpointNotFoundError:
            find = partial(self.store.find, statuses=UNFINISHED, conversation_id=conversation_id)
            for run in await find():
                await self.cancel(run.checkpoint_id)
            with anyio.move_on_after(_CANCEL_PATIENCE):
                while await find():
                    await anyio.sleep(POLL_SECONDS / 5)
        else:
            raise CheckpointExistsError(new_id)

    async def _reopen(
        self,
        checkpoint_id: str,
        answers: Answers,
        options: ResumeOptions,
        feed: EventFeed | None,
        *,
        by_itself: bool = False,
    ) -> Segment | RunResult[Out_co]:
        """Claim a run, or return its result.

        `by_itself` is for workers: it overrules no cancel, and gives up on a run that only crashes.
        """
        check_options(options, ResumeOptions)
        if await self.status(checkpoint_id) == "completed":
            return await self.read(checkpoint_id)
        # A resume overrules the requests to cancel that came before it, and none after.
        overruled = 0 if by_itself else len(await self.store.inbox(checkpoint_id))
        async with claiming(self.store, checkpoint_id) as claim:
            stored, status = claim.stored, claim.before.status
            if by_itself and status not in UNFINISHED:
                raise RunConflictError(f"Run {checkpoint_id!r} has ended in the meantime.")
            conversation = await Conversation.of(self.store, stored)
            adopts = by_itself and status == "crashed"
            if adopts and stored.adoptions >= MAX_ADOPTIONS:
                await give_up(claim, self._now())
                return await self.read(checkpoint_id)
            if status == "completed":
                await claim.undo()
                return stored_result(self.target, stored, conversation, status)
            check_answers(stored, {} if answers is None else answers, self._now())
            segment = Segment(
                self.target,
                claim,
                conversation,
                self._clock,
                options,
                feed,
                answers,
                options.get("actor"),
            )
            segment.control.heeded = max(segment.control.heeded, overruled)
            await segment.control.read_letters()
            if adopts:
                await claim.adopt()
            return segment

    async def _drive(self, opened: Segment | RunResult[Out_co]) -> RunResult[Out_co]:
        if isinstance(opened, RunResult):
            return opened
        result = await opened.drive()
        # A cancel may have come too late for the segment, yet while it still had the lease.
        late = result.status == "interrupted" and await opened.control.missed_a_cancel()
        if late and await self._cancel_if_idle(opened.checkpoint_id):
            return replace(result, status="cancelled", stop_reason="cancelled")
        return result
